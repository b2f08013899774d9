package children_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about sets around a step that has cleanup of its own.

// cleanup is a step whose Delete is one call of do.
func cleanup(name string, do func() ctrlkit.Action, after ...string) step {
	return step{Name: name, After: after, Run: ctrlkit.Funcs[*widget]{OnDelete: func(context.Context, *request) (ctrlkit.Action, error) { return do(), nil }}}
}

func until(done *atomic.Bool) func() ctrlkit.Action {
	return func() ctrlkit.Action {
		if done.Load() {
			return ctrlkit.Done()
		}
		return ctrlkit.Pending("cleaning up", 50*time.Millisecond)
	}
}

// collected waits until the collector has taken its own mark off the parent.
func (r *rig) collected(p *widget) {
	r.T.Helper()
	testenv.Await(r, p, func(w *widget) bool {
		return w.DeletionTimestamp != nil && slices.Equal(w.Finalizers, []string{finalizer})
	})
}

func TestForegroundDeletionTakesNothingThatALaterStepNeeds(t *testing.T) {
	for _, how := range []string{"while running", "with a restart", "while down"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			var done atomic.Bool
			graph := r.graph(step{Name: "data", Run: named("data", configMap("a"))}, cleanup("backup", until(&done), "data"))
			stop := r.run(graph)
			p := r.ready(r.selected("p", ""))
			data := r.configMap("a")
			if how == "while down" {
				stop()
			}
			r.delete(p, foreground)
			if r.collected(p); how == "with a restart" {
				r.blocked(p, "cleaning up")
				stop()
			}
			if how != "while running" {
				r.run(graph)
			}
			r.blocked(p, "cleaning up")
			r.survives(data)
			done.Store(true)
			if r.Gone(p); r.exists(data) != (how == "while down") {
				t.Errorf("the data exists: %t", r.exists(data))
			} else if how == "while down" { // nothing tells it from orphan deletion
				expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenKept").Note, "/a")
			}
		})
	}
}

func TestHowAParentWasDeletedIsKnownThoughARequestOvertakesItsWatch(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan, metav1.DeletePropagationBackground} {
		t.Run(string(policy), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &rig{Rig: testenv.NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()}))}
				// The collector leaves no sign on the binding, and the same on the claim under either policy.
				access, claim := binding(r.Namespace), testapi.Claim(r.Namespace, "data")
				s := named("db", access, claim)
				if policy == metav1.DeletePropagationOrphan {
					s = named("db", access)
				}
				s.Status = func(req *request, have children.Observed) {
					for _, obj := range have {
						req.Object.Status.Note += obj.GetLabels()["n"]
					}
				}
				r.run(s)
				p := r.ready(r.selected("p", ""))
				release := r.HoldWatches("widgets")
				r.delete(p, client.PropagationPolicy(policy))
				r.collected(p)
				for n := range 2 { // the first pass learns of the deletion as it saves the status
					r.patch(access, `{"metadata":{"labels":{"n":"%d"}}}`, n)
					synctest.Wait()
				}
				release()
				synctest.Wait() // no retry is due yet, so the event must bring the pass
				same(t, r.isDoomed(access), policy != metav1.DeletePropagationOrphan)
				r.Gone(p)
				same(t, r.exists(access), policy == metav1.DeletePropagationOrphan)
				same(t, r.exists(claim), false)
			})
		})
	}
}

func TestTheSecondOwnerComesAndGoesInPlaceAndNeedsGetOnTheNamespace(t *testing.T) {
	r := newRig(t)
	r.Server = testenv.User(t, r.Cluster, r.Namespace, append(parentRules, childRule)...)
	s := listed()
	s.Kinds[0].Update = children.Recreate
	stop := r.start(s)
	p := r.ready(r.parent("p", "a"))
	before := r.configMap("a")
	owners := func(want int) {
		t.Helper()
		r.touch(p)
		if r.survives(before); len(r.configMap("a").OwnerReferences) != want {
			t.Errorf("it has the owners %v", r.configMap("a").OwnerReferences)
		}
	}
	stop()
	stop = r.start(r.graph(step{Name: "data", Run: s}, cleanup("backup", ctrlkit.Done, "data")))
	r.blocked(p, `grant "get" on namespaces`)
	testenv.Grant(t, r.Cluster, r.Server, r.Namespace, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"namespaces"}, Verbs: []string{"get"}})
	owners(2)
	requests := r.since(false)
	owners(2)
	r.expectExactly(requests())
	stop()
	r.start(s)
	owners(1)
}

