package children_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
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
	r.run(r.graph(step{Name: "account", Run: account, TearDownIf: isOff}, step{Name: "login", Run: passwordIn("login"), After: []string{"account"}}, one("other", configMap("a"))))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.ready(p)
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

func TestSetsInAnotherClusterThatAreTornDownTogetherGoBeforeTheirAccess(t *testing.T) {
	for _, second := range []string{"after the first", "beside it", "in a graph", "a last backup", "stays in a third cluster", "all in one graph"} {
		t.Run(second, func(t *testing.T) {
			r, way := newRig(t), &access{far: spokeInMemory(t)}
			other := step{Name: "second", Run: way.through(named("second", precious("b")...)), After: []string{"access"}}
			switch second {
			case "after the first":
				other.After = []string{"first"}
			case "a last backup":
				other.After, other.Run, other.BeforeDelete = []string{"first"}, nil, other.Run
			case "in a graph":
				other.Run = r.graph(step{Name: "inner", Run: other.Run})
			case "stays in a third cluster":
				third := &access{far: spokeInMemory(t)}
				other = step{Name: "second", Run: third.beside(named("second", precious("b")...))}
			}
			steps := []step{way.step(), {Name: "first", Run: way.through(named("first", precious("a")...)), After: []string{"access"}}, other}
			if second == "all in one graph" {
				steps[0].TearDownIf = nil
				steps = []step{{Name: "all", Run: r.graph(steps...), TearDownIf: isOff}}
			}
			r.run(r.graph(steps...))
			p := r.ready(r.selected("p", ""))
			r.setValue(p, "off")
			r.ready(p)
			same(t, way.isOpen.Load(), false)
			same(t, way.uids(append(precious("a"), precious("b")...)), "")
			r.delete(p)
			r.Gone(p)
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
			r.blocked(p, "the gate is shut")
			r.AwaitEvent(r.Namespace, "p", "ChildrenWait")
			same(t, r.isDoomed(claim) || r.isDoomed(ns), false)
			r.openGate(p)
			r.Eventually("the claim is deleted", func() bool { return r.isDoomed(claim) })
		})
	}
}

func TestATeardownKeepsANamespaceInAnotherClusterWhileABackupMayNeedIt(t *testing.T) {
	for shape, after := range map[string]string{"a backup after the db": "db", "a backup after the graph": "graph", "a Delete after the db": "db", "a Delete after the graph": "graph"} {
		t.Run(shape, func(t *testing.T) {
			r, way := newRig(t), &access{far: spokeInMemory(t)}
			steps := []step{way.step(),
				{Name: "space", Run: way.beside(named("space", namespace("data"))), After: []string{"access"}},
				{Name: "db", Run: way.beside(named("db", testapi.Claim("data", "a"))), After: []string{"access"}}}
			if after == "graph" {
				steps = []step{{Name: "graph", Run: r.graph(steps...)}}
			}
			backup := step{Name: "backup", BeforeDelete: behind(ctrlkit.Funcs[*widget]{}), After: []string{after}, TearDownIf: isOff}
			if strings.HasPrefix(shape, "a Delete") {
				backup.BeforeDelete, backup.Run = nil, ctrlkit.Funcs[*widget]{OnDelete: backup.BeforeDelete.CreateOrUpdate}
			}
			r.run(r.graph(append(steps, backup)...))
			p := r.ready(r.selected("p", ""))
			before := way.uids(objects{namespace("data")})
			r.setValue(p, "off")
			r.blocked(p, "the gate is shut")
			same(t, way.uids(objects{namespace("data")}), before)
			expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenWait").Note, "Namespace data")
			r.openGate(p)
			r.Eventually("the Namespace has gone", func() bool { return way.uids(objects{namespace("data")}) == "" })
		})
	}
}

func TestASetInAnotherClusterThatLeavesTheCodeTooSoonCanBeBroughtBack(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	secret := precious("login")[1:]
	login := step{Name: "login", Run: way.beside(named("login", secret...)), TearDownIf: isOff}
	retiring := r.graph(login, step{Name: "gate", Run: behind(ctrlkit.Funcs[*widget]{})})
	stop := r.run(retiring)
	p := r.blocked(r.selected("p", ""), "the gate is shut")
	r.setValue(p, "off")
	expect.Contains(t, r.AwaitEvent(r.Namespace, "p", "ChildrenWait").Note, "login")
	stop()

	stop = r.run(one("other", configMap("a")).Run)
	r.delete(p)
	r.blocked(p, "bring the set back")
	stop()
	r.run(retiring)
	r.Gone(p)
	same(t, way.uids(secret), "")
}

func TestDataInAnotherClusterGoesBeforeTheKubeconfigThatIsTornDownWithIt(t *testing.T) {
	r, way := newRig(t), &access{far: spokeInMemory(t)}
	kubeconfig, addons := &corev1.Secret{ObjectMeta: r.Meta("kubeconfig")}, named("addons", namespace("addons"))
	addons.Cluster = func(ctx context.Context, req *request) (*rest.Config, error) {
		return &rest.Config{Host: way.far.server(), BearerToken: "hunter"}, req.Reader.Get(ctx, client.ObjectKeyFromObject(kubeconfig), &corev1.Secret{})
	}
	r.run(r.graph(step{Name: "access", Run: named("access", kubeconfig), TearDownIf: isOff}, step{Name: "addons", Run: addons, After: []string{"access"}},
		step{Name: "rival", Run: way.beside(named("rival", there("a")))}))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.Gone(kubeconfig)
	same(t, way.uids(objects{namespace("addons")}), "")
	r.delete(r.ready(p))
	r.Gone(p)
}

func isDelete(q kittest.Request) bool { return q.Verb == "delete" }

func TestAPruningThatKeepsLosingRacesFailsThePass(t *testing.T) {
	r := newRig(t)
	r.run(r.graph(step{Name: "login", Run: passwordIn("login"), TearDownIf: isOff}, one("other", configMap("a"))))
	p := r.ready(r.selected("p", ""))
	r.Inject(kittest.Fault{Match: isDelete, Times: -1, Refuse: http.StatusConflict})
	r.setValue(p, "off")
	r.blocked(p, "keeps being changed by others")
}

func TestThePruningOfASecretThatKeepsComingBackIsLimited(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var saved atomic.Pointer[corev1.Secret]
		restore := ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			if !isOff(req.Object) {
				return ctrlkit.Done(), nil
			}
			secret := saved.Load().DeepCopy()
			secret.UID, secret.ResourceVersion = "", ""
			err := client.IgnoreAlreadyExists(r.Client().Create(ctx, secret))
			time.Sleep(time.Millisecond) // on this clock, that lets the set's watch catch up
			return ctrlkit.Done(), err
		}}
		r.run(r.graph(step{Name: "restore", Run: restore}, step{Name: "login", Run: passwordIn("login"), After: []string{"restore"}, TearDownIf: isOff}))
		p := r.ready(r.selected("p", ""))
		saved.Store(live(r, &corev1.Secret{ObjectMeta: r.Meta("password")}))
		requests := r.since(false)
		r.setValue(p, "off")
		time.Sleep(time.Second)
		if deletes := len(only("delete", requests())); deletes > 12 {
			t.Fatalf("it was deleted %d times in a second", deletes)
		}
		r.blocked(p, "keeps being changed by others")
	})
}
