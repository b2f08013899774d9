package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kstatus "sigs.k8s.io/cli-utils/pkg/kstatus/status"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func (r *rig) patchStatus(w *widget, status string) {
	r.T.Helper()
	r.Check(r.Client().Status().Patch(r.T.Context(), w.DeepCopy(), mergePatch(`{"status":%s}`, status)))
}

func TestAnEditDuringAPassGetsAPassOfItsOwn(t *testing.T) {
	edit := func(r *rig, w *widget) func() { return func() { r.setValue(w, "edited") } }
	for name, fault := range map[string]func(*rig, *widget) kittest.Fault{
		"the status write succeeds":  func(r *rig, w *widget) kittest.Fault { return kittest.Fault{Match: isStatus, After: edit(r, w)} },
		"the status write conflicts": func(r *rig, w *widget) kittest.Fault { return kittest.Fault{Match: isStatus, Before: edit(r, w)} },
		"the status does not change": func(r *rig, w *widget) kittest.Fault { return kittest.Fault{Match: isApply, After: edit(r, w)} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.widget("a")
			r.Inject(fault(r, w))
			cfg := usual()
			if name == "the status does not change" {
				cfg.Condition = ""
			}
			start(r, copyValue, cfg)
			r.waitFor(w, func(w *widget) bool { return w.Status.Value == "edited" })
			r.settle()
			r.wantCalls("a", "create", "create")
			r.wantNoFailure()
		})
	}
}

func TestAnExternalIDSurvivesOtherWriters(t *testing.T) {
	for name, interfere := range map[string]func(*rig, *widget){
		"a label":      func(r *rig, w *widget) { r.patch(w, `{"metadata":{"labels":{"a":"b"}}}`) },
		"a lost reply": func(r *rig, _ *widget) { r.Inject(kittest.Fault{Match: isStatus, LoseReply: true}) },
		"a hiccup":     func(r *rig, _ *widget) { r.Inject(kittest.Fault{Match: isStatus, Refuse: 500}) },
		"an outage":    func(r *rig, _ *widget) { r.Inject(kittest.Fault{Match: isStatus, Refuse: 503, Times: 7}) },
		"a 404 that passes": func(r *rig, _ *widget) {
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "a" }, Refuse: 404, Times: 2})
		},
		"an edit that does not decode": func(r *rig, w *widget) { r.patch(w, `{"spec":{"interval":"1d"}}`) },
	} {
		t.Run(name, func(t *testing.T) {
			r, g := newRig(t), newGate()
			cfg := usual()
			cfg.Backoff.Max = time.Second
			cfg.OnError = func(context.Context, *request, error, time.Duration) ctrlkit.Action { return ctrlkit.Done() }
			start(r, slowCreate(g), cfg)
			w := r.widget("a")
			receive(r, "the pass", g.entered)
			interfere(r, w)
			g.open()
			r.waitPasses("a", 1)
			r.patch(w, `{"spec":{"interval":null}}`)
			r.settle()
			if r.ready(w).Status.ExternalID != "id-1" || len(g.entered) > 0 {
				t.Error("the ID was lost")
			}
		})
	}
}

func TestASaveKeepsWhatOthersWroteMeanwhile(t *testing.T) {
	r, saved := newRig(t), make(chan error, 1)
	w := r.widget("a")
	r.Inject(kittest.Fault{Match: isStatus, Before: func() {
		r.patchStatus(w, `{"note":"theirs","details":{"theirs":"1"},"conditions":[
			{"type":"Theirs","status":"True","reason":"R","message":"","lastTransitionTime":"2020-01-01T00:00:00Z"}]}`)
	}})
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		if req.Object.Status.ExternalID == "" {
			req.Object.Status = testapi.WidgetStatus{ExternalID: "id-1", Note: "ours", Details: map[string]string{"ours": "1"}}
			saved <- req.SaveStatus(ctx)
		}
		return nil
	})}, usual())
	if err := receive(r, "SaveStatus", saved); !apierrors.IsConflict(err) || !strings.Contains(err.Error(), "status.note") {
		t.Errorf("SaveStatus returned %v", err)
	}
	r.waitPasses("a", 2)
	if s := r.ready(w).Status; s.ExternalID != "id-1" || s.Note != "theirs" || len(s.Details) != 2 || len(s.Conditions) != 2 {
		t.Errorf("status: %+v", s)
	}
}

