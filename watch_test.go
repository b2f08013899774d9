package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// wakeups returns a source, and a function that wakes an object through it.
func wakeups() (func(client.Object), ctrlkit.Watch) {
	events := make(chan event.GenericEvent)
	return func(obj client.Object) { events <- event.GenericEvent{Object: obj} },
		ctrlkit.Source(source.Channel(events, &handler.EnqueueRequestForObject{}))
}

func (r *rig) wantTriggers(name string, want ...string) {
	r.T.Helper()
	var got []string
	for _, pass := range r.waitPasses(name, len(want)) {
		got = append(got, attributeOf(pass, "reconcile.trigger"))
	}
	if !slices.Equal(got, want) {
		r.T.Errorf("triggers of %s: %v, want %v", name, got, want)
	}
}

func TestOwnsWakesTheControllingOwnerWhenThePredicateAgrees(t *testing.T) {
	r := newRig(t)
	loud := predicate.NewPredicateFuncs(func(obj client.Object) bool { return obj.GetName() != "quiet" })
	start(r, funcs{}, config{Watches: []ctrlkit.Watch{ctrlkit.Owns(&configMap{}, loud)}})
	a, b := r.widget("a"), r.widget("b")
	r.settle()
	child := func(name string, owner *widget) *configMap {
		m := &configMap{ObjectMeta: r.Meta(name)}
		m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, testapi.GroupVersion.WithKind("Widget"))}
		return testenv.Create(r, m)
	}
	child("quiet", b)
	m := child("loud", a)
	r.waitPasses("a", 2)
	r.remove(m)
	r.wantTriggers("a", "create", "owned", "owned")
	r.wantTriggers("b", "create")
}

func TestWatchesWakesItsKeysAndEveryObjectWhenItCannotTell(t *testing.T) {
	r := newRig(t)
	toKeys := func(_ context.Context, _ client.Reader, obj client.Object) ([]client.ObjectKey, error) {
		switch obj.GetName() {
		case "error":
			return nil, errors.New("cannot map")
		case "panic":
			panic("cannot map")
		}
		return []client.ObjectKey{client.ObjectKeyFromObject(obj)}, nil
	}
	start(r, funcs{}, config{Watches: []ctrlkit.Watch{ctrlkit.Watches(&configMap{}, toKeys)}})
	r.widget("a")
	r.widget("b")
	r.settle()
	for i, name := range []string{"a", "error", "panic"} {
		testenv.Create(r, &configMap{ObjectMeta: r.Meta(name)})
		r.waitPasses("a", i+2)
		r.waitPasses("b", i+1)
	}
	r.wantTriggers("a", "create", "watched", "watched", "watched")
	r.wantTriggers("b", "create", "watched", "watched")
	r.wantContains(fmt.Sprint(r.Logged("waking all")), `"cannot map"`, "panic: cannot map")
}

func TestWakeIfCannotSuppressWhatTheLifecycleNeeds(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.WakeIf = func(before, after *widget) bool { return before.Spec.Size != after.Spec.Size }
	cfg.PauseIf = func(w *widget) bool { return w.Spec.Value == "paused" }
	cfg.TearDownIf = func(w *widget) bool { return w.Spec.Value == "off" }
	start(r, funcs{}, cfg)
	w := r.ready(r.widget("a"))
	r.setValue(w, "ignored")
	r.settle()
	r.wantCalls("a", "create")
	r.patch(w, `{"spec":{"size":2}}`)
	r.ready(w)

	r.forceOff(w)
	waitHolds(r, w, ours)
	r.setValue(w, "paused")
	r.waitFor(w, func(w *widget) bool { return conditionOf(w, "Paused").Status == "True" })
	r.setValue(w, "off")
	waitHolds(r, w)
	r.setValue(w, "on")
	r.remove(r.ready(w))
	r.Gone(w)
}

func TestEveryWatchFollowsARestoreOfEtcd(t *testing.T) {
	t.Parallel()
	testenv.Plane(t) // which skips the test where it cannot run
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: testapi.CRDs()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = plane.Stop() })
	r := rigOn(testenv.NewRig(t, kittest.Connect(t, plane.Config(), kittest.Options{Scheme: testapi.Scheme(), Timeout: 3 * time.Minute})))
	source := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("source"), Data: map[string]string{"value": "kept"}})
	secret := func(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: r.Meta(name)} }
	holds := func(value string) func(*corev1.Secret) bool {
		return func(s *corev1.Secret) bool { return string(s.Data["value"]) == value }
	}
	start(r, children.Set[*widget]{
		Name: "copies", Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(ctx context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			var tracked corev1.ConfigMap
			err := req.Track(ctx, client.ObjectKeyFromObject(source), &tracked)
			value := tracked.Data["value"]
			same, named := secret("copy"), secret("named-"+value)
			same.Data = map[string][]byte{"value": []byte(value + req.Object.Spec.Value)}
			return []client.Object{same, named}, ctrlkit.Done(), err
		},
	}, usual())
	w := r.ready(r.widget("a"))
	restore, err := plane.Backup(t.Context())
	r.Must(err)

	r.patch(source, `{"data":{"value":"lost"}}`)
	kittest.WaitFor(t, r.Cluster, secret("copy"), holds("lost"))
	r.Gone(secret("named-kept"))
	r.Must(restore(t.Context()))

	r.setValue(w, "!")
	kittest.WaitFor(t, r.Cluster, secret("copy"), holds("kept!"))
	r.Gone(secret("named-lost"))
	// The child that was pruned is back, and is known to be: it goes again.
	r.patch(source, `{"data":{"value":"next"}}`)
	r.Gone(secret("named-kept"))
	r.ready(w)
}

func TestAWatchThatForwardsNothingIsReplaced(t *testing.T) {
	for _, resource := range []string{"widgets", "secrets"} {
		t.Run(resource, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				var broken atomic.Bool
				silenced := make(chan struct{}, 1)
				r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
					resp, err := next.RoundTrip(req)
					query := req.URL.Query()
					if err == nil && strings.HasSuffix(req.URL.Path, resource) && query.Has("watch") && !query.Has("sendInitialEvents") && broken.CompareAndSwap(true, false) {
						resp.Body = silentBody{resp.Body, req.Context()}
						silenced <- struct{}{}
					}
					return resp, err
				})
				start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
					return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), &corev1.Secret{}))
				})}, usual())
				w := r.ready(r.widget("a"))
				broken.Store(true)
				<-silenced
				if resource == "widgets" {
					r.setValue(w, "edited")
				} else {
					testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta("a")})
				}
				time.Sleep(12 * time.Minute) // a watch asks for 10 minutes at most
				r.wantCalls("a", "create", "create")
			})
		})
	}
}
