package testbed

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// Pace says how long to watch a cluster before calling it settled.
type Pace struct {
	Lead  time.Duration // not watched: the time in which changes are expected
	Quiet time.Duration // without a change
	Limit time.Duration // in all

	OnlyWritesChange bool // no controller of the server acts later, so a time without writes needs no second look

	Normalize func(*unstructured.Unstructured) // optional: removes changes that do not count
	Advice    string                           // for an operator that is not meant to rest
}

// FakePace is for a fake clock. Its quiet time exceeds controller-runtime's longest backoff of 1000 seconds,
// so every retry that is due has been made, and has changed nothing.
var FakePace = Pace{Lead: 2 * time.Minute, Quiet: 17 * time.Minute, Limit: 2 * time.Hour, OnlyWritesChange: true}

// Settle returns the objects as they have settled.
func (c *Cluster) Settle(ctx context.Context, p Pace) ([]unstructured.Unstructured, error) {
	deadline := time.Now().Add(p.Limit)
	if err := Sleep(ctx, p.Lead); err != nil {
		return nil, err
	}
	writes, _ := c.activity()
	objects, err := c.Objects(ctx)
	for err == nil {
		from, before := c.Tap.Len(), objects
		if err := Sleep(ctx, p.Quiet); err != nil {
			return nil, err
		}
		now, busy := c.activity()
		if now != writes || !p.OnlyWritesChange {
			writes = now
			if objects, err = c.Objects(ctx); err != nil {
				break
			}
		}
		requests := c.Tap.Requests(from)
		// An object that was made and deleted again is in neither listing.
		changed := !slices.EqualFunc(before, objects, p.same) || slices.ContainsFunc(requests, CreatedAnObject)
		switch {
		case !changed && !busy && c.Passes.Load() == 0:
			return objects, nil
		case time.Now().Before(deadline):
		case changed:
			err = fmt.Errorf("the operator never settles: objects still change after %v%s; the writes that repeat:\n%s", p.Limit, p.Advice, tally(requests))
		case busy:
			err = fmt.Errorf("the cluster never settles: Pods still come or go after %v%s", p.Limit, p.Advice)
		default:
			err = fmt.Errorf("the operator never settles: a pass is still running after %v", p.Limit)
		}
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}

// activity counts the writes of the test, the operator and the stand-ins, and tells whether the last have more to do.
func (c *Cluster) activity() (writes int, busy bool) {
	count, busy := c.StandIns.Activity()
	return c.Footprint.Writes() + int(count), busy
}

func (p Pace) same(a, b unstructured.Unstructured) bool {
	if a.GetUID() != b.GetUID() {
		return false
	}
	if sameVersion := a.GetResourceVersion() == b.GetResourceVersion(); sameVersion || p.Normalize == nil {
		return sameVersion
	}
	essence := func(obj *unstructured.Unstructured) map[string]any {
		obj = obj.DeepCopy()
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		p.Normalize(obj)
		return obj.Object
	}
	return reflect.DeepEqual(essence(&a), essence(&b))
}

// CreatedAnObject reports whether a request has made a new object.
func CreatedAnObject(r wire.Request) bool {
	return r.IsWrite() && !r.DryRun && r.Subresource == "" && r.Code == http.StatusCreated
}

// GuardAgainstLoops reports an operator that repeats requests so fast that a
// fake clock would never reach the end of a wait. It then refuses everything,
// which turns the loop into a backoff. slack multiplies the limits.
func (c *Cluster) GuardAgainstLoops(slack int, report func(error)) *wire.Injection {
	const (
		perTarget = 200  // writes to one object within a second
		perSecond = 5000 // requests of any kind
		inAll     = 20000
	)
	var (
		from    = c.Tap.Len()
		second  time.Time
		targets = map[string]int{}
		recent  int
		writes  int
		tripped bool
	)
	return c.Tap.Inject(wire.Fault{Times: -1, Refuse: http.StatusServiceUnavailable, Match: func(r wire.Request) bool {
		if tripped {
			return true
		}
		if time.Since(second) >= time.Second {
			second, recent = time.Now(), 0
			clear(targets)
		}
		recent++
		if r.IsWrite() {
			writes++
			targets[r.Target()]++
		}
		if tripped = targets[r.Target()] > slack*perTarget || recent > slack*perSecond || writes > slack*inAll; tripped {
			report(fmt.Errorf("the operator never settles: it is in a loop, so its requests are now refused; the requests that repeat:\n%s", tally(c.Tap.Requests(from))))
		}
		return tripped
	}})
}

// tally lists the most frequent writes or, where reads far outnumber them, requests.
func tally(requests []wire.Request) string {
	writes := slices.DeleteFunc(slices.Clone(requests), func(r wire.Request) bool { return !r.IsWrite() })
	if len(requests) < 1000*len(writes) {
		requests = writes
	}
	counts := map[string]int{}
	for _, r := range requests {
		counts[r.Target()]++
	}
	targets := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})
	var lines []string
	for _, target := range targets[:min(len(targets), 10)] {
		if 20*counts[target] < counts[targets[0]] {
			break // too rare to be part of the loop
		}
		lines = append(lines, fmt.Sprintf("%d × %s", counts[target], target))
	}
	return LastLines(lines, len(lines))
}
