package children_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests move what cannot be made again from one set to another, and see it go where no set takes it.

func isOff(w *widget) bool { return w.Spec.Value == "off" }

func same[V comparable](t *testing.T, got, want V) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func passwordIn(name string) set {
	s := passwords(func() {})
	s.Name = name
	return s
}

// hide puts a reconciler where the controller cannot see it at start.
func hide(inner reconciler) reconciler {
	return ctrlkit.Funcs[*widget]{OnCreateOrUpdate: inner.CreateOrUpdate, OnDelete: inner.Delete}
}

// behind hides a reconciler, and calls it only once the parent's size is set.
func behind(inner reconciler) reconciler {
	return ctrlkit.Funcs[*widget]{OnDelete: inner.Delete, OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if req.Object.Spec.Size == 0 {
			return ctrlkit.Pending("the gate is shut", time.Hour), nil
		}
		return inner.CreateOrUpdate(ctx, req)
	}}
}

func (r *rig) openGate(p *widget) {
	r.T.Helper()
	r.patch(p, `{"spec":{"size":1}}`)
}

func TestAGeneratedPasswordWaitsForASetThatRunsMuchLater(t *testing.T) {
	emptied, heir := named("old", configMap("a")), step{Name: "heir", Run: behind(passwordIn("heir"))}
	for name, release := range map[string]func(*rig) reconciler{
		"its set stays": func(r *rig) reconciler { return r.graph(step{Name: "old", Run: emptied}, heir) },
		"both are hidden": func(r *rig) reconciler {
			return hide(r.graph(step{Name: "old", Run: emptied}, heir))
		},
		"its set is torn down":          func(r *rig) reconciler { return r.graph(retired("old"), heir) },
		"the heir is in a nested graph": func(r *rig) reconciler { return r.graph(retired("old"), step{Name: "inner", Run: r.graph(heir)}) },
		"the heir comes after a graph in a function": func(r *rig) reconciler {
			g := r.graph(retired("old"))
			return r.graph(step{Name: "all", Run: ctrlkit.Funcs[*widget]{OnDelete: heir.Run.Delete, OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				if action, err := g.CreateOrUpdate(ctx, req); err != nil || action != ctrlkit.Done() {
					return action, err
				}
				return heir.Run.CreateOrUpdate(ctx, req)
			}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			stop := r.run(passwordIn("old"))
			p := r.ready(r.selected("p", ""))
			before := live(r, &corev1.Secret{ObjectMeta: r.Meta("password")})
			stop()
			r.run(release(r))
			r.blocked(p, "the gate is shut")
			r.survives(before)
			r.openGate(p)
			r.ready(p)
			r.survives(before)
			same(t, string(live(r, before.DeepCopy()).Data["password"]), string(before.Data["password"]))
		})
	}
}

func TestASecretHasGoneBeforeAnEarlierStepIsTornDown(t *testing.T) {
	r := newRig(t)
	secret := &corev1.Secret{ObjectMeta: r.Meta("password")}
	account := ctrlkit.Funcs[*widget]{OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if req.Reader.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{}) == nil {
			t.Error("the Secret is still there")
		}
		return ctrlkit.Done(), nil
	}}
	r.run(hide(r.graph(step{Name: "account", Run: account, TearDownIf: isOff}, step{Name: "login", Run: passwordIn("login"), After: []string{"account"}})))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.ready(p)
}

func TestADeleteIsNotDoneWhileItKeepsASecretForAnHeir(t *testing.T) {
	r, login := newRig(t), passwordIn("login")
	var isDeleted atomic.Bool
	once := ctrlkit.Funcs[*widget]{OnCreateOrUpdate: login.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (action ctrlkit.Action, err error) {
		if !isDeleted.Load() {
			action, err = login.Delete(ctx, req)
			isDeleted.Store(err == nil && action == ctrlkit.Done())
		}
		return action, err
	}}
	r.run(r.graph(step{Name: "login", Run: once, TearDownIf: isOff}, step{Name: "gate", Run: behind(ctrlkit.Funcs[*widget]{})}))
	p := r.blocked(r.selected("p", ""), "the gate is shut")
	r.setValue(p, "off")
	r.blocked(p, "Secret "+r.Namespace+"/password")
	r.openGate(p)
	r.ready(p)
	same(t, r.exists(&corev1.Secret{ObjectMeta: r.Meta("password")}), false)
}

