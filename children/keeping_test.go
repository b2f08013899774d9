package children_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests keep data through teardowns, releases and deletions that would take it along.

func keepClaims[T client.Object](_ T, obj client.Object) bool {
	return obj.GetObjectKind().GroupVersionKind().Kind == "PersistentVolumeClaim"
}

func retired(name string) step {
	return step{Name: name, Run: named(name), TearDownIf: func(*widget) bool { return true }}
}

func TestAStepThatIsTornDownLeavesItsDataToALaterOneOrElsePrunesIt(t *testing.T) {
	r := newRig(t)
	moves, goes, ns := testapi.Claim(r.Namespace, "moves"), testapi.Claim(r.Namespace, "goes"), namespace(r.Namespace+"-x")
	inside := testapi.Claim(ns.Name, "inside")
	stop := r.run(r.inOrder(named("old", moves, goes, ns), named("inner", inside)))
	p := r.ready(r.selected("p", ""))
	before := r.unprotect(moves.DeepCopy())
	r.unprotect(goes.DeepCopy())
	stop()
	r.run(r.graph(retired("old"), step{Name: "inner", Run: named("inner", inside)}, step{Name: "new", Run: named("new", moves), After: []string{"inner"}}))
	r.Gone(goes)
	r.touch(p)
	if r.survives(before); r.isDoomed(ns) {
		t.Error("the Namespace of a desired claim is deleted")
	}
}

func TestANamespaceStaysForARetainedClaimOfAKindThatItsParentDoesNotWatch(t *testing.T) {
	t.Run("another parent's", func(t *testing.T) {
		r := newRig(t)
		ns := namespace(r.Namespace + "-x")
		claim := testapi.Claim(ns.Name, "data")
		s := setOf(nil, func(w *widget) objects { return map[string]objects{"first": {ns}, "second": {claim}}[w.Name] })
		s.Retain = keepClaims[*widget]
		r.run(s)
		first := r.ready(r.selected("first", ""))
		r.selected("second", "")
		testenv.Get(r, claim.DeepCopy())
		r.delete(first)
		if r.Gone(first); r.isDoomed(ns) {
			t.Error("it is deleted")
		}
	})
	t.Run("one that may no longer be listed", func(t *testing.T) {
		r := newRig(t)
		ns := namespace(r.Namespace + "-x")
		first, second := named("main", ns, testapi.Claim(ns.Name, "data")), named("main", ns)
		first.Retain, second.Retain = keepClaims[*widget], keepClaims[*widget]
		stop := r.run(first)
		p := r.ready(r.selected("p", ""))
		stop()
		r.Inject(kittest.Fault{Times: -1, Refuse: http.StatusForbidden, Match: func(q kittest.Request) bool { return q.Resource == "persistentvolumeclaims" }})
		r.run(second)
		r.touch(p)
		r.delete(p)
		if r.Gone(p); r.isDoomed(ns) {
			t.Error("it is deleted")
		}
		expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenKept").Note, "Namespace "+ns.Name)
	})
}

func TestForegroundDeletionTakesNoDataWhoseMarksAreOutOfDate(t *testing.T) {
	t.Run("Retain has come to say true", func(t *testing.T) {
		r := newRig(t)
		claim := testapi.Claim(r.Namespace, "data")
		first, data := named("first", configMap("c")), named("data", claim)
		first.Kinds[0].Ready = func(obj client.Object) (bool, error) { return obj.(*corev1.ConfigMap).Data["broken"] == "", nil }
		data.Retain = func(w *widget, _ client.Object) bool { return w.Spec.Value == "keep" }
		r.run(r.inOrder(first, data))
		p := r.ready(r.selected("p", ""))
		before := r.unprotect(claim.DeepCopy())
		r.patch(r.configMap("c"), `{"data":{"broken":"yes"}}`)
		r.blocked(p)
		r.setValue(p, "keep")
		r.delete(r.blocked(p), foreground)
		r.Gone(p)
		r.survives(before)
	})
	t.Run("a later set has put a retained claim in a Namespace", func(t *testing.T) {
		type parent = *rbacv1.ClusterRole
		r := newRig(t)
		ns := namespace(r.Namespace + "-x")
		claim := testapi.Claim(ns.Name, "data")
		of := func(name string, obj client.Object) children.Set[parent] {
			return children.Set[parent]{Name: name, Kinds: []children.Kind{{Object: obj, Ready: alwaysReady}}, Retain: keepClaims[parent],
				Desired: func(context.Context, *ctrlkit.Request[parent], children.Observed) (objects, ctrlkit.Action, error) {
					return objects{obj}, ctrlkit.Done(), nil
				}}
		}
		graph, err := dag.New([]dag.Step[parent]{{Name: "space", Run: of("space", ns)}, {Name: "data", Run: of("data", claim), After: []string{"space"}}})
		r.Must(err)
		start[parent](r, graph, ctrlkit.Config[parent]{Scheme: testapi.Scheme(), Selector: r.selector(), Finalizer: finalizer})
		p := testenv.Create(r, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace, Labels: r.labels()}})
		testenv.Get(r, claim.DeepCopy())
		r.delete(p, foreground)
		if r.Gone(p); r.isDoomed(ns) {
			t.Error("it is deleted")
		}
	})
}

func TestABackupFromATeardownThatWasCalledOffIsTakenAgainThoughItsStepWasNotReached(t *testing.T) {
	for _, of := range []string{"the object", "a step"} {
		t.Run(of, func(t *testing.T) {
			r := newRig(t)
			var backups atomic.Int32
			data := step{Name: "data", Run: named("data", configMap("slow"))}
			if of == "a step" {
				data.TearDownIf = isOff
			}
			r.run(r.graph(data, step{Name: "backup", After: []string{"data"}, BeforeDelete: ctrlkit.Funcs[*widget]{
				OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) { backups.Add(1); return ctrlkit.Done(), nil },
			}}), func(cfg *config) {
				if data.TearDownIf == nil {
					cfg.TearDownIf = isOff
				}
			})
			p := r.ready(r.selected("p", ""))
			slow := r.configMap("slow")
			r.patch(slow, `{"metadata":{"finalizers":[%q]}}`, hold)
			for _, value := range []string{"off", "on"} {
				r.setValue(p, value)
				r.blocked(p, hold)
			}
			r.delete(p)
			r.blocked(p, hold)
			r.patch(slow, `{"metadata":{"finalizers":null}}`)
			if r.Gone(p); backups.Load() != 2 {
				t.Errorf("%d backups", backups.Load())
			}
		})
	}
}

func TestAClusterThatWasOnceGivenUpExcusesNoFailedBackup(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	backup := named("backup", there("backup"))
	backup.Cluster = placed("").Cluster
	r.run(r.graph(step{Name: "data", Run: placed("data")}, step{Name: "backup", BeforeDelete: backup, After: []string{"data"}}))
	p := r.ready(r.parentOn(far, "p", "default/data"))
	r.annotate(p, "ctrlkit.dev/give-up-cluster", far.server())
	failure := far.Inject(kittest.Fault{Match: writeTo("configmaps", "backup"), Refuse: http.StatusInternalServerError, Times: -1})
	r.delete(p)
	if r.blocked(p, "ConfigMap default/backup"); !far.has("data") {
		t.Error("the data has gone")
	}
	failure.Remove()
	r.Gone(p)
}