func TestStatusIsSavedAfterAnErrorAPanicAndATimeout(t *testing.T) {
	for errorType, end := range map[string]func(context.Context) error{
		"_OTHER":  func(context.Context) error { return errors.New("broken") },
		"panic":   func(context.Context) error { panic("broken") },
		"timeout": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(errorType, func(t *testing.T) {
			r := newRig(t)
			start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				req.Object.Status.ExternalID, req.Object.Spec.Value = "id-1", "not saved"
				return end(ctx)
			})}, config{Condition: "Ready", Timeout: time.Millisecond})
			if w := r.reaches(r.widget("a"), "Failed"); w.Status.ExternalID != "id-1" || w.Spec.Value != "" {
				t.Errorf("saved: %+v", w)
			}
			if got := attributeOf(r.waitPasses("a", 2)[0], "error.type"); got != errorType {
				t.Errorf("error.type is %q", got)
			}
		})
	}
}

func TestWritingTheObjectKeepsItsUnsavedStatusAndWakesIt(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		w := req.Object
		if w.Labels != nil {
			return nil
		}
		w.Status.Count = 1
		r.Check(req.SaveStatus(ctx))
		w.Status.Count, w.Labels = 2, map[string]string{"a": "b"}
		r.Check(req.Client.Update(ctx, w))
		w.Status.ExternalID = "id-1"
		r.Check(req.Client.Status().Patch(ctx, w, mergePatch(`{"status":{"note":"patched"}}`)))
		return nil
	})}, usual())
	if s := r.ready(r.widget("a")).Status; s.Count != 2 || s.ExternalID != "id-1" || s.Note != "patched" {
		t.Errorf("status: %+v", s)
	}
	r.settle()
	r.wantCalls("a", "create", "create")
	r.wantWrites("a", 5)
}

func TestAFieldSetBackAfterTheAuthorsOwnUpdateIsSaved(t *testing.T) {
	r := newRig(t)
	w := r.widget("a")
	r.patchStatus(w, `{"phase":"Running"}`)
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) (err error) {
		if len(r.callsOf("a")) == 1 {
			req.Object.Status.Phase = "Pending"
			err = req.Client.Status().Update(ctx, req.Object)
			req.Object.Status.Phase = "Running"
		}
		return err
	})}, usual())
	if phase := r.ready(w).Status.Phase; phase != "Running" {
		t.Errorf("the phase is %s", phase)
	}
}

func TestReadingIntoTheObjectFromALaggingCacheErasesNothing(t *testing.T) {
	r := newRig(t)
	r.lagFromFirstWrite()
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		req.Object.Status.ExternalID = "id-1"
		return errors.Join(req.SaveStatus(ctx), req.Client.Get(ctx, client.ObjectKeyFromObject(req.Object), req.Object))
	})}, usual())
	if r.ready(r.widget("a")).Status.ExternalID != "id-1" {
		t.Error("the ID was erased")
	}
}

func TestANewCauseOfFailureGetsAnEventOfItsOwn(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		return fmt.Errorf("cause %d", min(req.Attempt, 1))
	})}, config{})
	r.widget("a")
	r.Eventually("the second cause is an event", func() bool {
		return slices.ContainsFunc(r.Requests(), func(q kittest.Request) bool {
			return q.Resource == "events" && strings.Contains(wire.Behind(q).Body, "cause 1")
		})
	})
}

func TestTheSameConditionWithANewTimeIsNotWritten(t *testing.T) {
	r := newRig(t)
	var clock atomic.Int64
	start(r, funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
		meta.RemoveStatusCondition(&req.Object.Status.Conditions, "Synced")
		req.Object.Status.Conditions = append(req.Object.Status.Conditions, metav1.Condition{
			Type: "Synced", Status: "True", Reason: "R", LastTransitionTime: metav1.Unix(clock.Add(1), 0),
		})
		return ctrlkit.RequeueAfter(time.Second), nil
	}}, config{Condition: "Ready"})
	r.widget("a")
	r.waitPasses("a", 4)
	r.wantWrites("a", 1)
}

