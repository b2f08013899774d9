package ctrlkit_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// hold is stored in clusters, so this value can never change.
const hold = "in-use.ctrlkit.dev/widget-009337895a"

func specOf(value string) testapi.WidgetSpec { return testapi.WidgetSpec{Value: value} }

// using is the usual config, with each word of spec.value naming an object of a kind.
func using(kind client.Object, condition string) config {
	cfg := usual()
	cfg.Uses = []ctrlkit.Use[*widget]{{Kind: kind, Condition: condition, Keys: func(w *widget) (keys []client.ObjectKey) {
		for name := range strings.FieldsSeq(w.Spec.Value) {
			if name == "panic" {
				panic("in Keys")
			}
			keys = append(keys, client.ObjectKey{Name: name})
		}
		return keys
	}}}
	return cfg
}

func usingSecrets() config { return using(&corev1.Secret{}, "") }

func (r *rig) secret(name string) *corev1.Secret {
	return testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta(name)})
}

func (r *rig) user(name, uses string) *widget {
	return testenv.Create(r, &widget{ObjectMeta: r.Meta(name), Spec: specOf(uses)})
}

func TestBadUsesNameTheFieldAndTheFix(t *testing.T) {
	wantInvalid(t, startError(t, funcs{}, config{Scheme: testapi.Scheme(), Uses: []ctrlkit.Use[*widget]{{}, {Kind: &shared{}, Condition: "not one"}}}),
		"Uses: needs a Finalizer", "Uses[0].Kind: is nil", "Uses[1].Kind: *ctrlkit_test.shared is not in the scheme", "Uses[1].Condition")
}

func TestWhatIsUsedIsAwaitedHeldAndReleased(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, usingSecrets())
	r.wantContains(strings.Join(r.Logged("held by a finalizer"), ""), hold)
	first, w := r.secret("first"), r.user("a", "first second")
	r.wantContains(readiness(r.reaches(w, "DependencyNotReady")).Message, "Secret "+r.Namespace+"/second, which does not exist")
	r.wantFinalizers(w)
	r.wantFinalizers(first)
	second := r.secret("second")
	r.ready(w)
	r.wantFinalizers(first, hold)

	r.remove(second)
	r.wantContains(r.warning("second", "InUse").Note, "Widget "+r.Namespace+"/a")
	r.wantContains(readiness(r.reaches(r.user("late", "second"), "DependencyNotReady")).Message, "being deleted")
	r.setValue(w, "second")
	r.ready(w)
	waitHolds(r, first)

	r.remove(w)
	r.Gone(second)
	r.wantCalls("late")
}

func TestAHoldIsPutBackAndIsReleasedAfterARestart(t *testing.T) {
	r, cfg := newRig(t), usingSecrets()
	cfg.PauseIf = func(w *widget) bool { return w.Spec.Size > 0 }
	c := start(r, funcs{}, cfg)
	secret, w := r.secret("s"), r.user("a", "s")
	r.patch(r.ready(w), `{"spec":{"size":1}}`)
	r.waitFor(w, func(w *widget) bool { return conditionOf(w, "Paused").Status == "True" })
	r.forceOff(secret)
	waitHolds(r, secret, hold)
	r.stop(c)

	cfg.Uses[0].Keys, cfg.Finalizer, cfg.FormerFinalizers = nil, "test.ctrlkit.dev/renamed", []string{ours}
	start(r, funcs{}, cfg)
	waitHolds(r, secret)
}

func TestAHoldComesOffAlthoughItsRemovalAndTheCheckOfItFail(t *testing.T) {
	for name, leaving := range map[string]bool{"live": false, "deleted": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			start(r, funcs{}, usingSecrets())
			secret := r.secret("s")
			w := r.ready(r.user("a", "s"))
			if leaving {
				r.remove(secret)
			}
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "s" }, Refuse: 500, Times: 2})
			r.remove(w)
			if leaving {
				r.Gone(secret)
			} else {
				waitHolds(r, secret)
			}
		})
	}
}