func TestAStepThatStaysMayWaitForATeardownAtHome(t *testing.T) {
	r, old := newRig(t), &access{}
	left := objects{&corev1.Secret{ObjectMeta: r.Meta("password")}, testapi.Claim(r.Namespace, "data")}
	r.run(r.graph(old.step(), step{Name: "login", Run: named("login", left...), After: []string{"access"}}, step{Name: "new", Run: old.successor()}))
	p := r.ready(r.selected("p", ""))
	r.unprotect(testapi.Claim(r.Namespace, "data"))
	r.setValue(p, "off")
	r.ready(p)
	same(t, r.exists(left[0]) || r.exists(left[1]), false)
}

func TestASecretIsGoneWhenADeleteThatTheAuthorCallsIsDone(t *testing.T) {
	r, s := newRig(t), passwordIn("login")
	r.run(ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if !isOff(req.Object) {
			return s.CreateOrUpdate(ctx, req)
		}
		action, err := s.Delete(ctx, req)
		return ctrlkit.Merge(action, ctrlkit.Pending("deleted", time.Hour)), err
	}})
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.Gone(&corev1.Secret{ObjectMeta: r.Meta("password")})
}

// access is a step whose cleanup closes the way to a spoke.
type access struct {
	far    *spoke
	isOpen atomic.Bool
}

func (a *access) step() step {
	set := func(open bool) func(context.Context, *request) (ctrlkit.Action, error) {
		return func(context.Context, *request) (ctrlkit.Action, error) {
			a.isOpen.Store(open)
			return ctrlkit.Done(), nil
		}
	}
	return step{Name: "access", Run: ctrlkit.Funcs[*widget]{OnCreateOrUpdate: set(true), OnDelete: set(false)}, TearDownIf: isOff}
}

// successor waits for the teardown of the access.
func (a *access) successor() reconciler {
	return ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
		if isOff(req.Object) && a.isOpen.Load() {
			return ctrlkit.Pending("the old one holds the name", 50*time.Millisecond), nil
		}
		return ctrlkit.Done(), nil
	}}
}

// through places a set in the spoke for as long as the way is open, and beside places it there by other means.
func (a *access) through(s set) set {
	direct := a.beside(s).Cluster
	s.Cluster = func(ctx context.Context, req *request) (*rest.Config, error) {
		if !a.isOpen.Load() {
			return nil, errors.New("the credentials are revoked")
		}
		return direct(ctx, req)
	}
	return s
}

func (a *access) beside(s set) set {
	s.Cluster = func(context.Context, *request) (*rest.Config, error) {
		return &rest.Config{Host: a.far.server(), BearerToken: "hunter"}, nil
	}
	return s
}

// uids returns those of some objects in the spoke, with "" for one that has gone.
func (a *access) uids(all objects) (uids string) {
	for _, obj := range all {
		found := obj.DeepCopyObject().(client.Object)
		expect.NoError(a.far.t, client.IgnoreNotFound(a.far.Client().Get(a.far.t.Context(), client.ObjectKeyFromObject(obj), found)))
		uids += string(found.GetUID())
	}
	return uids
}

func precious(name string) objects {
	return objects{namespace(name), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}}
}

func TestATeardownInAnotherClusterWaitsForAnHeirAndKeepsItsAccessMeanwhile(t *testing.T) {
	for _, nesting := range []string{"flat", "torn down as a graph", "before the heir, in a graph", "all in a function"} {
		t.Run(nesting, func(t *testing.T) {
			r, way := newRig(t), &access{far: spokeInMemory(t)}
			moves, goes := precious("moves")[:1], precious("goes")
			teardown := []step{
				way.step(),
				{Name: "first", Run: way.through(named("first", goes...)), After: []string{"access"}},
				{Name: "second", Run: hide(way.through(named("second", moves...))), After: []string{"first"}},
			}
			release := func(heir reconciler) reconciler {
				last := step{Name: "heir", Run: heir}
				switch nesting {
				case "flat":
					return r.graph(append(teardown[:3:3], last)...)
				case "torn down as a graph":
					return r.graph(step{Name: "main", Run: r.graph(teardown...), TearDownIf: isOff}, last)
				case "all in a function":
					return hide(r.graph(append(teardown[:3:3], last)...))
				}
				last.After = []string{"main"}
				return r.graph(step{Name: "main", Run: r.graph(teardown...)}, last)
			}
			stop := r.run(release(ctrlkit.Funcs[*widget]{}))
			p := r.ready(r.selected("p", ""))
			before := way.uids(moves)
			stop()

			r.setValue(p, "off")
			r.run(release(behind(way.beside(named("heir", moves...)))))
			r.blocked(p, "the gate is shut", "until the other steps are done", "Namespace moves")
			r.openGate(p)
			r.ready(p)
			same(t, way.uids(moves), before)
			same(t, way.uids(goes), "")
			same(t, way.isOpen.Load(), false)
			r.delete(p)
			r.Gone(p)
		})
	}
}

