package testbed

import (
	"fmt"
	"strings"
)

// LastLines prints the last n items, indented, one to a line.
func LastLines[T any](items []T, n int) string {
	if len(items) == 0 {
		return "  (none)\n"
	}
	var b strings.Builder
	if skipped := len(items) - n; skipped > 0 {
		fmt.Fprintf(&b, "  (%d earlier)\n", skipped)
		items = items[skipped:]
	}
	for _, item := range items {
		fmt.Fprintf(&b, "  %v\n", item)
	}
	return b.String()
}
