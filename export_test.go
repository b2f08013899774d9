package ctrlkit

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/host"
)

// LeaseName is the name of the lease that Start takes by default.
var LeaseName = host.LeaseName

// Remembered returns the UIDs for which c holds any state, released objects too.
func (c *Controller) Remembered() []types.UID { return c.records.UIDs() }