func TestATeardownInAnotherClusterGoesOnOnceWhatItKeepsIsDeletedByHand(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	r.run(r.graph(way.step(), step{Name: "addons", Run: way.through(named("addons", namespace("addons"))), After: []string{"access"}}, step{Name: "new", Run: way.successor()}))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.blocked(p, "delete them by hand: Namespace addons")
	r.Must(way.far.Client().Delete(t.Context(), namespace("addons")))
	r.ready(p)
}

func TestATeardownInAnotherClusterWaitsForNoStepWhereNoSetCouldBeItsHeir(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	kept := precious("addons")
	unready := setOf(kinds(deployment("", "")), func(*widget) objects { return objects{deployment("app", "v1")} })
	r.run(r.graph(
		step{Name: "access", Run: named("access", configMap("a")), TearDownIf: isOff},
		step{Name: "addons", Run: way.beside(named("addons", kept...)), After: []string{"access"}},
		step{Name: "app", Run: unready},
	))
	p := r.selected("p", "")
	r.Eventually("the children are there", func() bool { return way.uids(kept[1:]) != "" })
	r.setValue(p, "off")
	r.Gone(&corev1.ConfigMap{ObjectMeta: r.Meta("a")})
	same(t, way.uids(kept), "")
}

func TestATeardownInAnotherClusterDoesNotLingerForANamespaceThatIsStillNeeded(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	inside := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "addons", Name: "a"}}
	addons := way.beside(named("addons", namespace("addons")))
	drainsFirst := ctrlkit.Funcs[*widget]{OnCreateOrUpdate: addons.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if _, err := addons.CreateOrUpdate(ctx, req); err != nil {
			return ctrlkit.Done(), err
		}
		return addons.Delete(ctx, req)
	}}
	r.run(r.graph(way.step(), step{Name: "addons", Run: drainsFirst, After: []string{"access"}}, step{Name: "other", Run: way.beside(named("other", inside))}))
	p := r.ready(r.selected("p", ""))
	before := way.uids(objects{namespace("addons"), inside})
	r.setValue(p, "off")
	r.ready(p)
	same(t, way.isOpen.Load(), false)
	same(t, way.uids(objects{namespace("addons"), inside}), before)
}

func TestWhileABackupIsHeldBackOnlyWhatHoldsItBackIsPruned(t *testing.T) {
	for _, data := range []string{"dropped by a set that stays", "torn down in an earlier graph", "in the Namespace of a sibling"} {
		t.Run(data, func(t *testing.T) {
			r, way := newRig(t), &access{far: spokeInMemory(t)}
			kept := objects{namespace("data")}
			db := step{Name: "db", Run: r.graph(step{Name: "db", Run: way.beside(named("db", kept...)), TearDownIf: isOff})}
			var siblings []step
			addonsDeleted := make(chan struct{}, 1)
			switch data {
			case "dropped by a set that stays":
				dropping := named("db", kept...)
				dropping.Desired = setOf(nil, func(w *widget) objects {
					if isOff(w) {
						return nil
					}
					return objects{namespace("data")}
				}).Desired
				db.Run = way.beside(dropping)
			case "in the Namespace of a sibling":
				db.Run, db.After = way.beside(named("db", testapi.Claim("data", "a"))), []string{"access"}
				// The sibling is the last to be torn down, and so would be the first to be pruned.
				late := ctrlkit.Funcs[*widget]{OnDelete: func(ctx context.Context, _ *request) (ctrlkit.Action, error) {
					select {
					case <-addonsDeleted:
					case <-ctx.Done():
					}
					return ctrlkit.Done(), nil
				}}
				siblings = []step{way.step(), {Name: "space", Run: way.beside(named("space", kept...)), After: []string{"access"}}, {Name: "late", Run: late, After: []string{"space"}}}
			}
			far := way.beside(named("addons", namespace("addons")))
			addons := ctrlkit.Funcs[*widget]{OnCreateOrUpdate: far.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				action, err := far.Delete(ctx, req)
				if len(addonsDeleted) == 0 {
					addonsDeleted <- struct{}{}
				}
				return action, err
			}}
			r.run(r.graph(append(siblings, db,
				step{Name: "backup", BeforeDelete: behind(ctrlkit.Funcs[*widget]{}), After: []string{"db"}, TearDownIf: isOff},
				step{Name: "addons", Run: addons, After: []string{"backup"}})...))
			p := r.ready(r.selected("p", ""))
			before := way.uids(kept)
			r.setValue(p, "off")
			r.blocked(p, "the gate is shut")
			same(t, way.uids(kept), before)
			r.openGate(p)
			r.ready(p)
			same(t, way.uids(kept), "")
		})
	}
}

