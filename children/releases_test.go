package children_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about what a set remembers from one release of an operator to the next.

func (r *rig) inOrder(sets ...set) reconciler {
	var steps []step
	for i, s := range sets {
		if steps = append(steps, step{Name: s.Name, Run: s}); i > 0 {
			steps[i].After = []string{sets[i-1].Name}
		}
	}
	return r.graph(steps...)
}

func TestAParentGoesThroughFiveReleasesAndBack(t *testing.T) {
	for _, last := range []int{0, 1, 2, 3, 4, 8} {
		t.Run(fmt.Sprint("deleted after ", last, " upgrades"), func(t *testing.T) {
			r := newRig(t)
			claim, settings, access, extra := testapi.Claim(r.Namespace, "data"), configMap("settings"), binding(r.Namespace), binding(r.Namespace+"-extra")
			releases := []reconciler{
				r.inOrder(named("main", claim, settings, access, service("a")), named("extra", extra)),
				r.inOrder(named("main", claim, settings, service("a")), named("extra", extra)),         // a kind is dropped
				r.inOrder(named("app", claim, settings), named("extra", extra)),                        // a set is renamed
				r.inOrder(named("app", settings), named("storage", claim), named("extra", extra)),      // it is split, and the claim's old set runs first
				r.inOrder(named("app", settings, claim), named("storage", configMap("storage-notes"))), // a set is removed, and the claim's new set runs first
			}
			p := r.selected("p", "")
			var stored *corev1.PersistentVolumeClaim
			for i, release := range []int{0, 1, 2, 3, 4, 3, 2, 1, 0}[:last+1] {
				stop := r.run(releases[release])
				if r.touch(p); stored == nil {
					stored = r.unprotect(claim)
				}
				if r.survives(stored); r.exists(access) != (release == 0) {
					t.Fatalf("under release %d the binding exists: %t", release, r.exists(access))
				}
				if i < last {
					stop()
				}
			}
			r.delete(p)
			r.Gone(p)
			for _, left := range (objects{claim, access, extra, &corev1.ConfigMap{ObjectMeta: r.Meta("settings")}, &corev1.Service{ObjectMeta: r.Meta("a")}, &corev1.ConfigMap{ObjectMeta: r.Meta("storage-notes")}}) {
				if r.exists(left) {
					t.Errorf("%T %s is left", left, left.GetName())
				}
			}
		})
	}
}

func TestTheLastSetMayLeaveTheCode(t *testing.T) {
	for name, policy := range map[string]metav1.DeletionPropagation{"background": metav1.DeletePropagationBackground, "orphan": metav1.DeletePropagationOrphan} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			claim, access := testapi.Claim(r.Namespace, "data"), binding(r.Namespace)
			stop := r.run(named("main", claim, access))
			p := r.ready(r.selected("p", ""))
			stop()
			r.run(ctrlkit.Funcs[*widget]{})
			r.touch(p)
			r.delete(p, client.PropagationPolicy(policy))
			r.Gone(p)
			if claim = testenv.Get(r, claim); r.exists(access) != (name == "orphan") || len(claim.OwnerReferences) > 0 || claim.DeletionTimestamp != nil {
				t.Errorf("the binding exists: %t; the claim is %+v", r.exists(access), claim.ObjectMeta)
			}
			if name != "orphan" {
				expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenKept").Note, "PersistentVolumeClaim "+r.Namespace+"/data")
			}
		})
	}
}

func TestAKindThatTheRoleNoLongerCoversIsAWarning(t *testing.T) {
	for name, later := range map[string]set{"its set stays": named("main", configMap("a")), "its set has gone too": named("other", configMap("a"))} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stop := r.start(named("main", configMap("a"), service("a")))
			p := r.ready(r.parent("p", ""))
			stop()
			r.Server = testenv.User(t, r.Cluster, r.Namespace, append(parentRules, childRule, eventRule)...)
			r.start(later)
			r.touch(p)
			r.delete(p)
			r.Gone(p)
			expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenUnknown").Note, "cannot list services")
		})
	}
}

func TestAChildThatMovesToAnotherSetLosesTheFieldsOfTheFirst(t *testing.T) {
	r := newRig(t)
	stop := r.run(named("old", configMap("a", "kept", "1", "dropped", "1")))
	p := r.ready(r.selected("p", ""))
	before := r.configMap("a")
	stop()
	r.run(named("new", configMap("a", "kept", "1")))
	r.touch(p)
	if r.survives(before); len(r.configMap("a").Data) != 1 {
		t.Errorf("it has %v", r.configMap("a").Data)
	}
	testenv.Await(r, p, func(w *widget) bool { return !strings.Contains(fmt.Sprint(w.Annotations), `"old"`) })
}

func TestASetThatDesiresWhatAnEarlierOneHasTakenFromItFails(t *testing.T) {
	r := newRig(t)
	stop := r.run(r.inOrder(named("first", service("a")), named("second", configMap("a"))))
	p := r.ready(r.selected("p", ""))
	before := r.configMap("a")
	stop()
	r.run(r.inOrder(named("first", configMap("a")), named("second", configMap("a"))))
	r.blocked(p, `set "first"`, `set "second"`)
	r.survives(before)
}