func TestALongErrorIsCutAndNotLost(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error {
		return reconcile.TerminalError(errors.New("100% broken \xff" + strings.Repeat("é", 40_000)))
	})}, usual())
	for _, text := range []string{readiness(r.reaches(r.widget("a"), "Failed")).Message, r.warning("a", "Failed").Note} {
		if !strings.Contains(text, "100% broken") || !strings.HasSuffix(text, "é…") || !utf8.ValidString(text) {
			t.Errorf("%.60q … of %d bytes", text, len(text))
		}
	}
}

// statusPath is how the server names a field of a status that it refuses.
func statusPath(t *testing.T, field string) string {
	if testenv.Before(t, "1.30") {
		return field
	}
	return "status." + field
}

func TestARefusedStatusIsReportedWithoutItsValue(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		req.Object.Status.Phase = "hunter2"
		return nil
	})}, usual())
	message := readiness(r.reaches(r.widget("a"), "Failed")).Message
	r.wantContains(message, "save status", statusPath(t, "phase"))
	said := fmt.Sprint(message, r.warning("a", "Failed").Note, r.waitPasses("a", 2)[0].Status(), r.Logged(""))
	if strings.Contains(said, "hunter2") {
		t.Errorf("the value leaked: %s", said)
	}
}

func TestAStatusThatIsNoSubresourceSettlesOnItsOwnGeneration(t *testing.T) {
	type plain = testapi.PlainWidget
	r := newRig(t)
	reconciler := ctrlkit.Funcs[*plain]{OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[*plain]) (ctrlkit.Action, error) {
		req.Object.Status.ExternalID = "id-1"
		return ctrlkit.Done(), req.SaveStatus(ctx)
	}}
	cfg := ctrlkit.Config[*plain]{Finalizer: ours, Condition: "Ready"}
	first := start(r, reconciler, cfg)
	w := testenv.Create(r, &plain{ObjectMeta: r.Meta("a")})
	r.waitPasses("a", 1)
	if w = testenv.Get(r, w); w.Status.ObservedGeneration != w.Generation || w.Status.Conditions[0].ObservedGeneration != w.Generation {
		t.Errorf("generation %d has status %+v", w.Generation, w.Status)
	}
	r.stop(first)
	start(r, reconciler, cfg)
	r.settleWith(&plain{})
	r.wantCalls("a", "create", "create")
	r.wantWrites("a", 3)
}

func TestStatusFollowsACRDThatGainsOrLosesItsSubresource(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	testenv.InstallCRD(t, crd)
	gadget := ofKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: "v1", Kind: "Gadget"})
	start(r, ctrlkit.Funcs[*unstructured.Unstructured]{}, ctrlkit.Config[*unstructured.Unstructured]{Object: gadget.DeepCopy(), Condition: "Ready"})
	gadget.SetNamespace(r.Namespace)
	gadget.SetName("a")
	testenv.Create(r, gadget)
	version := &crd.Spec.Versions[0]
	for i, subresources := range []*apiextensionsv1.CustomResourceSubresources{nil, version.Subresources} {
		version.Subresources = subresources
		testenv.InstallCRD(t, crd)
		r.Eventually("the change is served", func() bool {
			return (r.Client().SubResource("status").Get(t.Context(), gadget, gadget.DeepCopy()) == nil) == (subresources != nil)
		})
		r.setValue(gadget, fmt.Sprint(i))
		kittest.WaitFor(t, r.Cluster, gadget, func(u *unstructured.Unstructured) bool {
			observed, _, _ := unstructured.NestedInt64(u.Object, "status", "observedGeneration")
			return observed == u.GetGeneration()
		})
	}
}

func lives[T client.Object](r *rig, cfg ctrlkit.Config[T], obj client.Object, writes int, edit func(T)) {
	cfg.Finalizer = ours
	start(r, ctrlkit.Funcs[T]{OnCreateOrUpdate: func(_ context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
		edit(req.Object)
		return ctrlkit.Done(), nil
	}}, cfg)
	r.waitPasses(testenv.Create(r, obj).GetName(), 1)
	r.remove(obj)
	r.Gone(obj)
	r.waitPasses(obj.GetName(), 2)
	r.wantCalls(obj.GetName(), "create", "delete")
	r.wantWrites(obj.GetName(), writes)
	r.wantNoFailure()
}