func TestATeardownKeepsItsDataWhileTheBackupOfAnotherRuns(t *testing.T) {
	for _, shape := range []string{"the claim is in an earlier graph", "its Namespace is a sibling's"} {
		t.Run(shape, func(t *testing.T) {
			r := newRig(t)
			ns := namespace(r.Namespace + "-x")
			claim := testapi.Claim(ns.Name, "data")
			db := step{Name: "db", Run: named("db", claim), TearDownIf: isOff}
			steps := []step{{Name: "space", Run: named("space", ns), TearDownIf: isOff}, db,
				{Name: "backup", BeforeDelete: behind(ctrlkit.Funcs[*widget]{}), After: []string{"db"}, TearDownIf: isOff}}
			if shape != "its Namespace is a sibling's" {
				steps[0].TearDownIf, steps[1] = nil, step{Name: "db", Run: r.graph(db)}
			}
			r.run(r.graph(steps...))
			p := r.ready(r.selected("p", ""))
			r.setValue(p, "off")
			r.blocked(p, "the gate is shut", "the teardown keeps these")
			same(t, r.isDoomed(claim) || r.isDoomed(ns), false)
			r.openGate(p)
			r.Eventually("the claim is deleted", func() bool { return r.isDoomed(claim) })
		})
	}
}

func TestALingeringStepKeepsItsOwnTimer(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	addons := way.beside(named("addons", namespace("addons")))
	var calls atomic.Int32
	draining := ctrlkit.Funcs[*widget]{OnCreateOrUpdate: addons.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		calls.Add(1)
		action, err := addons.Delete(ctx, req)
		return ctrlkit.Merge(action, ctrlkit.Pending("draining", time.Millisecond)), err
	}}
	r.run(r.graph(step{Name: "addons", Run: draining, TearDownIf: isOff}, step{Name: "gate", Run: behind(ctrlkit.Funcs[*widget]{})}))
	p := r.blocked(r.selected("p", ""), "the gate is shut")
	r.setValue(p, "off")
	r.blocked(p, "draining")
	r.Eventually("the timer has fired", func() bool { return calls.Load() > 10 })
}

func isDelete(q kittest.Request) bool { return q.Verb == "delete" }

func TestALingeringTeardownWhoseDeletesAreForbiddenCanBeGivenUp(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	r.run(r.graph(way.step(), step{Name: "addons", Run: way.beside(named("addons", namespace("addons"))), After: []string{"access"}}))
	p := r.ready(r.selected("p", ""))
	way.far.Inject(kittest.Fault{Match: isDelete, Times: -1, Refuse: http.StatusForbidden})
	r.setValue(p, "off")
	r.giveUp(p, "Namespace addons")
	r.ready(p)
	same(t, way.isOpen.Load(), false)
}

func TestAPruningThatKeepsLosingRacesFailsThePass(t *testing.T) {
	r := newRig(t)
	r.run(r.graph(step{Name: "login", Run: hide(passwordIn("login")), TearDownIf: isOff}))
	p := r.ready(r.selected("p", ""))
	r.Inject(kittest.Fault{Match: isDelete, Times: -1, Refuse: http.StatusConflict})
	r.setValue(p, "off")
	r.blocked(p, "keeps being changed by others")
}

func TestATeardownWhoseSecretKeepsComingBackIsLimited(t *testing.T) {
	r, login := newRig(t), passwordIn("login")
	var saved atomic.Pointer[corev1.Secret]
	restored := ctrlkit.Funcs[*widget]{OnCreateOrUpdate: login.CreateOrUpdate, OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		secret := saved.Load().DeepCopy()
		secret.UID, secret.ResourceVersion = "", ""
		if err := client.IgnoreAlreadyExists(r.Client().Create(ctx, secret)); err != nil {
			return ctrlkit.Done(), err
		}
		return login.Delete(ctx, req)
	}}
	r.run(r.graph(step{Name: "login", Run: restored, TearDownIf: isOff}))
	p := r.ready(r.selected("p", ""))
	saved.Store(live(r, &corev1.Secret{ObjectMeta: r.Meta("password")}))
	r.setValue(p, "off")
	r.blocked(p, "keeps being changed by others")
}