func TestASetNameThatAnotherControllerHasFailsThePass(t *testing.T) {
	for name, begin := range map[string]func(*rig, reconciler, ...func(*config)) func(){"known at start": (*rig).run, "hidden": (*rig).start} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			begin(r, named("main", configMap("a")), func(cfg *config) { cfg.Condition = "First" })
			p := r.selected("p", "")
			theirs := r.configMap("a")
			second := func(cfg *config) {
				cfg.Name, cfg.Finalizer, cfg.TearDownIf = "second", "test.ctrlkit.dev/second", func(w *widget) bool { return w.Spec.Size > 0 }
			}
			begin(r, named("main", configMap("b")), second)
			r.blocked(p, `another controller has a set named "main"`)
			r.patch(p, `{"spec":{"size":1}}`)
			testenv.Await(r, p, func(w *widget) bool { return len(w.Finalizers) == 1 })
			r.untouched(theirs)
		})
	}
}

// restore creates copies with new UIDs and no owners, as a backup tool does, in place of a parent and its children.
func (r *rig) restore(p *widget, edit func(*widget), saved ...client.Object) *widget {
	p = testenv.Get(r, p)
	r.patch(p.DeepCopy(), `{"metadata":{"finalizers":null}}`)
	edit(p)
	for _, obj := range append(saved, p) {
		r.Must(client.IgnoreNotFound(r.Client().Delete(r.T.Context(), obj)))
		r.Gone(obj)
		obj.SetUID("")
		obj.SetResourceVersion("")
		obj.SetOwnerReferences(nil)
		testenv.Create(r, obj)
	}
	return p
}

func TestARestoredParentTakesItsChildrenBackAndANamesakeDoesNot(t *testing.T) {
	for name, edit := range map[string]func(*widget){"restored": func(*widget) {}, "a namesake": func(w *widget) { w.Annotations = nil }} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			access := binding(r.Namespace)
			stop := r.run(r.inOrder(passwords(func() {}), named("access", access)))
			p := r.ready(r.selected("p", ""))
			stop()
			secret := live(r, &corev1.Secret{ObjectMeta: r.Meta("password")})
			p = r.restore(p, edit, secret, testenv.Get(r, access))

			r.run(r.inOrder(passwords(func() { t.Log("a password was generated") })))
			if name == "a namesake" {
				r.blocked(p, "already exists", "Adopt")
				r.untouched(secret)
				return
			}
			r.ready(p)
			if now := testenv.Get(r, secret); now.UID != secret.UID || string(now.Data["password"]) != string(secret.Data["password"]) || !metav1.IsControlledBy(now, p) {
				t.Errorf("the Secret has become %+v", now)
			}
			r.delete(p)
			if r.Gone(p); r.exists(secret) || r.exists(access) {
				t.Error("a child is left")
			}
		})
	}
}

func TestAForgedLedgerDeletesNoOtherParentsChildren(t *testing.T) {
	r := newRig(t)
	stop := r.run(listed())
	victim, forger := r.ready(r.selected("victim", "a")), r.ready(r.selected("forger", ""))
	theirs := r.configMap("a")
	stop()
	for key, text := range forger.Annotations {
		r.patch(forger, `{"metadata":{"annotations":{%q:%q}}}`, key, strings.Replace(strings.Replace(text, string(forger.UID), string(victim.UID), 1),
			`"sets":{`, `"sets":{"gone":{"kinds":["v1/ConfigMap","../x/Y","example.com/v1/Absent"]},`, 1))
	}
	r.run(listed())
	r.touch(forger)
	r.delete(forger)
	r.Gone(forger)
	r.untouched(theirs)
}

func TestAWorkloadOfAFormerSetDoesNotKeepItsClaimForEver(t *testing.T) {
	r := newRig(t)
	claim, worker := testapi.Claim(r.Namespace, "data"), deployment("worker", "app:1")
	worker.Spec.Template.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}}}
	stop := r.run(r.inOrder(named("data", claim), named("worker", worker)))
	p := r.ready(r.selected("p", ""))
	stop()
	r.run(r.inOrder(named("data", claim)))
	r.delete(p)
	// The claim keeps its protection here, as it would while a Pod mounts it.
	r.Gone(&appsv1.Deployment{ObjectMeta: r.Meta("worker")})
}

func TestAParentThatGoesWithNoLedgerStillTakesItsChildren(t *testing.T) {
	for name, fault := range map[string]kittest.Fault{
		"its children's list fails once": {Times: 1, Match: func(q kittest.Request) bool { return q.Resource == "clusterrolebindings" }},
		"another list always fails":      {Times: -1, Match: func(q kittest.Request) bool { return q.Resource == "ingresses" }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			s := named("main", binding(r.Namespace))
			s.Kinds, fault.Refuse = nil, http.StatusInternalServerError
			stop := r.run(s)
			p := r.ready(r.selected("p", ""))
			stop()
			r.patch(p, `{"metadata":{"annotations":null}}`)
			r.delete(p)
			r.Inject(fault)
			r.run(s)
			if r.Gone(p); r.exists(binding(r.Namespace)) {
				t.Error("the ClusterRoleBinding has outlived its parent")
			}
			if fault.Times < 0 {
				expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenUnknown").Note, "ctrlkit.dev/parent-uid="+string(p.UID))
			}
		})
	}
}

