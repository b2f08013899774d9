package kittest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// pace says how long to watch a cluster before calling it settled.
type pace struct {
	lead  time.Duration // not watched: the time in which changes are expected
	quiet time.Duration // without a change
	limit time.Duration // in all

	onlyWritesChange bool // no controller of the server acts later, so a time without writes needs no second look

	normalize func(*unstructured.Unstructured) // optional: removes changes that do not count
	advice    string                           // for an operator that is not meant to rest
}

// The quiet time exceeds controller-runtime's longest backoff of 1000 seconds,
// so every retry that is due has been made, and has changed nothing.
var fakePace = pace{lead: 2 * time.Minute, quiet: 17 * time.Minute, limit: 2 * time.Hour, onlyWritesChange: true}

// Settle returns once no object has changed for a while and no pass under Run
// is in progress. Events and Leases do not count, nor do passes and writes that
// change nothing. If changes go on, it fails the test with the writes that repeat.
//
// On a fake clock the while is 17 minutes, which outlasts any default backoff,
// and within one second, over 200 writes to one object, 200 creates of one kind
// by generateName, or 5,000 requests count as a loop.
// On the real clock it is one second, so a slow operator can seem settled: where
// there is a state to wait for, prefer WaitFor.
func (c *Cluster) Settle(t testing.TB) {
	t.Helper()
	p := pace{quiet: time.Second, limit: c.timeout}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	if bubble() != "" {
		p = fakePace
		guard := c.guardAgainstLoops(1, cancel)
		t.Cleanup(guard.Remove) // after a failure it stays, or the loop would go on
		defer func() {
			if ctx.Err() == nil {
				guard.Remove()
			}
		}()
	}
	if _, err := c.settle(ctx, p); err != nil {
		t.Fatalf("kittest: %v", err)
	}
}

// settle returns the objects as they have settled.
func (c *Cluster) settle(ctx context.Context, p pace) ([]unstructured.Unstructured, error) {
	deadline := time.Now().Add(p.limit)
	if err := sleep(ctx, p.lead); err != nil {
		return nil, err
	}
	writes := c.footprint.Writes()
	objects, err := c.objects(ctx)
	for err == nil {
		from, before := c.tap.Len(), objects
		if err := sleep(ctx, p.quiet); err != nil {
			return nil, err
		}
		if now := c.footprint.Writes(); now != writes || !p.onlyWritesChange {
			writes = now
			if objects, err = c.objects(ctx); err != nil {
				break
			}
		}
		requests := c.tap.Requests(from)
		// An object that was made and deleted again is in neither listing.
		changed := !slices.EqualFunc(before, objects, p.same) || slices.ContainsFunc(requests, createdAnObject)
		switch {
		case !changed && c.passes.Load() == 0:
			return objects, nil
		case time.Now().Before(deadline):
		case changed:
			err = fmt.Errorf("the operator never settles: objects still change after %v%s; the writes that repeat:\n%s", p.limit, p.advice, tally(requests))
		default:
			err = fmt.Errorf("the operator never settles: a pass is still running after %v", p.limit)
		}
	}
	return nil, cmp.Or(context.Cause(ctx), err)
}

func (p pace) same(a, b unstructured.Unstructured) bool {
	if a.GetUID() != b.GetUID() {
		return false
	}
	if sameVersion := a.GetResourceVersion() == b.GetResourceVersion(); sameVersion || p.normalize == nil {
		return sameVersion
	}
	essence := func(obj *unstructured.Unstructured) map[string]any {
		obj = obj.DeepCopy()
		obj.SetResourceVersion("")
		obj.SetManagedFields(nil)
		p.normalize(obj)
		return obj.Object
	}
	return reflect.DeepEqual(essence(&a), essence(&b))
}

func createdAnObject(r wire.Request) bool {
	return r.IsWrite() && !r.DryRun && r.Subresource == "" && r.Code == http.StatusCreated
}

// guardAgainstLoops reports an operator that repeats requests so fast that a
// fake clock would never reach the end of a wait. It then refuses everything,
// which turns the loop into a backoff. slack multiplies the limits.
func (c *Cluster) guardAgainstLoops(slack int, report func(error)) *wire.Injection {
	const (
		perTarget = 200  // writes to one object within a second
		perSecond = 5000 // requests of any kind
		inAll     = 20000
	)
	var (
		from    = c.tap.Len()
		second  time.Time
		targets = map[string]int{}
		recent  int
		writes  int
		tripped bool
	)
	return c.tap.Inject(wire.Fault{Times: -1, Refuse: http.StatusServiceUnavailable, Match: func(r wire.Request) bool {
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
			report(fmt.Errorf("the operator never settles: it is in a loop, so its requests are now refused; the requests that repeat:\n%s", tally(c.tap.Requests(from))))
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
	return lastLines(lines, len(lines))
}
