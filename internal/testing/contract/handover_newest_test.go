//go:build newest

package contract

import "testing"

// The first release needs controller-runtime v0.25, so `make newest` runs the test.
func TestTheFirstReleaseAndThisOneHandOverWithNoWrite(t *testing.T) {
	handOver(t, buildRelease(t, firstRelease))
}
