package children_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestDriftIsRepairedAndOthersFieldsStay(t *testing.T) {
	r := newRig(t)
	r.start(setOf([]children.Kind{{Object: &appsv1.Deployment{}, Ready: alwaysReady}}, func(w *widget) objects {
		return objects{deployment("app", w.Spec.Value)}
	}))
	p := r.ready(r.parent("p", "app:1"))
	app := testenv.Await(r, &appsv1.Deployment{ObjectMeta: r.Meta("app")}, nil)
	runs := func(image string) *appsv1.Deployment {
		return testenv.Await(r, app, func(d *appsv1.Deployment) bool { return d.Spec.Template.Spec.Containers[0].Image == image })
	}

	requests := r.since(false)
	scale := &autoscalingv1.Scale{ObjectMeta: r.Meta("app"), Spec: autoscalingv1.ScaleSpec{Replicas: 7}}
	r.Must(r.Client().SubResource("scale").Update(t.Context(), app, client.WithSubResourceBody(scale)))
	r.patch(app, `{"metadata":{"labels":{"team":"blue"}}}`)
	r.nudge(p)
	r.expect(requests())

	app.Spec.Template.Spec.Containers[0].Image = "tampered"
	r.Must(r.Client().Update(t.Context(), app))
	runs("app:1")
	r.setValue(p, "app:2")
	if app = runs("app:2"); *app.Spec.Replicas != 7 || app.Labels["team"] != "blue" {
		t.Errorf("others' fields were lost: %d replicas, labels %v", *app.Spec.Replicas, app.Labels)
	}

	r.delete(app)
	testenv.Await(r, app, func(d *appsv1.Deployment) bool { return d.UID != app.UID })
}

func TestAPasswordIsGeneratedOnce(t *testing.T) {
	for name, disturb := range map[string]func(*rig){
		"the watch is held back": func(*rig) {},
		"the reply is lost too": func(r *rig) {
			r.Inject(kittest.Fault{Match: writeTo("secrets", "password"), LoseReply: true})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var generated atomic.Int32
			release := make(chan func(), 1)
			r.Inject(kittest.Fault{Match: writeTo("secrets", "password"), Before: func() { release <- r.HoldWatches("secrets") }})
			disturb(r)
			requests := r.since(false)
			r.start(passwords(func() { generated.Add(1) }))
			p := r.ready(r.parent("p", ""))
			r.nudge(p)
			r.nudge(p)
			(<-release)()
			r.nudge(p)
			if generated.Load() != 1 {
				t.Errorf("%d passwords were generated", generated.Load())
			}
			r.expect(only("apply", requests()), "apply secrets password")
		})
	}
}

func TestAStaleChildIsNotOverwrittenFromWhatDesiredMadeOfIt(t *testing.T) {
	r := newRig(t)
	s := passwords(func() {})
	keep := s.Desired
	s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		desired, action, err := keep(ctx, req, have)
		desired[0].SetLabels(map[string]string{"release": req.Object.Spec.Value})
		return desired, action, err
	}
	r.start(s)
	p := r.ready(r.parent("p", "one"))
	secret := &corev1.Secret{ObjectMeta: r.Meta("password")}
	r.Inject(kittest.Fault{Match: writeTo("secrets", "password"), Before: func() {
		rotation := client.RawPatch("application/merge-patch+json", []byte(`{"stringData":{"password":"rotated"}}`))
		if err := r.Client().Patch(t.Context(), secret.DeepCopy(), rotation); err != nil {
			t.Error(err)
		}
	}})
	r.setValue(p, "two")
	secret = testenv.Await(r, secret, func(s *corev1.Secret) bool { return s.Labels["release"] == "two" })
	if got := string(secret.Data["password"]); got != "rotated" {
		t.Errorf("the password went back to %q", got)
	}
}

func TestAChildKeepsItsUIDWhenItMovesToAnotherVersion(t *testing.T) {
	for name, listedAfter := range map[string][]string{"Kinds moves too": {"v2"}, "Kinds stays": {"v1"}, "Kinds has both": {"v1", "v2"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
			second := *crd.Spec.Versions[0].DeepCopy()
			second.Name, second.Storage = "v2", false
			crd.Spec.Versions = append(crd.Spec.Versions, second)
			testenv.InstallCRD(t, crd)
			gadget := func(version string) *unstructured.Unstructured {
				g := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"value": "same"}}}
				g.SetGroupVersionKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: version, Kind: "Gadget"})
				g.SetNamespace(r.Namespace)
				g.SetName("g")
				return g
			}
			release := func(desired string, listed ...string) set {
				s := setOf(nil, func(*widget) objects { return objects{gadget(desired)} })
				for _, version := range listed {
					s.Kinds = append(s.Kinds, children.Kind{Object: gadget(version), Update: children.Recreate, Ready: alwaysReady})
				}
				return s
			}
			stop := r.start(release("v1", "v1"))
			p := r.ready(r.parent("p", ""))
			before := testenv.Await(r, gadget("v1"), nil)
			stop()

			stop = r.start(release("v2", listedAfter...))
			r.Must(r.nudge(p).err)
			r.survives(before)
			stop()
			requests := r.since(false)
			r.start(release("v2", listedAfter...))
			r.Must(r.nudge(p).err)
			r.expect(requests())
		})
	}
}