func TestEveryFormOfObjectHasTheSameLife(t *testing.T) {
	kind := testapi.GroupVersion.WithKind("Widget")
	t.Run("unstructured", func(t *testing.T) {
		r := newRig(t)
		lives(r, ctrlkit.Config[*unstructured.Unstructured]{Object: ofKind(kind), Condition: "Ready"}, &widget{ObjectMeta: r.Meta("a")}, 3,
			func(u *unstructured.Unstructured) { u.Object["status"] = map[string]any{"count": 3} })
	})
	t.Run("metadata only", func(t *testing.T) {
		r, example := newRig(t), &metav1.PartialObjectMetadata{}
		example.SetGroupVersionKind(kind)
		lives(r, ctrlkit.Config[*metav1.PartialObjectMetadata]{Object: example}, &widget{ObjectMeta: r.Meta("a")}, 2, func(*metav1.PartialObjectMetadata) {})
	})
	t.Run("cluster-scoped", func(t *testing.T) {
		r, obj := newRig(t), &testapi.ClusterWidget{}
		obj.Name, obj.Labels = r.Namespace, map[string]string{"test": r.Namespace}
		lives(r, ctrlkit.Config[*testapi.ClusterWidget]{Condition: "Ready", Selector: labels.SelectorFromSet(obj.Labels)}, obj, 3, func(*testapi.ClusterWidget) {})
	})
	t.Run("built-in with conditions of its own type", func(t *testing.T) {
		r := newRig(t)
		pod := &corev1.Pod{ObjectMeta: r.Meta("a"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
		lives(r, ctrlkit.Config[*corev1.Pod]{Condition: "example.com/Synced"}, pod, 3, func(*corev1.Pod) {})
	})
}

func TestKubectlAndKstatusTellTheTruth(t *testing.T) {
	r := newRig(t)
	plane := testenv.Plane(t)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	r.Must(os.WriteFile(kubeconfig, plane.Kubeconfig(), 0o600))
	kubectl := func(args ...string) (string, error) {
		args = append(args, "--kubeconfig", kubeconfig, "--cache-dir", filepath.Dir(kubeconfig), "-n", r.Namespace)
		out, err := exec.CommandContext(t.Context(), plane.Kubectl(), args...).CombinedOutput()
		return string(out), err
	}
	start(r, funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
		switch req.Object.Spec.Value {
		case "waiting":
			return ctrlkit.Pending("the disk is being made", 0), nil
		case "failing":
			return ctrlkit.Done(), errors.New("the disk is full")
		case "stalled":
			return ctrlkit.Done(), reconcile.TerminalError(errors.New("no such disk type"))
		}
		return ctrlkit.Done(), nil
	}}, usual())

	w := r.widget("a")
	for _, tc := range []struct {
		value, reason string
		want          kstatus.Status
		described     []string
	}{
		{"waiting", "Pending", kstatus.InProgressStatus, []string{"the disk is being made", "Reconciling"}},
		{"failing", "Failed", kstatus.InProgressStatus, []string{"the disk is full", "Warning"}},
		{"stalled", "Failed", kstatus.FailedStatus, []string{"no such disk type", "Stalled"}},
		{"fine", "Reconciled", kstatus.CurrentStatus, []string{"Reconciled"}},
	} {
		r.setValue(w, tc.value)
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r.reaches(w, tc.reason))
		r.Must(err)
		if result, err := kstatus.Compute(&unstructured.Unstructured{Object: content}); err != nil || result.Status != tc.want {
			t.Errorf("%s: kstatus says %+v, %v", tc.value, result, err)
		}
		if tc.reason == "Failed" {
			r.warning("a", "Failed")
		}
		if out, err := kubectl("wait", "--for=condition=Ready", "--timeout=0", "widgets.test.ctrlkit.dev/a"); (err == nil) != (tc.value == "fine") {
			t.Errorf("%s: kubectl wait: %s, %v", tc.value, out, err)
		}
		out, err := kubectl("describe", "widgets.test.ctrlkit.dev/a")
		r.Must(err)
		r.wantContains(out, tc.described...)
	}
}