func TestNoPassCountsOnAHoldWhoseRemovalMayHaveLanded(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, usingSecrets())
	secret := r.secret("s")
	w := r.ready(r.user("a", "s"))
	release := r.HoldWatches("secrets")
	r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "s" && q.Verb == "patch" }, LoseReply: true})
	check := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "s" && q.Verb == "get" }, Refuse: 500, Times: 1000})
	r.remove(w)
	check.Wait(t)
	next := r.waitFor(r.user("b", "s"), func(w *widget) bool { return readiness(w).Status == "False" })
	r.wantCalls("b")
	check.Remove()
	release()
	r.ready(next)
	r.wantFinalizers(secret, hold)
}

func TestAPausedUserKeepsItsClaimsAndMakesNoNewOne(t *testing.T) {
	r, cfg := newRig(t), usingSecrets()
	cfg.PauseIf = func(w *widget) bool { return w.Spec.Size > 0 }
	start(r, funcs{}, cfg)
	old, next, w := r.secret("old"), r.secret("next"), r.ready(r.user("a", "old"))
	r.patch(w, `{"spec":{"size":1,"value":"next"}}`)
	r.waitFor(w, func(w *widget) bool { return conditionOf(w, "Paused").Status == "True" })
	r.settle()
	r.wantFinalizers(old, hold)
	r.wantFinalizers(next)
	r.patch(w, `{"spec":{"size":0}}`)
	waitHolds(r, old)
	r.wantFinalizers(next, hold)
}

func TestAHoldStaysWhileItsUsersAreUnknownForLackOfALedger(t *testing.T) {
	for name, spoil := range map[string]string{"does not decode": `{"spec":{"interval":"1d"}}`, "panic": `{"spec":{"value":"panic"}}`} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			secret, w := testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta("s", hold)}), r.widget("a", ours)
			r.patch(w, "%s", spoil)
			start(r, funcs{}, usingSecrets())
			r.remove(secret)
			r.Eventually("the holder says why", func() bool { return len(r.Logged("unknown whether anything uses it")) > 0 })
			r.wantFinalizers(secret, hold)
			r.patch(w, `{"spec":{"interval":null,"value":""}}`)
			r.Gone(secret)
		})
	}
}

func TestAnOwnerIsAwaitedButNotHeldAndUsingWhatOneOwnsIsAnError(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, usingSecrets())
	owner := r.secret("owner")
	owned := &widget{ObjectMeta: r.Meta("owned"), Spec: specOf("owner")}
	owned.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, corev1.SchemeGroupVersion.WithKind("Secret"))}
	r.ready(testenv.Create(r, owned))
	r.settle()
	r.wantFinalizers(owner)

	parent, child := r.user("parent", "child"), &corev1.Secret{ObjectMeta: r.Meta("child")}
	child.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(parent, testapi.GroupVersion.WithKind("Widget"))}
	testenv.Create(r, child)
	r.wantContains(conditionOf(r.reaches(parent, "Failed"), "Stalled").Message, "which it owns")
}

func TestAHeldObjectGetsNoDeleteAndItsLedgerClosesTheGateFirst(t *testing.T) {
	r, cfg := newRig(t), using(&widget{}, "Ready")
	cfg.TearDownIf = func(w *widget) bool { return w.Labels["off"] != "" }
	stored := make(chan string, 10)
	start(r, funcs{OnDelete: does(func(_ context.Context, req *request) error {
		stored <- testenv.Get(r, req.Object).Annotations[ledgerKey]
		return nil
	})}, cfg)
	subnet := r.reaches(r.user("subnet", "network"), "DependencyNotReady")
	network := r.user("network", "")
	r.ready(subnet)

	r.patch(network, `{"metadata":{"labels":{"off":"yes"}}}`)
	r.reaches(network, "InUse")
	r.warning("network", "InUse")
	r.reaches(r.user("late", "network"), "DependencyNotReady")
	if r.nudge(subnet); slices.Contains(r.callsOf("network"), "delete") || readiness(testenv.Get(r, subnet)).Status != "True" {
		t.Errorf("calls %v, and the user has %+v", r.callsOf("network"), readiness(testenv.Get(r, subnet)))
	}

	r.patch(subnet, `{"metadata":{"labels":{"off":"yes"}}}`)
	for range 2 {
		r.wantContains(receive(r, "a Delete", stored), `"teardown":"`)
	}
	waitHolds(r, network)
}