func jobs(strategy children.Strategy) set {
	return setOf([]children.Kind{{Object: &batchv1.Job{}, Update: strategy, Ready: alwaysReady}}, func(w *widget) objects {
		j := job("migrate", w.Spec.Value)
		j.Labels = map[string]string{"app": "a"}
		return objects{j}
	})
}

func TestAnImmutableFieldIsReportedInPlace(t *testing.T) {
	r := newRig(t)
	r.start(jobs(children.InPlace))
	p := r.ready(r.parent("p", "app:1"))
	first := testenv.Await(r, &batchv1.Job{ObjectMeta: r.Meta("migrate")}, nil)
	r.setValue(p, "private-image:2")
	p = r.blocked(p, "Job "+r.Namespace+"/migrate", "spec.template", "immutable", "Recreate")
	for _, c := range p.Status.Conditions {
		if strings.Contains(c.Message, "private-image") {
			t.Errorf("the condition repeats the child's contents: %s", c.Message)
		}
	}
	r.untouched(first)
}

func TestRecreateReplacesOnlyWithWhatTheServerAccepts(t *testing.T) {
	r := newRig(t)
	r.start(jobs(children.Recreate))
	p := r.ready(r.parent("p", "app:1"))
	first := testenv.Await(r, &batchv1.Job{ObjectMeta: r.Meta("migrate")}, nil)

	r.setValue(p, "")
	r.blocked(p, "is kept", "image", "Required")
	r.untouched(first)

	r.patch(first, `{"metadata":{"finalizers":[%q]}}`, hold)
	r.setValue(p, "app:2")
	r.blocked(p, "being deleted", hold)
	r.patch(first, `{"metadata":{"finalizers":null}}`)
	second := testenv.Await(r, first, func(j *batchv1.Job) bool { return j.Spec.Template.Spec.Containers[0].Image == "app:2" })
	r.ready(p)

	r.patch(second, `{"metadata":{"labels":null,"annotations":null}}`)
	testenv.Await(r, second, func(j *batchv1.Job) bool { return j.Labels["ctrlkit.dev/parent-uid"] != "" })
	r.survives(second)
}

func TestRecreateReplacesAlsoWhatCouldBeUpdated(t *testing.T) {
	r := newRig(t)
	s := listed()
	s.Kinds[0].Update = children.Recreate
	s.Retain = func(_ *widget, child client.Object) bool { return child.GetName() == "kept" }
	r.start(s)
	p := r.ready(r.parent("p", "a=1 kept=1"))
	a, kept := r.configMap("a"), r.configMap("kept")
	requests := r.since(false)
	r.setValue(p, "a=2 kept=2")
	r.ready(p)
	r.expect(requests(), "apply configmaps a", "apply configmaps kept", "delete configmaps a", "try-apply configmaps a", "try-create configmaps a")
	if now := r.configMap("a"); now.UID == a.UID || now.Data["key"] != "2" {
		t.Errorf("not replaced: %+v", now)
	}
	r.survives(kept)
}

func TestOnDeleteChangesNothingButTheMarks(t *testing.T) {
	r := newRig(t)
	s := listed()
	s.Kinds[0].Update = children.OnDelete
	r.start(s)
	p := r.ready(r.parent("p", "a=1"))
	a := r.configMap("a")
	r.setValue(p, "a=2")
	r.ready(p)
	r.untouched(a)

	r.patch(a, `{"metadata":{"labels":null,"annotations":null},"data":{"key":"edited"}}`)
	if a = testenv.Await(r, a, func(cm *corev1.ConfigMap) bool { return len(cm.Labels) == 2 }); a.Data["key"] != "edited" {
		t.Errorf("the edit became %q", a.Data["key"])
	}
	r.delete(a)
	testenv.Await(r, a, func(cm *corev1.ConfigMap) bool { return cm.Data["key"] == "2" })
}

func TestAJobIsReadyOnlyWhenCompleteAndAnErrorWhenFailed(t *testing.T) {
	r := newRig(t)
	r.start(setOf(kinds(&batchv1.Job{}), func(w *widget) objects { return objects{job(w.Name, "app:1")} }))
	const at = "2026-01-01T00:00:00Z"
	good, bad := r.parent("good", ""), r.parent("bad", "")
	goodJob, badJob := testenv.Await(r, &batchv1.Job{ObjectMeta: r.Meta("good")}, nil), testenv.Await(r, &batchv1.Job{ObjectMeta: r.Meta("bad")}, nil)

	passes := len(r.history())
	r.setStatus(goodJob, `{"startTime":%q,"active":1}`, at)
	r.Eventually("the started Job to cause a pass", func() bool { return len(r.history()) > passes })
	if message, pending := r.nudge(good).action.Pending(); !pending || !strings.Contains(message, "is not ready: waiting for it to complete") {
		t.Fatalf("a started Job gives pending=%t, %q", pending, message)
	}
	r.setStatus(goodJob, `{"active":0,"succeeded":1,"completionTime":%q,"conditions":[{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]}`, at)
	r.ready(good)

	const failure = `"status":"True","reason":"BackoffLimitExceeded"`
	r.setStatus(badJob, `{"startTime":%q,"failed":1,"conditions":[{"type":"FailureTarget",%s},{"type":"Failed",%[2]s}]}`, at, failure)
	r.blocked(bad, "has failed", "BackoffLimitExceeded")
}

