package ctrlkit

import (
	"fmt"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

// overrunMargin leaves a function that heeds its context the time to return, and the
// kit the time to save its status.
const overrunMargin = object.ClosingTimeout + 5*time.Second

// watchForOverrun reports a pass that is still running soon after its timeout. Go cannot
// end a function that ignores its context, and each one takes a worker for good.
func (e *engine[T]) watchForOverrun(log logr.Logger, obj client.Object) *time.Timer {
	return time.AfterFunc(e.cfg.Timeout+min(overrunMargin, e.cfg.Timeout), func() {
		e.metrics.Overdue.Add(1)
		err := fmt.Errorf("the pass is still running after its timeout of %s: make the function return when its context ends", e.cfg.Timeout)
		log.Error(err, "Pass is overdue")
		e.recorder.Eventf(obj, nil, corev1.EventTypeWarning, "PassOverdue", "Reconcile", "%s", err)
	})
}

func (e *engine[T]) endOverrun(watch *time.Timer) {
	if !watch.Stop() {
		e.metrics.Overdue.Add(-1)
	}
}
