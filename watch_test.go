package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// wakeups returns a source, and a function that wakes an object through it.
func wakeups() (func(client.Object), ctrlkit.Watch) {
	events := make(chan event.GenericEvent)
	return func(obj client.Object) { events <- event.GenericEvent{Object: obj} },
		ctrlkit.Source(source.Channel(events, &handler.EnqueueRequestForObject{}))
}

func (r *rig) wantTriggers(name string, want ...string) {
	r.t.Helper()
	var got []string
	for _, pass := range r.waitPasses(name, len(want)) {
		got = append(got, attributeOf(pass, "reconcile.trigger"))
	}
	if !slices.Equal(got, want) {
		r.t.Errorf("triggers of %s: %v, want %v", name, got, want)
	}
}

// trackNamed copies the ConfigMap that the spec names into the status.
var trackNamed = funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
	var m configMap
	err := req.Track(ctx, client.ObjectKey{Namespace: req.Object.Namespace, Name: req.Object.Spec.Value}, &m)
	req.Object.Status.Value = m.Data["key"]
	return client.IgnoreNotFound(err)
})}

func TestTrackWakesExactlyItsReadersAndReadsOncePerChange(t *testing.T) {
	r := newRig(t)
	wake, watch := wakeups()
	start(r, trackNamed, config{Watches: []ctrlkit.Watch{watch}})
	reading := func(name, source string) *widget {
		w := create(r, &widget{ObjectMeta: r.meta(name), Spec: testapi.WidgetSpec{Value: source}})
		r.waitPasses(name, 1)
		return w
	}
	a, b := reading("a", "settings"), reading("b", "settings")
	reading("bystander", "other")
	shows := func(w *widget, value string) { r.waitFor(w, func(w *widget) bool { return w.Status.Value == value }) }

	m := create(r, &configMap{ObjectMeta: r.meta("settings"), Data: map[string]string{"key": "1"}})
	shows(a, "1")
	shows(b, "1")
	wake(a)
	r.waitPasses("a", 3)
	r.setValue(b, "other")
	r.waitPasses("b", 3)
	r.patch(m, `{"data":{"key":"2"}}`)
	shows(a, "2")
	r.remove(m)
	shows(a, "")
	r.settle()

	r.wantTriggers("a", "create", "tracked", "source", "tracked", "tracked")
	r.wantTriggers("b", "create", "tracked", "update")
	r.wantTriggers("bystander", "create")
	if reads := r.reads("settings"); reads != 2 {
		t.Errorf("%d live reads of two versions", reads)
	}
}

func TestTrackWakesAReaderThatLeftAndCameBack(t *testing.T) {
	r := newRig(t)
	start(r, trackNamed, config{})
	m := create(r, &configMap{ObjectMeta: r.meta("settings"), Data: map[string]string{"key": "1"}})
	shows := func(w *widget, value string) { r.waitFor(w, func(w *widget) bool { return w.Status.Value == value }) }
	shows(create(r, &widget{ObjectMeta: r.meta("stays"), Spec: testapi.WidgetSpec{Value: "settings"}}), "1")
	w := create(r, &widget{ObjectMeta: r.meta("returns"), Spec: testapi.WidgetSpec{Value: "settings"}})
	shows(w, "1")
	r.setValue(w, "other")
	shows(w, "")
	r.setValue(w, "settings")
	shows(w, "1")
	r.patch(m, `{"data":{"key":"2"}}`)
	shows(w, "2")
}

func TestTrackKeepsOneCopyForEachGoType(t *testing.T) {
	r := newRig(t)
	m := create(r, &configMap{ObjectMeta: r.meta("settings"), Data: map[string]string{"key": "1"}})
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		key, typed, untyped := client.ObjectKeyFromObject(m), &configMap{}, &unstructured.Unstructured{}
		untyped.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		err := errors.Join(req.Track(ctx, key, typed), req.Track(ctx, key, untyped), req.Track(ctx, key, typed), req.Track(ctx, key, untyped))
		value, _, _ := unstructured.NestedString(untyped.Object, "data", "key")
		req.Object.Status.Value = typed.Data["key"] + value
		return err
	})}, config{})
	w := r.waitFor(r.widget("a"), func(w *widget) bool { return w.Status.Value == "11" })
	r.patch(m.DeepCopy(), `{"data":{"key":"2"}}`)
	r.waitFor(w, func(w *widget) bool { return w.Status.Value == "22" })
	if reads := r.reads("settings"); reads != 4 {
		t.Errorf("%d live reads of two versions into two types", reads)
	}
}

func TestAForbiddenKindFailsThePassAtOnceAndWorksOnceAllowed(t *testing.T) {
	for name, read := range map[string]func(context.Context, *request, client.ObjectKey) error{
		"Track": func(ctx context.Context, req *request, key client.ObjectKey) error {
			return req.Track(ctx, key, &corev1.Secret{})
		},
		"Client": func(ctx context.Context, req *request, key client.ObjectKey) error {
			return req.Client.Get(ctx, key, &corev1.Secret{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			secret := create(r, &corev1.Secret{ObjectMeta: r.meta("s")})
			r.server = testenv.User(t, r.Cluster, r.namespace, rule(testapi.GroupVersion.Group, "*", "*"))
			reconciler := funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				return read(ctx, req, client.ObjectKeyFromObject(secret))
			})}
			cfg := config{Condition: "Ready", Backoff: ctrlkit.Backoff{Max: 200 * time.Millisecond}}
			first := start(r, reconciler, cfg)
			w := r.reaches(r.widget("a"), "Failed")
			r.wantContains(readiness(w).Message, "cannot list secrets", "cannot watch secrets")
			r.stop(first)

			start(r, reconciler, cfg)
			r.waitPasses("a", len(r.passes("a"))+1)
			testenv.Grant(t, r.Cluster, r.server, r.namespace, rule("", "secrets", "get", "list", "watch"))
			r.ready(w)
		})
	}
}

