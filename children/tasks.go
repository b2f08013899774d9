package children

import (
	"context"
	"crypto/sha256"
	"errors"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// maxRequests bounds the requests that one set has in flight.
const maxRequests = 16

// task is the requests for one child. It must not change the inventory.
type task struct {
	key childKey
	do  func(context.Context) outcome
}

type outcome struct {
	// live is nil if there is no such object.
	live *unstructured.Unstructured
	// surprise means that nothing was written because live is not what was expected.
	surprise bool
	// refusedInPlace means that nothing was written because live can only be replaced.
	refusedInPlace bool
	settled        *[sha256.Size]byte
	err            error
	// untouched means that err left the server as it was for certain.
	untouched bool
}

// errOutOfTime is the outcome of a task that was not begun.
var errOutOfTime = errors.New("the pass ran out of time")

// runTasks runs a few at a time, and begins none once time has run out: a request that
// is cut off leaves its child in doubt, which costs the next pass a read.
func runTasks(ctx context.Context, tasks []task, atOnce int) []outcome {
	outcomes := make([]outcome, len(tasks))
	var next atomic.Int64
	var throttled atomic.Bool
	work := func() {
		for i := int(next.Add(1)) - 1; i < len(tasks); i = int(next.Add(1)) - 1 {
			if ctx.Err() != nil || throttled.Load() {
				outcomes[i] = outcome{err: errOutOfTime, untouched: true}
				continue
			}
			outcomes[i] = tasks[i].run(ctx)
			if errkit.WasNotSent(outcomes[i].err) {
				throttled.Store(true)
			}
		}
	}
	var workers sync.WaitGroup
	for range min(len(tasks), atOnce) - 1 {
		workers.Go(work)
	}
	work()
	workers.Wait()
	return outcomes
}

func (t task) run(ctx context.Context) (o outcome) {
	defer errkit.Recover(ctx, &o.err)
	return t.do(ctx)
}
