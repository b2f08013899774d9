package testenv

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// Rig is a namespace in a cluster for one test, with what that test's controllers log. A package
// embeds it to add helpers for its own subject.
type Rig struct {
	*kittest.Cluster
	T         testing.TB
	Namespace string
	// Server is what the next controller connects with.
	Server *rest.Config

	mu   sync.Mutex
	logs []string
}

// NewRig returns a rig on c, in the namespace "default".
func NewRig(t testing.TB, c *kittest.Cluster) *Rig {
	return &Rig{Cluster: c, T: t, Namespace: metav1.NamespaceDefault, Server: c.Config()}
}

// OnServer makes the test parallel, and returns a rig in a new namespace of the real server.
func OnServer(t *testing.T) *Rig {
	t.Parallel()
	return AloneOnServer(t)
}

// AloneOnServer is OnServer for a test that must not run beside others.
func AloneOnServer(t *testing.T) *Rig {
	c, namespace := New(t)
	r := NewRig(t, c)
	r.Namespace = namespace
	return r
}

// OnFakeClock runs a parallel test in memory, where hours take no time.
func OnFakeClock(t *testing.T, test func(*Rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})))
	})
}

// Must ends the test if err is not nil.
func (r *Rig) Must(err error) {
	r.T.Helper()
	expect.NoError(r.T, err)
}

// Check is Must for code that does not run on the test's goroutine.
func (r *Rig) Check(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Error(err)
	}
}

// Eventually returns once holds is true.
func (r *Rig) Eventually(what string, holds func() bool) {
	r.T.Helper()
	expect.Eventually(r.T, what, holds)
}

// Meta names an object in the rig's namespace.
func (r *Rig) Meta(name string, finalizers ...string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: r.Namespace, Name: name, Finalizers: finalizers}
}

// Gone waits until obj has gone.
func (r *Rig) Gone(obj client.Object) {
	r.T.Helper()
	kittest.WaitGone(r.T, r.Cluster, obj)
}

// Embedded is a [Rig], or a struct that embeds one.
type Embedded interface{ rig() *Rig }

func (r *Rig) rig() *Rig { return r }

// Create creates obj and returns it. It may be called from any goroutine.
func Create[T client.Object](in Embedded, obj T) T {
	r := in.rig()
	r.T.Helper()
	r.Check(r.Client().Create(r.T.Context(), obj))
	return obj
}

// Get returns the object that has obj's name, once it exists.
func Get[T client.Object](in Embedded, obj T) T {
	in.rig().T.Helper()
	return Await(in, obj, nil)
}

// Await returns the object that has obj's name, once it exists and ok is true of it.
func Await[T client.Object](in Embedded, obj T, ok func(T) bool) T {
	r := in.rig()
	r.T.Helper()
	return kittest.WaitFor(r.T, r.Cluster, obj, ok)
}

// Inject is the cluster's, but fails the test if the fault never strikes.
func (r *Rig) Inject(f kittest.Fault) *kittest.Injection { return inject(r.T, r.Cluster, f) }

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
func (r *Rig) Context() context.Context { return logr.NewContext(r.T.Context(), r.Logger()) }

// Logged returns the lines that have part in them.
func (r *Rig) Logged(part string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.logs), func(line string) bool { return !strings.Contains(line, part) })
}

// Events returns the events in a namespace that have a reason, oldest first.
func (r *Rig) Events(namespace, reason string) []eventsv1.Event {
	r.T.Helper()
	var list eventsv1.EventList
	expect.NoError(r.T, r.Client().List(r.T.Context(), &list, client.InNamespace(namespace)))
	slices.SortStableFunc(list.Items, func(a, b eventsv1.Event) int { return a.EventTime.Compare(b.EventTime.Time) })
	return slices.DeleteFunc(list.Items, func(e eventsv1.Event) bool { return e.Reason != reason })
}

// AwaitEvent returns the first such event about the object of that name, once there is one.
func (r *Rig) AwaitEvent(namespace, name, reason string) (found eventsv1.Event) {
	r.T.Helper()
	expect.Eventually(r.T, "there is an event "+reason, func() bool {
		return slices.ContainsFunc(r.Events(namespace, reason), func(e eventsv1.Event) bool {
			found = e
			return e.Regarding.Name == name
		})
	})
	return found
}
