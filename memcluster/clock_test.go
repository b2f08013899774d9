package memcluster_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// An informer reports a failed watch in this way, and retries only once the call returns.
func TestReportingAnErrorTakesNoFakeTime(t *testing.T) {
	report := func() { utilruntime.HandleErrorWithLogger(logr.Discard(), errors.New("the watch failed"), "") }
	report()
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		report()
		if took := time.Since(start); took > 0 {
			t.Errorf("it took %v", took)
		}
	})
}