func TestTrackOfAMissingKindIsNoNotFoundAndWorksOnceItIsThere(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.namespace+".example.com", "Gadget")
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		gadget := ofKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: "v1", Kind: "Gadget"})
		return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), gadget))
	})}, config{Condition: "Ready", Backoff: ctrlkit.Backoff{Max: 200 * time.Millisecond}})
	w := r.reaches(r.widget("a"), "Failed")
	r.wantContains(readiness(w).Message, "cannot list gadgets", "install its CustomResourceDefinition")
	testenv.InstallCRD(t, crd)
	r.ready(w)
}

func TestRegisterWorksUnderARoleForOneNamespace(t *testing.T) {
	r := newRig(t)
	r.server = testenv.User(t, r.Cluster, r.namespace, documentedRules(r)...)
	w := create(r, &widget{ObjectMeta: r.meta("a"), Spec: testapi.WidgetSpec{Value: "settings"}})
	r.startManager(func(mgr manager.Manager) { r.must(ctrlkit.Register(mgr, trackNamed, usual())) })
	r.ready(w)
	create(r, &configMap{ObjectMeta: r.meta("settings"), Data: map[string]string{"key": "1"}})
	r.waitFor(w, func(w *widget) bool { return w.Status.Value == "1" })
	if reads := r.reads("a"); reads != 0 {
		t.Errorf("%d live reads, want none", reads)
	}
}

func TestOwnsWakesTheControllingOwnerWhenThePredicateAgrees(t *testing.T) {
	r := newRig(t)
	loud := predicate.NewPredicateFuncs(func(obj client.Object) bool { return obj.GetName() != "quiet" })
	start(r, funcs{}, config{Watches: []ctrlkit.Watch{ctrlkit.Owns(&configMap{}, loud)}})
	a, b := r.widget("a"), r.widget("b")
	r.settle()
	child := func(name string, owner *widget) *configMap {
		m := &configMap{ObjectMeta: r.meta(name)}
		m.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, testapi.GroupVersion.WithKind("Widget"))}
		return create(r, m)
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
		create(r, &configMap{ObjectMeta: r.meta(name)})
		r.waitPasses("a", i+2)
		r.waitPasses("b", i+1)
	}
	r.wantTriggers("a", "create", "watched", "watched", "watched")
	r.wantTriggers("b", "create", "watched", "watched")
	r.wantContains(fmt.Sprint(r.Logged("waking all")), `"cannot map"`, "panic: cannot map")
}

func TestAnObjectThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *rig{
		"listed": func(t *testing.T) *rig {
			r := newRig(t)
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return wire.Behind(q).Query().Has("sendInitialEvents") }, Refuse: 422, Times: -1})
			return r
		},
		"streamed": newRig,
	} {
		t.Run(name, func(t *testing.T) {
			r := open(t)
			early := r.widget("early", ours)
			r.patch(early, `{"spec":{"interval":"1d"}}`)
			neighbour := make(chan error, 1)
			start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				if req.Object.Name == "healthy" {
					neighbour <- req.Client.Get(ctx, client.ObjectKeyFromObject(early), &widget{})
				}
				return nil
			})}, usual())
			late := r.ready(r.widget("late"))
			r.patch(late, `{"spec":{"interval":"1d"}}`)
			r.remove(late)
			r.ready(r.widget("healthy"))
			r.wantContains(fmt.Sprint(receive(r, "the read", neighbour)), "does not decode")

			for _, name := range []string{"early", "late"} {
				said := r.warning(name, "DecodeFailed").Note + fmt.Sprint(r.Logged(`"name"="`+name))
				r.wantContains(said, r.namespace+"/"+name, "spec.interval", "Skipping")
				if strings.Contains(said, `"1d`) {
					t.Errorf("the value leaked: %s", said)
				}
			}
			r.wantCalls("early")
			r.wantCalls("late", "create")
			r.wantWrites("late", 2)

			for _, w := range []*widget{early, late} {
				r.patch(w, `{"spec":{"interval":"24h"}}`)
			}
			r.ready(early)
			r.gone(late)
			r.wantCalls("late", "create", "delete")
		})
	}
}

func TestToKeysNeverGetsAHalfDecodedObject(t *testing.T) {
	r := newRig(t)
	r.widget("bystander")
	w := create(r, &widget{ObjectMeta: r.meta("a"), Spec: testapi.WidgetSpec{Value: "set"}})
	start(r, funcs{}, config{Watches: []ctrlkit.Watch{ctrlkit.Watches(&widget{}, func(_ context.Context, _ client.Reader, obj client.Object) ([]client.ObjectKey, error) {
		if obj.(*widget).Spec.Value == "" {
			t.Error("toKeys got an object without its spec")
		}
		return nil, nil
	})}})
	r.waitPasses("bystander", 1)
	r.patch(w, `{"spec":{"interval":"1d"}}`)
	r.wantTriggers("bystander", "startup", "watched")
}