func TestOrphanDeletionKeepsChildrenWhereverTheyAre(t *testing.T) {
	for _, how := range []string{"while running", "while down", "while down, with the evidence in another set"} {
		t.Run(how, func(t *testing.T) {
			r := newRig(t)
			far, access := configMap("far"), binding(r.Namespace)
			far.Namespace = testenv.Namespace(t, r.Cluster)
			release := map[string]reconciler{
				"while running": named("main", far, access),
				"while down":    named("main", far, access, configMap("near")),
			}[how]
			if release == nil {
				release = r.inOrder(named("near", configMap("near")), named("far", far, access))
			}
			stop := r.run(release)
			p := r.ready(r.selected("p", ""))
			if how != "while running" {
				stop()
			}
			if r.delete(p, orphan); how != "while running" {
				r.collected(p)
				r.run(release)
			}
			if r.Gone(p); r.isDoomed(far) || r.isDoomed(access) {
				t.Error("a child has gone")
			}
		})
	}
}

func TestOrphanDeletionKeepsDataThatWasRetainedUntilThen(t *testing.T) {
	r := newRig(t)
	claim := testapi.Claim(r.Namespace, "data")
	data := named("data", claim)
	data.Retain = func(p *widget, _ client.Object) bool { return p.Spec.Value == "" }
	release := r.inOrder(data, named("app", configMap("app")))
	stop := r.run(release)
	p := r.ready(r.selected("p", ""))
	stop()
	r.setValue(p, "delete the data")
	r.delete(p, orphan)
	r.collected(p)
	r.run(release)
	if r.Gone(p); r.isDoomed(claim) {
		t.Error("the claim has gone")
	}
}

func TestPodsHaveGoneBeforeAnEarlierStepIsCleanedUp(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{Rig: testenv.NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs(), Workloads: true}))}
		r.run(r.graph(cleanup("disk", func() ctrlkit.Action {
			var pods corev1.PodList
			if r.Check(r.Client().List(t.Context(), &pods)); len(pods.Items) > 0 {
				t.Errorf("the disk is deleted under %d Pods", len(pods.Items))
			}
			return ctrlkit.Done()
		}), one("server", withImage("image"), "disk")))
		p := r.ready(r.selected("p", ""))
		r.delete(p)
		r.Gone(p)
	})
}

func TestOnlyAWorkloadThatAControllerRunsIsDeletedInTheForeground(t *testing.T) {
	for manager, waits := range map[string]bool{"kube-controller-manager": true, "a-test": false} {
		t.Run(manager, func(t *testing.T) {
			r := newRig(t)
			r.run(r.graph(cleanup("disk", ctrlkit.Done), step{Name: "server", After: []string{"disk"}, Run: named("server", withImage("image"))}))
			p := r.ready(r.selected("p", ""))
			server := r.deployment()
			r.Must(r.Client().Status().Patch(t.Context(), server, client.RawPatch(types.MergePatchType, []byte(`{"status":{"replicas":1}}`)), client.FieldOwner(manager)))
			running := &corev1.ConfigMap{ObjectMeta: r.Meta("in-place-of-a-pod", hold)}
			r.Must(controllerutil.SetControllerReference(server, running, r.Client().Scheme()))
			testenv.Create(r, running)
			r.touch(p)
			if r.delete(p); waits {
				r.blocked(p, "Deployment", "foregroundDeletion")
				r.patch(running, `{"metadata":{"finalizers":null}}`)
			}
			r.Gone(p)
		})
	}
}

