package testenv

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// Rig is a cluster for one test, with what that test's controllers log. The rigs of all
// packages build on it.
type Rig struct {
	*kittest.Cluster
	t testing.TB

	mu   sync.Mutex
	logs []string
}

// NewRig returns a rig on c.
func NewRig(t testing.TB, c *kittest.Cluster) *Rig { return &Rig{Cluster: c, t: t} }

// Inject is the cluster's, but fails the test if the fault never strikes.
func (r *Rig) Inject(f kittest.Fault) *kittest.Injection { return inject(r.t, r.Cluster, f) }

// Inject is [Rig.Inject] for a test that has no rig.
func Inject(t testing.TB, c *kittest.Cluster, f kittest.Fault) *kittest.Injection {
	return inject(t, c, f)
}

func inject(t testing.TB, c *kittest.Cluster, f kittest.Fault) *kittest.Injection {
	_, file, line, _ := runtime.Caller(2)
	place, injection := fmt.Sprint(file, ":", line), c.Inject(f)
	t.Cleanup(func() {
		if injection.Fired() == 0 && !t.Failed() {
			t.Errorf("the fault injected at %s never fired", place)
		}
	})
	return injection
}

// Logger returns a logger whose lines Logged finds.
func (r *Rig) Logger() logr.Logger {
	return funcr.New(func(_, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.logs = append(r.logs, line)
	}, funcr.Options{})
}

// Context returns the test's context, with that logger.
func (r *Rig) Context() context.Context { return logr.NewContext(r.t.Context(), r.Logger()) }

// Logged returns the lines that have part in them.
func (r *Rig) Logged(part string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.logs), func(line string) bool { return !strings.Contains(line, part) })
}

// Events returns the events in a namespace that have a reason, oldest first.
func (r *Rig) Events(namespace, reason string) []eventsv1.Event {
	r.t.Helper()
	var list eventsv1.EventList
	expect.NoError(r.t, r.Client().List(r.t.Context(), &list, client.InNamespace(namespace)))
	slices.SortStableFunc(list.Items, func(a, b eventsv1.Event) int { return a.EventTime.Compare(b.EventTime.Time) })
	return slices.DeleteFunc(list.Items, func(e eventsv1.Event) bool { return e.Reason != reason })
}

// AwaitEvent returns the first such event about the object of that name, once there is one.
func (r *Rig) AwaitEvent(namespace, name, reason string) (found eventsv1.Event) {
	r.t.Helper()
	expect.Eventually(r.t, "there is an event "+reason, func() bool {
		return slices.ContainsFunc(r.Events(namespace, reason), func(e eventsv1.Event) bool {
			found = e
			return e.Regarding.Name == name
		})
	})
	return found
}
