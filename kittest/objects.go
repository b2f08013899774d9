package kittest

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// dump returns the operator's last writes and, as YAML, up to 50 objects of the
// kinds that it or the test has written. The values in Secrets are hidden.
func (c *Cluster) dump() string {
	const most = 50
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	var b strings.Builder
	b.WriteString("the operator's writes:\n" + testbed.LastLines(c.Writes(), 30))
	objects, err := c.testbed().Objects(ctx)
	for _, obj := range objects[:min(len(objects), most)] {
		b.WriteString("---\n" + toYAML(&obj))
	}
	if len(objects) > most {
		fmt.Fprintf(&b, "--- and %d more\n", len(objects)-most)
	}
	if err != nil {
		fmt.Fprintf(&b, "--- the rest is unknown: %v\n", err)
	}
	return b.String()
}