// nudge causes a pass, and waits for it.
func (r *rig) nudge(w *widget) {
	before := len(r.passes(w.Name))
	r.patch(w, `{"metadata":{"annotations":{"nudge":"%d"}}}`, before)
	r.waitPasses(w.Name, before+1)
}

func TestTrackIsNeverOlderThanTheGate(t *testing.T) {
	r := newRig(t)
	held := make(chan bool, 10)
	r.secret("s")
	start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		var secret corev1.Secret
		err := req.Track(ctx, client.ObjectKey{Namespace: r.Namespace, Name: "s"}, &secret)
		held <- slices.Contains(secret.Finalizers, hold)
		return err
	})}, usingSecrets())
	r.ready(r.user("reader", ""))
	<-held
	t.Cleanup(r.HoldWatches("secrets"))
	r.user("a", "s")
	if !receive(r, "a pass", held) {
		t.Error("Track gave a copy from before the hold")
	}
}

func TestOneShardNeverReleasesWhatTheOtherUses(t *testing.T) {
	r := newRig(t)
	secret := r.secret("s")
	users := map[string]*widget{}
	for _, shard := range []string{"a", "b"} {
		cfg := usingSecrets()
		cfg.Selector = labels.SelectorFromSet(labels.Set{"shard": shard})
		start(r, funcs{}, cfg)
		users[shard] = r.user(shard, "s")
		r.patch(users[shard], `{"metadata":{"labels":{"shard":%q}}}`, shard)
		r.ready(users[shard])
	}
	r.remove(users["a"])
	r.Gone(users["a"])
	r.remove(secret)
	r.Eventually("both shards have judged", func() bool { return len(r.Logged("used by Widget "+r.Namespace+"/b")) >= 2 })
	r.wantWrites("s", 1)
	r.remove(users["b"])
	r.Gone(secret)
}

var manyUsers = flag.Int("users", 100, "how many users share one Secret")

func TestManyUsersCostOneWriteToHoldAndAMarkAndARemoval(t *testing.T) {
	r := newRig(t)
	secret := r.secret("s")
	start(r, funcs{}, usingSecrets())
	users := *manyUsers
	for i := range users {
		r.user(fmt.Sprint("w", i), "s")
	}
	for i := range users {
		r.ready(&widget{ObjectMeta: r.Meta(fmt.Sprint("w", i))})
	}
	r.wantWrites("s", 1)
	from := len(r.Requests())
	// One request for all of thousands would outlast the server's limit.
	for i := range users {
		r.Must(r.Client().Delete(t.Context(), &widget{ObjectMeta: r.Meta(fmt.Sprint("w", i))}))
	}
	waitHolds(r, secret)
	r.wantWrites("s", 3)
	t.Logf("the removal of %d users took %d requests", users, len(r.Requests())-from)
	// There are two rounds. Each has a second list if it meets a widget of another test that has no ledger.
	// How many pages a list has depends on those tests too.
	beginsNoList := func(q kittest.Request) bool { return q.Verb != "list" || wire.Behind(q).Query().Has("continue") }
	if lists := slices.DeleteFunc(r.Requests()[from:], beginsNoList); len(lists) > 4 {
		t.Errorf("their removal took %d lists", len(lists))
	}
}