func TestATeardownWithNoLedgerLeavesAnotherControllersChildren(t *testing.T) {
	r := newRig(t)
	addOn := func(cfg *config) {
		cfg.Name, cfg.Finalizer, cfg.TearDownIf = "second", "test.ctrlkit.dev/second", func(w *widget) bool { return w.Spec.Size > 0 }
	}
	stopFirst, stopAddOn := r.run(named("main", configMap("a")), func(cfg *config) { cfg.Condition = "First" }), r.run(named("addon", configMap("b")), addOn)
	p := r.ready(r.selected("p", ""))
	theirs := r.configMap("a")
	stopFirst()
	stopAddOn()
	r.patch(p, `{"metadata":{"annotations":null},"spec":{"size":1}}`)
	r.run(named("addon", configMap("b")), addOn)
	testenv.Await(r, p, func(w *widget) bool { return len(w.Finalizers) == 1 })
	r.survives(theirs)
}

// goesWithNoLedger has a parent lose its ledger, and be deleted, while its controller is down.
func goesWithNoLedger[T client.Object](r *rig, p T, child client.Object, cfg ctrlkit.Config[T]) {
	r.T.Helper()
	cfg.Scheme, cfg.Selector, cfg.Finalizer = testapi.Scheme(), r.selector(), finalizer
	s := children.Set[T]{Name: "main", Desired: func(context.Context, *ctrlkit.Request[T], children.Observed) (objects, ctrlkit.Action, error) {
		return objects{child}, ctrlkit.Done(), nil
	}}
	stop := start(r, s, cfg)
	p.SetLabels(r.labels())
	testenv.Create(r, p)
	testenv.Get(r, child)
	stop()
	r.patch(p, `{"metadata":{"annotations":null}}`)
	r.delete(p)
	requests := r.since(false)
	start(r, s, cfg)
	if r.Gone(p); len(only("delete", requests())) == 0 || r.exists(child) {
		r.T.Errorf("the controller has not deleted the child: %q", requests())
	}
}

func TestTheSearchForChildrenFindsAKindThatItsGroupsPreferredVersionLacks(t *testing.T) {
	r := newRig(t)
	group := r.Namespace + ".example.com"
	young := testapi.CRD(group, "Gizmo")
	young.Spec.Versions[0].Name = "v1alpha1"
	testenv.InstallCRD(t, plainCRD(group))
	testenv.InstallCRD(t, young)
	gizmo := custom(young, "v1alpha1", "a", nil)
	gizmo.SetNamespace(testenv.Namespace(t, r.Cluster))
	goesWithNoLedger(r, &widget{ObjectMeta: r.Meta("p")}, gizmo, config{})
}

func TestTheSearchForChildrenOfAClusterScopedParentLooksInItsNamespaces(t *testing.T) {
	r := newRig(t)
	r.Server = testenv.User(t, r.Cluster, r.Namespace, childRule)
	testenv.Grant(t, r.Cluster, r.Server, "", rbacv1.PolicyRule{APIGroups: []string{testapi.GroupVersion.Group}, Resources: []string{"*"}, Verbs: []string{"*"}})
	goesWithNoLedger(r, &testapi.ClusterWidget{ObjectMeta: metav1.ObjectMeta{Name: r.Namespace}}, &corev1.ConfigMap{ObjectMeta: r.Meta("a")},
		ctrlkit.Config[*testapi.ClusterWidget]{Namespaces: []string{r.Namespace}})
}

func TestAGeneratedPasswordMovesToALaterSet(t *testing.T) {
	r := newRig(t)
	stop := r.run(r.inOrder(passwordIn("first"), named("second", service("a"))))
	p := r.ready(r.selected("p", ""))
	before := live(r, &corev1.Secret{ObjectMeta: r.Meta("password")})
	stop()
	stop = r.run(r.inOrder(named("first", configMap("a")), passwordIn("second")))
	r.touch(p)
	if r.survives(before); !bytes.Equal(live(r, before).Data["password"], before.Data["password"]) {
		t.Error("the password has changed")
	}

	stop()
	r.run(r.inOrder(named("first", configMap("a")), named("second", service("a"))))
	r.Gone(before)
}

func TestALoneSetDropsAPasswordThoughItsPodsAreNotReady(t *testing.T) {
	r := newRig(t)
	r.run(setOf(kinds(&corev1.Secret{}, &appsv1.Deployment{}), func(w *widget) objects {
		if w.Spec.Value == "reset" {
			return objects{deployment("app", "v1")}
		}
		return objects{deployment("app", "v1"), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "password"}}}
	}))
	p := r.blocked(r.selected("p", ""), "Deployment")
	password := live(r, &corev1.Secret{ObjectMeta: r.Meta("password")})
	r.setValue(p, "reset")
	r.Gone(password)
}
