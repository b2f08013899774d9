package children_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

var (
	orphan     = client.PropagationPolicy(metav1.DeletePropagationOrphan)
	foreground = client.PropagationPolicy(metav1.DeletePropagationForeground)
)

func TestNothingIsPrunedUnlessDesiredIsCompleteAndApplied(t *testing.T) {
	r := newRig(t)
	s := listed()
	desired := s.Desired
	s.Desired = func(ctx context.Context, req *request, have children.Observed) (objects, ctrlkit.Action, error) {
		list, action, err := desired(ctx, req, have)
		switch req.Object.Spec.Value {
		case "pending":
			action = ctrlkit.Pending("the rest is not known yet", 0)
		case "failing":
			err = errors.New("the source is down")
		}
		return list, action, err
	}
	r.start(s)
	p := r.ready(r.parent("p", "old"))
	old := r.configMap("old")
	for value, says := range map[string]string{"pending": "not known yet", "failing": "source is down", "Refused": "metadata.name"} {
		r.setValue(p, value)
		r.blocked(p, says)
		r.untouched(old)
	}
	if !r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("pending")}) || r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("failing")}) {
		t.Error("a pending list must be applied, and a failed one must not")
	}
	r.setValue(p, "new")
	r.Gone(old)
}

func TestAChildThatChangesHandsJustBeforeItsDeleteSurvives(t *testing.T) {
	for name, change := range map[string]func(*rig, *corev1.ConfigMap) error{
		"it loses the owner reference": func(r *rig, cm *corev1.ConfigMap) error {
			cm.OwnerReferences = nil
			return r.Client().Update(r.T.Context(), cm)
		},
		"it is replaced": func(r *rig, cm *corev1.ConfigMap) error {
			return errors.Join(r.Client().Delete(r.T.Context(), cm), r.Client().Create(r.T.Context(), &corev1.ConfigMap{ObjectMeta: r.Meta("a")}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.start(listed())
			p := r.ready(r.parent("p", "a"))
			a := r.configMap("a")
			r.Inject(kittest.Fault{Match: writeTo("configmaps", "a"), Before: func() {
				if err := change(r, a.DeepCopy()); err != nil {
					t.Error(err)
				}
			}})
			r.setValue(p, "")
			r.ready(p)
			if !r.exists(a) || slices.ContainsFunc(r.history(), func(p pass) bool { return p.err != nil }) {
				t.Error("the object was deleted, or the lost race was an error")
			}
		})
	}
}

func TestDeleteIsDoneOnlyWhenTheChildrenAreGone(t *testing.T) {
	r := newRig(t)
	r.start(listed())
	p := r.ready(r.parent("p", "a b"))
	a := r.configMap("a")
	r.patch(a, `{"metadata":{"finalizers":[%q]}}`, hold)
	r.Inject(kittest.Fault{Match: writeTo("configmaps", "b"), LoseReply: true})
	r.delete(p)
	r.blocked(p, "/a is being deleted", hold)
	requests := r.since(false)
	r.nudge(p)
	r.expect(only("delete", requests()))
	r.patch(a, `{"metadata":{"finalizers":null}}`)
	r.Gone(p)
}

func TestDeleteFindsChildrenThatTheCacheLacks(t *testing.T) {
	for _, lost := range []bool{false, true} {
		t.Run(map[bool]string{false: "the cache lags", true: "the reply was lost too"}[lost], func(t *testing.T) {
			r := newRig(t)
			other := testenv.Namespace(t, r.Cluster) // out of the garbage collector's reach
			r.start(listed(), alsoIn(other))
			p := r.ready(r.parent("p", ""))
			defer r.HoldWatches("configmaps")()
			created := r.Inject(kittest.Fault{Match: writeTo("configmaps", "far"), LoseReply: lost, After: func() {
				if err := r.Client().Delete(t.Context(), &widget{ObjectMeta: r.Meta("p")}); err != nil {
					t.Error(err)
				}
			}})
			r.setValue(p, other+"/far")
			created.Wait(t)
			r.Gone(p)
			if r.exists(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "far"}}) {
				t.Error("the child was leaked")
			}
		})
	}
}

func TestAPrunedChildThatTheCacheStillShowsIsCreatedAgain(t *testing.T) {
	r := newRig(t)
	stop := r.start(listed())
	p := r.ready(r.parent("p", "a"))
	stop()
	r.start(listed())
	r.nudge(p)
	defer r.HoldWatches("configmaps")()
	r.setValue(p, "")
	r.ready(p)
	r.nudge(p)
	r.setValue(p, "a")
	r.ready(p)
	if !r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("a")}) {
		t.Error("the parent is ready without its child")
	}
}