func TestNoFunctionRunsAfterWhatItUsesHasGone(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r, random := newRig(t), rand.New(rand.NewPCG(15, seed))
			// admitted has the Secret with which each user was last let in.
			var admitted sync.Map
			check := func(ctx context.Context, w *widget) {
				for range 2 {
					if err := r.Client().Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: w.Spec.Value}, &corev1.Secret{}); err != nil && !errors.Is(err, context.Canceled) {
						t.Errorf("%s runs without %s: %v", w.Name, w.Spec.Value, err)
					}
					time.Sleep(5 * time.Millisecond) // a slow function gives the race room
				}
			}
			start(r, funcs{
				OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
					admitted.Store(req.Object.UID, req.Object.Generation)
					check(ctx, req.Object)
					return nil
				}),
				OnDelete: does(func(ctx context.Context, req *request) error {
					// Delete has no gate, so a reference that never passed it promises nothing.
					if generation, _ := admitted.Load(req.Object.UID); generation == req.Object.Generation-1 {
						check(ctx, req.Object)
					}
					return nil
				}),
			}, usingSecrets())
			c := r.Client()
			for range 300 {
				w := &widget{ObjectMeta: r.Meta(fmt.Sprint("w", random.IntN(5))), Spec: specOf(fmt.Sprint("s", random.IntN(3)))}
				secret := &corev1.Secret{ObjectMeta: r.Meta(w.Spec.Value)}
				// Many of these fail, since what they name comes and goes.
				switch random.IntN(7) {
				case 0, 1:
					_ = c.Create(t.Context(), secret)
				case 2:
					// With no precondition, the server itself can lose a finalizer that races with the delete.
					if c.Get(t.Context(), client.ObjectKeyFromObject(secret), secret) == nil {
						_ = c.Delete(t.Context(), secret, client.Preconditions{ResourceVersion: &secret.ResourceVersion})
					}
				case 3, 4:
					_ = c.Create(t.Context(), w)
				case 5:
					// Only to a Secret that is there to stay for now: a user gets into one that is leaving, held or not.
					if c.Get(t.Context(), client.ObjectKeyFromObject(secret), secret) == nil && secret.DeletionTimestamp == nil {
						_ = c.Patch(t.Context(), w, mergePatch(`{"spec":{"value":%q}}`, secret.Name))
					}
				case 6:
					_ = c.Delete(t.Context(), w)
				}
			}
			r.Must(c.DeleteAllOf(t.Context(), &widget{}, client.InNamespace(r.Namespace)))
			r.Must(c.DeleteAllOf(t.Context(), &corev1.Secret{}, client.InNamespace(r.Namespace)))
			for i := range 3 {
				r.Gone(&corev1.Secret{ObjectMeta: r.Meta(fmt.Sprint("s", i))})
			}
			calls := 0
			for range admitted.Range {
				calls++
			}
			if calls < 5 {
				t.Errorf("only %d users got in", calls)
			}
		})
	}
}

func TestAHoldMovesToTheNewFinalizersName(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg := usingSecrets()
		c := start(r, funcs{}, cfg)
		secret, w := r.secret("s"), r.user("a", "s")
		r.ready(w)
		r.stop(c)
		cfg.Finalizer, cfg.FormerFinalizers = "test.ctrlkit.dev/renamed", []string{ours}
		c = start(r, funcs{}, cfg)
		time.Sleep(time.Hour)
		r.wantFinalizers(w, cfg.Finalizer) // so the author may drop the former one
		r.stop(c)
		cfg.FormerFinalizers = nil
		start(r, funcs{}, cfg)
		r.remove(w)
		time.Sleep(time.Hour)
		r.wantFinalizers(secret)
	})
}

func TestWakeIfCannotHideTheEndOfAHold(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg := using(&widget{}, "Ready")
		cfg.WakeIf = func(_, _ *widget) bool { return false }
		start(r, funcs{}, cfg)
		network, subnet := r.user("network", ""), r.user("subnet", "network")
		r.ready(subnet)
		r.remove(network)
		r.reaches(network, "InUse")
		r.remove(subnet)
		time.Sleep(5 * time.Second)
		if !slices.Contains(r.callsOf("network"), "delete") {
			r.T.Errorf("calls: %v", r.callsOf("network"))
		}
	})
}