func TestStatusSeesWhatWasJustApplied(t *testing.T) {
	r := newRig(t)
	s := setOf(kinds(&corev1.Service{}, &corev1.ConfigMap{}), func(*widget) objects { return objects{service("a"), configMap("Invalid")} })
	s.Status = func(req *request, have children.Observed) {
		for _, svc := range children.Of[*corev1.Service](have) {
			req.Object.Status.Value = svc.Spec.ClusterIP
		}
	}
	r.start(s)
	r.blocked(r.parent("p", ""), "create ConfigMap", "metadata.name")
	svc := testenv.Await(r, &corev1.Service{ObjectMeta: r.Meta("a")}, nil)
	if got := r.history()[0].parent.Status.Value; got == "" || got != svc.Spec.ClusterIP {
		t.Errorf("the first pass stored %q, want %q", got, svc.Spec.ClusterIP)
	}
}

func TestBadChildrenFailThePassBeforeAnyWrite(t *testing.T) {
	r := newRig(t)
	elsewhere := configMap("far")
	elsewhere.Namespace = "elsewhere"
	cases := map[string]struct {
		child client.Object
		says  []string
	}{
		"nameless":  {&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "x-"}}, []string{"no name"}},
		"twice":     {&corev1.ConfigMap{ObjectMeta: r.Meta("new")}, []string{"new is listed twice"}},
		"nil":       {(*corev1.ConfigMap)(nil), []string{"child 1", "nil"}},
		"kindless":  {&unstructured.Unstructured{}, []string{"no apiVersion or no kind"}},
		"slash":     {configMap("a/b"), []string{"may not contain '/'"}},
		"unwatched": {elsewhere, []string{"Config.Namespaces"}},
	}
	r.start(setOf(kinds(&corev1.ConfigMap{}), func(w *widget) objects {
		if c, ok := cases[w.Spec.Value]; ok {
			return objects{configMap("new"), c.child}
		}
		return objects{configMap("old")}
	}))
	p := r.ready(r.parent("p", ""))
	requests := r.since(false)
	for name, c := range cases {
		r.setValue(p, name)
		r.blocked(p, c.says...)
	}
	r.expect(requests())
	r.delete(p)
	r.Gone(p)
}

func TestANamespaceIsCreatedBeforeWhatGoesIntoIt(t *testing.T) {
	r := newRig(t)
	tenant := r.Namespace + "-tenant"
	r.start(named("main", &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: tenant, Name: "a"}}, namespace(tenant)), alsoIn(tenant))
	p := r.ready(r.parent("p", ""))
	r.Must(r.history()[0].err)
	r.delete(p)
	r.Gone(p)
	if r.exists(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: tenant}}) {
		t.Error("the parent went before its Namespace")
	}
}

func TestAValueThatAdmissionRewritesCausesNoWriteLoop(t *testing.T) {
	r := newRig(t)
	// In place of a mutating webhook: the server stores another value than was sent.
	r.Server.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			if req.Method == http.MethodPatch {
				body, err := io.ReadAll(req.Body)
				if err != nil {
					return nil, err
				}
				req = req.Clone(req.Context())
				req.Body = io.NopCloser(strings.NewReader(strings.ReplaceAll(string(body), `"pin":"MTIz"`, `"pin":"NDU2"`)))
			}
			return next.RoundTrip(req)
		})
	})
	r.start(setOf(kinds(&corev1.Secret{}), func(w *widget) objects {
		return objects{&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "a"}, StringData: map[string]string{"pin": w.Spec.Value}}}
	}))
	stores := func(pin string) {
		testenv.Await(r, &corev1.Secret{ObjectMeta: r.Meta("a")}, func(s *corev1.Secret) bool { return string(s.Data["pin"]) == pin })
	}
	requests := r.since(false)
	p := r.ready(r.parent("p", "123"))
	stores("456")
	r.nudge(p)
	r.expect(only("apply", requests()), "apply secrets a")
	r.setValue(p, "789")
	stores("789")
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func TestACopyOfTheParentWithItsFinalizerIsRefused(t *testing.T) {
	r := newRig(t)
	r.start(setOf(kinds(&widget{}), func(w *widget) objects {
		twin := w.DeepCopy()
		twin.Name += "-copy"
		return objects{twin}
	}))
	refused := kittest.WaitFor(t, r.Cluster, r.parent("p", ""), func(w *widget) bool { return len(w.Status.Conditions) > 0 })
	if message := refused.Status.Conditions[0].Message; !strings.Contains(message, "has this controller's finalizer") {
		t.Errorf("the condition says: %s", message)
	}
}
