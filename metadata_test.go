package ctrlkit_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// aloneAndInAStep runs a test with its function as the whole reconciler, and as a nested step.
func aloneAndInAStep(t *testing.T, test func(r *rig, wrap func(funcs) reconciler)) {
	t.Parallel()
	t.Run("alone", func(t *testing.T) { test(newRig(t), func(f funcs) reconciler { return f }) })
	t.Run("in a step", func(t *testing.T) {
		test(newRig(t), func(f funcs) reconciler {
			return graphOf(t, step{Name: "outer", Run: graphOf(t, step{Name: "inner", Run: f})})
		})
	})
}

func TestMetadataThatAFunctionLeavesUnsavedFailsThePass(t *testing.T) {
	changes := map[string]func(*metav1.ObjectMeta){
		`label "added"`:       func(m *metav1.ObjectMeta) { metav1.SetMetaDataLabel(m, "added", "hunter2") },
		`label "given"`:       func(m *metav1.ObjectMeta) { m.Labels = nil },
		`annotation "id"`:     func(m *metav1.ObjectMeta) { metav1.SetMetaDataAnnotation(m, "id", "hunter2") },
		`finalizer "a.com/b"`: func(m *metav1.ObjectMeta) { m.Finalizers = append(m.Finalizers, "a.com/b") },
		`reference to Pod`:    func(m *metav1.ObjectMeta) { m.OwnerReferences = []metav1.OwnerReference{{Kind: "Pod", Name: "p"}} },
	}
	aloneAndInAStep(t, func(r *rig, wrap func(funcs) reconciler) {
		start(r, wrap(funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			changes[req.Object.Spec.Value](&req.Object.ObjectMeta)
			req.Object.Status.ExternalID = "kept"
			return req.SaveStatus(ctx)
		})}), usual())
		for says := range changes {
			w := testenv.Create(r, &widget{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, GenerateName: "w-", Labels: map[string]string{"given": "1"}}, Spec: specOf(says)})
			w = r.waitFor(w, func(w *widget) bool { return readiness(w).Reason != "" })
			r.wantContains(readiness(w).Message, says, "req.Client.Patch")
			if conditionOf(w, "Stalled").Status != "True" || w.Status.ExternalID != "kept" || strings.Contains(readiness(w).Message, "hunter2") {
				r.T.Errorf("got %+v", w.Status)
			}
		}
	})
}

func TestMetadataThatIsWrittenOrOnlyReadFailsNothing(t *testing.T) {
	aloneAndInAStep(t, func(r *rig, wrap func(funcs) reconciler) {
		start(r, wrap(funcs{
			OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				w := req.Object
				if w.Labels["a"] == "b" {
					return nil
				}
				patch := client.MergeFrom(w.DeepCopy())
				if w.Name == "read" {
					r.patch(w, `{"metadata":{"labels":{"a":"b"}}}`)
					return req.Reader.Get(ctx, client.ObjectKeyFromObject(w), w)
				}
				w.Labels = map[string]string{"a": "b"}
				switch w.Name {
				case "patched":
					return req.Client.Patch(ctx, w, patch)
				case "through-a-copy":
					return req.Client.Patch(ctx, w.DeepCopy(), patch)
				case "by-another-client":
					return r.Client().Patch(ctx, w, patch)
				case "told-of-a-conflict":
					w.ResourceVersion = "1"
					_ = req.Client.Update(ctx, w)
				case "spec":
					w.Labels, w.Spec.Size = nil, 3
				}
				return nil
			}),
			OnDelete: does(func(_ context.Context, req *request) error {
				req.Object.Annotations = map[string]string{"too": "late"}
				return nil
			}),
		}), usual())
		for _, name := range []string{"read", "patched", "through-a-copy", "by-another-client", "told-of-a-conflict", "spec"} {
			w := r.ready(r.widget(name))
			r.remove(w)
			r.Gone(w)
		}
		r.wantNoFailure()
	})
}

func TestProgressThatADeleteNotesInMetadataFailsThePass(t *testing.T) {
	aloneAndInAStep(t, func(r *rig, wrap func(funcs) reconciler) {
		start(r, wrap(funcs{OnDelete: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			req.Object.Annotations = map[string]string{"backup": "begun"}
			return ctrlkit.Pending("backing up", 0), nil
		}}), usual())
		w := r.ready(r.widget("a"))
		r.remove(w)
		r.wantContains(readiness(r.reaches(w, "DeleteFailed")).Message, `annotation "backup"`)
	})
}

func TestMetadataThatTheReplyToAStatusUpdateOverwritesFailsThePass(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		req.Object.Annotations, req.Object.Status.Value = map[string]string{"id": "abc"}, "made"
		return req.Client.Status().Update(ctx, req.Object)
	})}, usual())
	r.wantContains(readiness(r.reaches(r.widget("a"), "Failed")).Message, `the annotation "id"`)
}

func TestAFinalizerThatADeleteRemovesOnlyInMemoryFailsThePass(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnDelete: does(func(_ context.Context, req *request) error {
		req.Object.Finalizers = []string{ours}
		return nil
	})}, usual())
	w := r.ready(r.widget("a", foreign))
	r.remove(w)
	r.wantContains(readiness(r.reaches(w, "DeleteFailed")).Message, foreign)
}

func TestAStatusUpdateAfterAWriteOfMetadataKeepsWhatAPeerHasStored(t *testing.T) {
	r := newRig(t)
	var once sync.Once
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		once.Do(func() { r.patchStatusAs("peer", "a", `{"externalID":"theirs"}`) })
		before := req.Object.DeepCopy()
		req.Object.Labels = map[string]string{"tier": "gold"}
		err := req.Client.Patch(ctx, req.Object, client.MergeFrom(before))
		req.Object.Status.Value = "ours"
		return errors.Join(err, req.Client.Status().Update(ctx, req.Object))
	})}, usual())
	if w := r.ready(r.widget("a")); w.Status.ExternalID != "theirs" || w.Status.Value != "ours" {
		t.Errorf("got %+v", w.Status)
	}
}

func TestAStepsStatusUpdateKeepsWhatAnotherStepHasSaved(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, r.graph(
			step{Name: "saves", Run: funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				req.Object.Status.ExternalID = "id"
				return req.SaveStatus(ctx)
			})}},
			step{Name: "slow", Run: funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { time.Sleep(time.Second); return nil })}},
			step{Name: "updates", After: []string{"slow"}, Run: funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				req.Object.Status.Value = "updated"
				r.Check(req.Client.Status().Update(ctx, req.Object))
				if stored := testenv.Get(r, req.Object).Status; stored.ExternalID != "id" || stored.Value != "updated" {
					r.T.Errorf("after the update: %+v", stored)
				}
				return nil
			})}},
		), usual())
		r.ready(r.widget("a"))
		time.Sleep(time.Minute) // on this clock, until the pass that the update causes has ended too
	})
}