func TestOrphanDeletionKeepsTheChildren(t *testing.T) {
	stripped := func(r *rig, p *widget) {
		// The collector takes the references and then its own mark, so nothing on the parent tells.
		testenv.Await(r, p, func(w *widget) bool { return slices.Equal(w.Finalizers, []string{finalizer}) })
	}
	for name, deleteParent := range map[string]func(r *rig, p *widget, stop func()){
		"while running": func(r *rig, p *widget, _ func()) { r.delete(p, orphan) },
		"while down": func(r *rig, p *widget, stop func()) {
			stop()
			r.delete(p, orphan)
			stripped(r, p)
			r.start(adopting(listed()))
		},
		"the children's cache lags": func(r *rig, p *widget, _ func()) {
			r.T.Cleanup(r.HoldWatches("configmaps"))
			r.Inject(kittest.Fault{Match: writeTo("widgets", "p"), Refuse: http.StatusServiceUnavailable})
			r.delete(p, orphan)
		},
		"the parent's cache lags": func(r *rig, p *widget, _ func()) {
			defer r.HoldWatches("widgets")()
			r.delete(p, orphan)
			stripped(r, p)
			r.awaitPass("a pass on the stale parent", func(p pass) bool { return !p.deleting && p.action != ctrlkit.Done() })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stop := r.start(adopting(listed()))
			p := r.ready(r.parent("p", "a"))
			a := r.configMap("a")
			deleteParent(r, p, stop)
			r.Gone(p)
			r.survives(a)
			if refs := r.configMap("a").OwnerReferences; len(refs) > 0 {
				t.Errorf("the orphan has the owners %v", refs)
			}
		})
	}
}

func TestDeleteLeavesChildrenThatTheCollectorHasYetToOrphan(t *testing.T) {
	r := newRig(t)
	p := r.parent("p", "a")
	r.literal(listed().CreateOrUpdate, p)
	a := r.configMap("a")
	p.DeletionTimestamp, p.Finalizers = new(metav1.Now()), []string{metav1.FinalizerOrphanDependents}
	if action := r.literal(listed().Delete, p); action != ctrlkit.Done() {
		t.Errorf("got %v", action)
	}
	r.untouched(a)
}

func TestForegroundDeletionRecreatesNothing(t *testing.T) {
	r := newRig(t)
	r.start(listed())
	p := r.ready(r.parent("p", "a b"))
	a, b := r.configMap("a"), r.configMap("b")
	requests := r.since(false)
	release := r.HoldWatches("widgets")
	r.delete(p, foreground)
	// The collector deletes all children while the parent still has our finalizer.
	r.Gone(a)
	r.Gone(b)
	r.awaitPass("a pass on the stale parent", func(p pass) bool { return !p.deleting && p.action != ctrlkit.Done() })
	release()
	r.Gone(p)
	r.expect(only("apply", requests()))
}

func TestAPassForAPredecessorLeavesTheNamesakesChildren(t *testing.T) {
	r := newRig(t)
	other := testenv.Namespace(t, r.Cluster)
	value := "a " + other + "/far"
	r.start(listed(), alsoIn(other))
	old := r.ready(r.parent("p", value))

	// The old parent's Delete has read its children when the namesake makes its own.
	arrived, proceed := make(chan struct{}, 2), make(chan struct{})
	r.Inject(kittest.Fault{Match: func(req kittest.Request) bool { return req.Verb == "delete" }, Times: 2, Before: func() {
		arrived <- struct{}{}
		select {
		case <-proceed:
		case <-t.Context().Done():
		}
	}})
	r.delete(old)
	r.Eventually("both deletes", func() bool { return len(arrived) == 2 })
	theirs := objects{&corev1.ConfigMap{ObjectMeta: r.Meta("a")}, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: other, Name: "far"}}}
	r.delete(theirs[0])
	r.delete(theirs[1])
	r.patch(old.DeepCopy(), `{"metadata":{"finalizers":null}}`)
	r.literal(listed().CreateOrUpdate, r.parent("p", value))
	theirs = objects{testenv.Await(r, theirs[0], nil), testenv.Await(r, theirs[1], nil)}

	close(proceed)
	r.Must(r.awaitPass("the old parent's Delete", func(p pass) bool { return p.deleting }).err)
	r.literal(listed().Delete, old)
	r.untouched(theirs[0])
	r.untouched(theirs[1])
}

func TestPrunedChildrenAreForgotten(t *testing.T) {
	r := newRig(t)
	s := listed()
	s.Status = func(req *request, _ children.Observed) {
		req.Object.Status.Count = int32(children.Remembered(req, s.Name))
	}
	r.start(s)
	p := r.ready(r.parent("p", "a b c d"))
	r.setValue(p, "e")
	r.ready(p)
	r.Eventually("one record to be left", func() bool { return r.nudge(p).parent.Status.Count == 1 })
}
