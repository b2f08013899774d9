package ctrlkit

import "k8s.io/apimachinery/pkg/types"

// LeaseName is leaseName.
var LeaseName = leaseName

// Remembered returns the UIDs for which c holds any state.
func (c *Controller) Remembered() (uids []types.UID) {
	for _, obj := range c.schedule.Objects() {
		uids = append(uids, obj.GetUID())
	}
	return uids
}
