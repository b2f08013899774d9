package ctrlkit_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

func TestAnAccessCheckThatHangsOnceDoesNotEndTrackForGood(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.hangOnce(func(req *http.Request) bool {
			return strings.HasSuffix(req.URL.Path, "/secrets") && req.URL.Query().Has("watch") && strings.Contains(req.URL.RawQuery, "probe")
		})
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), &corev1.Secret{}))
		})}, usual())
		w := r.widget("a")
		if time.Sleep(3 * time.Hour); readiness(testenv.Get(r, w)).Status != "True" {
			r.T.Errorf("after 3 hours: %s", readiness(testenv.Get(r, w)).Message)
		}
	})
}

func TestAWatchThatNothingNeedsEnds(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			return client.IgnoreNotFound(req.Track(ctx, client.ObjectKey{Namespace: req.Object.Spec.Value, Name: "credentials"}, &corev1.Secret{}))
		})}, usual())
		var tenants []*widget
		for i := range 5 {
			tenants = append(tenants, r.ready(testenv.Create(r, &widget{ObjectMeta: r.Meta(fmt.Sprint("w", i)), Spec: testapi.WidgetSpec{Value: testenv.Namespace(r.T, r.Cluster)}})))
		}
		for _, w := range tenants[1:] {
			r.remove(w)
		}
		time.Sleep(2 * time.Minute)
		if open := r.ExpireWatches("secrets"); open != 1 {
			r.T.Errorf("%d watches for one tenant", open)
		}
		back := r.ready(testenv.Create(r, &widget{ObjectMeta: r.Meta("back"), Spec: tenants[1].Spec}))
		testenv.Create(r, &corev1.Secret{ObjectMeta: metaIn(back.Spec.Value, "credentials")})
		r.Eventually("a tenant that is back is woken", func() bool { return len(r.callsOf("back")) == 2 })
	})
}

func TestDiscoveryThatHangsFailsOnlyThePassThatNeedsIt(t *testing.T) {
	r := newRig(t)
	hanging, over := make(chan struct{}, 100), make(chan struct{})
	defer close(over)
	r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		// Once it hangs, so does every question that could lead to that API.
		if strings.HasPrefix(req.URL.Path, "/apis/hung.example.com") || req.URL.Path == "/apis" && len(r.callsOf("hung")) > 0 {
			hanging <- struct{}{}
			select {
			case <-req.Context().Done():
			case <-over:
			}
		}
		return next.RoundTrip(req)
	})
	cfg := usual()
	cfg.Timeout = 3 * time.Second
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		var obj client.Object = &corev1.Secret{}
		if req.Object.Name == "hung" {
			obj = ofKind(schema.GroupVersionKind{Group: "hung.example.com", Version: "v1", Kind: "Gadget"})
		}
		return client.IgnoreNotFound(req.Track(ctx, client.ObjectKeyFromObject(req.Object), obj))
	})}, cfg)
	hung := r.widget("hung")
	receive(r, "discovery", hanging)
	r.ready(r.widget("other"))
	r.wantContains(readiness(r.reaches(hung, "Failed")).Message, "discover kind Gadget")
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
		w := testenv.Create(r, &widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: source}})
		r.waitPasses(name, 1)
		return w
	}
	a, b := reading("a", "settings"), reading("b", "settings")
	reading("bystander", "other")
	shows := func(w *widget, value string) { r.waitFor(w, func(w *widget) bool { return w.Status.Value == value }) }

	m := testenv.Create(r, &configMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"key": "1"}})
	shows(a, "1")
	shows(b, "1")
	wake(a)
	r.waitPasses("a", 3)
	r.setValue(b, "other")
	r.waitPasses("b", 3)
	r.settle() // a pass lets go of what it has not read only after its span has ended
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
	m := testenv.Create(r, &configMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"key": "1"}})
	shows := func(w *widget, value string) { r.waitFor(w, func(w *widget) bool { return w.Status.Value == value }) }
	shows(testenv.Create(r, &widget{ObjectMeta: r.Meta("stays"), Spec: testapi.WidgetSpec{Value: "settings"}}), "1")
	w := testenv.Create(r, &widget{ObjectMeta: r.Meta("returns"), Spec: testapi.WidgetSpec{Value: "settings"}})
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
	m := testenv.Create(r, &configMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"key": "1"}})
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
			secret := testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta("s")})
			r.Server = testenv.User(t, r.Cluster, r.Namespace, rule(testapi.GroupVersion.Group, "*", "*"))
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
			testenv.Grant(t, r.Cluster, r.Server, r.Namespace, rule("", "secrets", "get", "list", "watch"))
			r.ready(w)
		})
	}
}

func TestTrackOfAMissingKindIsNoNotFoundAndWorksOnceItIsThere(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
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
	r.Server = testenv.User(t, r.Cluster, r.Namespace, documentedRules(r)...)
	w := testenv.Create(r, &widget{ObjectMeta: r.Meta("a"), Spec: testapi.WidgetSpec{Value: "settings"}})
	r.startManager(func(mgr manager.Manager) { r.Must(ctrlkit.Register(mgr, trackNamed, usual())) })
	r.ready(w)
	testenv.Create(r, &configMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"key": "1"}})
	r.waitFor(w, func(w *widget) bool { return w.Status.Value == "1" })
	if reads := r.reads("a"); reads != 0 {
		t.Errorf("%d live reads, want none", reads)
	}
}

// withoutBookmarks passes a watch on, less its bookmarks.
func withoutBookmarks(body io.ReadCloser) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		for decoder := json.NewDecoder(body); ; {
			var event json.RawMessage
			err := decoder.Decode(&event)
			if err == nil && !bytes.Contains(event, []byte("BOOKMARK")) {
				_, err = writer.Write(append(event, '\n'))
			}
			if err != nil {
				_ = writer.CloseWithError(errors.Join(err, body.Close()))
				return
			}
		}
	}()
	return reader
}

func TestAStreamedListThatNeverEndsGivesWayToAPlainOne(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var streams atomic.Int32
		r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			if !req.URL.Query().Has("sendInitialEvents") {
				return next.RoundTrip(req)
			}
			streams.Add(1)
			req = req.Clone(req.Context())
			req.Header.Set("Accept", strings.ReplaceAll(req.Header.Get("Accept"), "application/vnd.kubernetes.protobuf", "application/json"))
			resp, err := next.RoundTrip(req)
			if err == nil {
				resp.Body = withoutBookmarks(resp.Body)
			}
			return resp, err
		})
		m := testenv.Create(r, &configMap{ObjectMeta: r.Meta("settings"), Data: map[string]string{"key": "1"}})
		start(r, trackNamed, usual())
		w := testenv.Create(r, &widget{ObjectMeta: r.Meta("a"), Spec: specOf("settings")})
		r.waitFor(w, func(w *widget) bool { return w.Status.Value == "1" })
		r.patch(m, `{"data":{"key":"2"}}`)
		r.waitFor(w, func(w *widget) bool { return w.Status.Value == "2" })
		if r.wantNoFailure(); streams.Load() != 2 {
			r.T.Errorf("%d streamed lists for two kinds", streams.Load())
		}
	})
}