// backingUp is a graph whose last backup is a ConfigMap, which is done once somebody has given it the key "done".
func (r *rig) backingUp() reconciler {
	backup := named("backup", configMap("backup"))
	backup.Kinds[0].Ready = func(obj client.Object) (bool, error) { return obj.(*corev1.ConfigMap).Data["done"] != "", nil }
	return r.graph(
		step{Name: "data", Run: named("data", configMap("data"))},
		step{Name: "backup", BeforeDelete: backup, After: []string{"data"}},
		step{Name: "app", Run: named("app", configMap("app")), After: []string{"backup"}},
	)
}

func TestALastBackupRunsOnceBetweenTheStepsAroundIt(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{"Background", "Foreground", "Orphan"} {
		t.Run(string(policy), func(t *testing.T) {
			r := newRig(t)
			stop := r.run(r.backingUp())
			p := r.ready(r.selected("p", ""))
			data, app, backup := r.configMap("data"), r.configMap("app"), &corev1.ConfigMap{ObjectMeta: r.Meta("backup")}
			if r.exists(backup) {
				t.Fatal("it runs while the parent lives")
			}
			requests := r.since(false)
			r.patch(data, `{"metadata":{"finalizers":[%q]}}`, hold)
			r.delete(p, client.PropagationPolicy(policy))
			r.blocked(p, "backup is not ready", "ctrlkit.dev/skip-before-delete")
			if r.collected(p); r.isDoomed(data) || r.exists(app) != (policy == "Orphan") {
				t.Fatal("the data has gone, or the application has not")
			}
			if r.patch(backup, `{"data":{"done":"yes"}}`); policy != "Orphan" {
				r.blocked(p, hold)
				stop()
				r.patch(data, `{"metadata":{"finalizers":null}}`)
				r.run(r.backingUp())
			}
			if r.Gone(p); r.exists(backup) || r.exists(data) != (policy == "Orphan") {
				t.Error("the wrong objects are left")
			}
			r.expect(only("apply", requests()), "apply configmaps backup")
		})
	}
}

func TestABackupIsSkippedOnlyOnRequestOrInATerminatingNamespace(t *testing.T) {
	t.Run("on request", func(t *testing.T) {
		r := newRig(t)
		r.run(r.backingUp())
		p := r.ready(r.selected("p", ""))
		r.Inject(kittest.Fault{Match: writeTo("configmaps", "backup"), Times: -1, Refuse: http.StatusForbidden})
		r.delete(p)
		r.blocked(p, "403", "ctrlkit.dev/skip-before-delete=true")
		r.survives(r.configMap("data"))
		r.patch(p, `{"metadata":{"annotations":{"ctrlkit.dev/skip-before-delete":"true"}}}`)
		r.Gone(p)
		r.AwaitEvent(r.Namespace, "p", "BeforeDeleteSkipped")
	})
	t.Run("the namespace is deleted", func(t *testing.T) {
		r := newRig(t)
		r.run(r.backingUp())
		r.ready(r.selected("p", ""))
		r.delete(namespace(r.Namespace))
		r.Gone(namespace(r.Namespace))
	})
}

func TestABackupFromATeardownThatWasCalledOffDoesNotCountForTheNext(t *testing.T) {
	for _, finished := range []bool{false, true} {
		t.Run(fmt.Sprint("finished=", finished), func(t *testing.T) {
			r := newRig(t)
			r.run(r.backingUp(), func(cfg *config) { cfg.TearDownIf = isOff })
			p := r.ready(r.selected("p", ""))
			r.patch(r.configMap("data"), `{"metadata":{"finalizers":[%q]}}`, hold)
			r.setValue(p, "off")
			first := r.configMap("backup")
			if finished {
				r.patch(first, `{"data":{"done":"yes"}}`)
				r.blocked(p, hold)
			}
			r.setValue(p, "on")
			r.Eventually("the pass that sees it", func() bool { return !strings.Contains(fmt.Sprint(testenv.Get(r, p).Annotations), "teardown") })
			r.patch(r.configMap("data"), `{"metadata":{"finalizers":null}}`)
			r.ready(p)
			r.delete(p)
			if r.blocked(p, "backup is not ready"); r.configMap("backup").UID == first.UID {
				t.Error("the old backup is taken for the new one")
			}
		})
	}
}
