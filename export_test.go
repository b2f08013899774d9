package ctrlkit

import "k8s.io/apimachinery/pkg/types"

// Remembered returns the UIDs for which c holds any state, released objects too.
func (c *Controller) Remembered() []types.UID { return c.records.UIDs() }
