package ctrlkit_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// keepBack breaks the connection of the first write that matches, and hands the test what makes it land after all.
func (r *rig) keepBack(match func(req *http.Request, body string) bool) <-chan func() {
	var struck atomic.Bool
	underWay := make(chan func(), 1)
	r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if req.Method != http.MethodPatch {
			return next.RoundTrip(req)
		}
		body, err := io.ReadAll(req.Body)
		late := req.Clone(r.T.Context())
		if late.Body = io.NopCloser(bytes.NewReader(body)); err != nil || !match(req, string(body)) || !struck.CompareAndSwap(false, true) {
			return next.RoundTrip(late)
		}
		underWay <- func() {
			reply, err := next.RoundTrip(late)
			r.Must(err)
			r.Must(reply.Body.Close())
		}
		return nil, errors.New("the connection broke")
	})
	return underWay
}

func removesAHold(req *http.Request, body string) bool {
	return strings.Contains(req.URL.Path, "/secrets/") && (strings.Contains(body, `"finalizers":[]`) || strings.Contains(body, `"remove","path":"/metadata/finalizers`))
}

// startEverywhere starts a controller whose cache has every user. It is for a cluster in memory.
func (r *rig) startEverywhere(reconciler ctrlkit.Reconciler[*widget], cfg config) *ctrlkit.Controller {
	cfg.Scheme = testapi.Scheme()
	c, err := ctrlkit.Start(r.Context(), r.Server, recorded(r, reconciler), cfg)
	r.Must(err)
	r.T.Cleanup(func() { _ = c.Stop(context.Background()) })
	return c
}

// inBothForms runs a test with a controller that sees every user, and with one that may not.
func inBothForms(t *testing.T, test func(r *rig, start func(config) *ctrlkit.Controller)) {
	t.Run("by version", func(t *testing.T) {
		onFakeClock(t, func(r *rig) { test(r, func(cfg config) *ctrlkit.Controller { return r.startEverywhere(funcs{}, cfg) }) })
	})
	t.Run("by mark", func(t *testing.T) {
		onFakeClock(t, func(r *rig) { test(r, func(cfg config) *ctrlkit.Controller { return start(r, funcs{}, cfg) }) })
	})
}

func (r *rig) wantUntouched(secret *corev1.Secret) {
	r.T.Helper()
	if got := testenv.Get(r, secret); len(got.Finalizers) > 0 || got.Annotations[hold] != "" {
		r.T.Errorf("%s has %v and %v", secret.Name, got.Finalizers, got.Annotations)
	}
}

func TestARemovalThatLandsLateCannotTakeTheNextUsersHold(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart=", restart), func(t *testing.T) {
			inBothForms(t, func(r *rig, start func(config) *ctrlkit.Controller) {
				late := r.keepBack(removesAHold)
				// The retries fail too, so that the hold and its mark are still there for the next user.
				var struck atomic.Bool
				retries := r.Inject(kittest.Fault{Refuse: http.StatusServiceUnavailable, Times: -1, Match: func(q kittest.Request) bool {
					return struck.Load() && q.Name == "s" && removesAHold(&http.Request{URL: new(wire.Behind(q).URL)}, wire.Behind(q).Body)
				}})
				c := start(usingSecrets())
				secret := r.secret("s")
				r.remove(r.ready(r.user("a", "s")))
				land := receive(r, "the removal", late)
				struck.Store(true)
				time.Sleep(time.Minute)
				next := &widget{ObjectMeta: r.Meta("b"), Spec: specOf("s")}
				if restart {
					r.stop(c)
					next.Finalizers = []string{ours} // so that the next process finds a user, and sends no removal of its own
				}
				if testenv.Create(r, next); restart {
					start(usingSecrets())
				}
				r.ready(next)
				retries.Remove()
				release := r.HoldWatches("secrets")
				land()
				r.wantFinalizers(secret, hold)
				release()
				r.remove(next)
				time.Sleep(time.Minute)
				r.wantUntouched(secret)
			})
		})
	}
}

func TestManyUsersOfAProcessThatSeesAllCostOneWriteEachWayAndNoRead(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		secret := r.secret("s")
		r.startEverywhere(funcs{}, usingSecrets())
		from := len(r.Requests())
		for i := range *manyUsers {
			r.user(fmt.Sprint("w", i), "s")
		}
		time.Sleep(time.Minute)
		r.wantWrites("s", 1)
		r.Must(r.Client().DeleteAllOf(r.T.Context(), &widget{}, client.InNamespace(r.Namespace)))
		time.Sleep(time.Minute)
		r.wantUntouched(secret)
		r.wantWrites("s", 2)
		if reads := slices.DeleteFunc(r.Requests()[from:], func(q kittest.Request) bool { return q.Resource == "" || q.Verb != "list" && q.Verb != "get" }); len(reads) > 0 {
			r.T.Errorf("reads: %v", reads)
		}
	})
}

func TestAnUnusedHoldComesOffHoweverBusyThingsAre(t *testing.T) {
	for _, busy := range []string{"an object that waits", "the used object"} {
		t.Run(busy, func(t *testing.T) {
			inBothForms(t, func(r *rig, start func(config) *ctrlkit.Controller) {
				r.slow(500*time.Millisecond, func(req *http.Request) bool { return listsWidgets(req) || strings.Contains(req.URL.Path, "/secrets/") })
				start(usingSecrets())
				secret, w := r.secret("s"), r.ready(r.user("a", "s"))
				written := client.Object(secret)
				if busy == "an object that waits" {
					written = r.user("waits", "s missing")
				}
				defer every(250*time.Millisecond, func() { r.patch(written, `{"metadata":{"labels":{"at":"%d"}}}`, time.Now().UnixMilli()) })()
				r.remove(w)
				time.Sleep(30 * time.Second)
				r.wantUntouched(secret)
			})
		})
	}
}

func TestAHoldComesOffAfterTheUsersKindIsUninstalled(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.slow(5*time.Second, listsWidgets)
		start(r, funcs{}, usingSecrets())
		secret, w := r.secret("s"), r.ready(r.user("a", "s"))
		r.remove(w)
		r.Gone(w)
		crd := ofKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		crd.SetName("widgets." + testapi.GroupVersion.Group)
		r.Must(r.Client().Delete(r.T.Context(), crd))
		time.Sleep(5 * time.Minute)
		r.wantUntouched(secret)
	})
}

func TestAPassing404IsNotTakenForTheEndOfAUsedObject(t *testing.T) {
	inBothForms(t, func(r *rig, start func(config) *ctrlkit.Controller) {
		start(usingSecrets())
		secret, w := r.secret("s"), r.ready(r.user("a", "s"))
		time.Sleep(time.Minute)
		unserved := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "s" }, Refuse: http.StatusNotFound, Times: -1})
		r.remove(w)
		time.Sleep(2 * time.Second)
		unserved.Remove()
		time.Sleep(time.Minute)
		r.wantUntouched(secret)
	})
}

func TestAStopFinishesTheRemovalsThatAreDue(t *testing.T) {
	inBothForms(t, func(r *rig, start func(config) *ctrlkit.Controller) {
		r.slow(200*time.Millisecond, func(req *http.Request) bool {
			return listsWidgets(req) || strings.Contains(req.URL.Path, "/namespaces/")
		})
		c := start(usingSecrets())
		secret, w := r.secret("s"), r.ready(r.user("a", "s"))
		r.remove(w)
		r.Gone(w)
		r.stop(c)
		r.wantUntouched(secret)
	})
}

func TestAMarkThatACrashHasLeftIsCleared(t *testing.T) {
	inBothForms(t, func(r *rig, start func(config) *ctrlkit.Controller) {
		start(usingSecrets())
		used, unused := r.secret("used"), r.secret("unused")
		r.ready(r.user("a", "used"))
		for _, secret := range []*corev1.Secret{used, unused} {
			r.patch(secret, `{"metadata":{"finalizers":[%q],"annotations":{%[1]q:"removing OLD"}}}`, hold)
		}
		time.Sleep(time.Minute)
		r.wantUntouched(unused)
		if got := testenv.Get(r, used); !slices.Equal(got.Finalizers, []string{hold}) || len(got.Annotations) > 0 {
			r.T.Errorf("the used one has %v and %v", got.Finalizers, got.Annotations)
		}
	})
}

func TestWhoeverKeepsRemovingAHoldIsAnsweredSlowlyAndReported(t *testing.T) {
	inBothForms(t, func(r *rig, start func(config) *ctrlkit.Controller) {
		start(usingSecrets())
		secret := r.secret("s")
		r.ready(r.user("a", "s"))
		stop := every(10*time.Millisecond, func() { r.forceOff(secret) })
		time.Sleep(10 * time.Second)
		stop()
		if passes, writes := len(r.callsOf("a")), len(r.writesTo("s")); passes > 2 || writes > 15 || len(r.Events(r.Namespace, "Contested")) == 0 {
			r.T.Errorf("%d passes, %d writes, and the events %v", passes, writes, r.Events(r.Namespace, "Contested"))
		}
		time.Sleep(time.Minute)
		r.wantFinalizers(secret, hold)
	})
}

func TestASlowWebhookInOneNamespaceDelaysNoOther(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var slow atomic.Bool
		r.slow(10*time.Second, func(req *http.Request) bool {
			return slow.Load() && strings.Contains(req.URL.Path, r.Namespace+"/secrets/")
		})
		r.startEverywhere(funcs{}, usingSecrets())
		for i := range 50 {
			r.user(fmt.Sprint("w", i), r.secret(fmt.Sprint("s", i)).Name)
		}
		other := testenv.Create(r, &corev1.Secret{ObjectMeta: metaIn("default", "other")})
		w := r.ready(testenv.Create(r, &widget{ObjectMeta: metaIn("default", "other"), Spec: specOf("other")}))
		time.Sleep(time.Minute)
		slow.Store(true)
		r.Must(r.Client().DeleteAllOf(r.T.Context(), &widget{}, client.InNamespace(r.Namespace)))
		time.Sleep(time.Second)
		r.remove(w)
		time.Sleep(time.Second)
		r.wantUntouched(other)
	})
}

func TestTwoShardsAtRestSendNothingButTheirWatches(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		for _, shard := range []string{"a", "b"} {
			start(r, funcs{}, shardOf(shard, usingSecrets()))
			for i := range 10 {
				r.userIn(shard, fmt.Sprint(shard, i), r.secret(fmt.Sprint(shard, i)).Name)
			}
		}
		time.Sleep(time.Minute)
		from := len(r.Requests())
		time.Sleep(3 * time.Hour)
		if others := slices.DeleteFunc(r.Requests()[from:], func(q kittest.Request) bool { return q.Verb == "watch" }); len(others) > 0 {
			r.T.Errorf("%d requests, such as %v", len(others), others[0])
		}
	})
}

func TestTheWatchOfAnotherNamespaceEndsWithItsLastUser(t *testing.T) {
	for _, forbidden := range []bool{false, true} {
		t.Run(fmt.Sprint("forbidden=", forbidden), func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				elsewhere := func(q kittest.Request) bool { return q.Resource == "secrets" && q.Namespace == "default" }
				cfg := usingSecrets()
				cfg.Uses[0].Keys = func(*widget) []client.ObjectKey { return []client.ObjectKey{{Namespace: "default", Name: "s"}} }
				start(r, funcs{}, cfg)
				secret := testenv.Create(r, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "s"}})
				w := r.ready(r.user("a", ""))
				if forbidden {
					r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return elsewhere(q) && q.Name == "" }, Refuse: http.StatusForbidden, Times: -1})
					time.Sleep(time.Hour)
				}
				r.remove(w)
				time.Sleep(10 * time.Minute)
				from := len(r.Requests())
				time.Sleep(time.Hour)
				if i := slices.IndexFunc(r.Requests()[from:], elsewhere); i >= 0 {
					r.T.Errorf("it still sends %v", r.Requests()[from+i])
				}
				if !forbidden {
					r.wantUntouched(secret)
				}
			})
		})
	}
}

var comingAndGoing = flag.Int("churn", 1000, "how many users, each with a Secret of its own, come and go")

// heldByUses returns the bytes that are in use and were allocated by the code of Uses, with the view below it.
func heldByUses() (bytes int64) {
	runtime.GC()
	runtime.GC() // a profile is as of the collection before the last
	count, _ := runtime.MemProfile(nil, false)
	records := make([]runtime.MemProfileRecord, count+100)
	count, _ = runtime.MemProfile(records, false)
	for _, record := range records[:count] {
		frames := runtime.CallersFrames(record.Stack())
		for frame, more := frames.Next(); more; frame, more = frames.Next() {
			if strings.Contains(frame.Function, "/memcluster") || strings.Contains(frame.Function, "/internal/testing/") {
				break
			}
			if strings.Contains(frame.Function, "ctrlkit/internal/uses.") || strings.Contains(frame.Function, "ctrlkit/internal/view.") {
				// The profile has only a sample, in which an object of that size is with this likelihood.
				size := float64(record.AllocBytes) / float64(max(record.AllocObjects, 1))
				bytes += int64(float64(record.InUseBytes()) / -math.Expm1(-max(size, 1)/float64(runtime.MemProfileRate)))
				break
			}
		}
	}
	return bytes
}

func TestNeitherALeaderNorAStandbyKeepsAnythingOfUsersThatHaveGone(t *testing.T) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 512
	synctest.Test(t, func(t *testing.T) {
		r := rigOn(testenv.NewRig(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})))
		cfg := usingSecrets()
		cfg.Manager = func(o *manager.Options) {
			o.LeaderElection, o.LeaderElectionID, o.LeaderElectionNamespace = true, "widgets", r.Namespace
		}
		r.startEverywhere(funcs{}, cfg)
		r.startEverywhere(funcs{}, cfg)
		churn := func(from, count int) int64 {
			for first := from; first < from+count; first += 50 {
				for i := range 50 {
					r.user(fmt.Sprint("w", first+i), r.secret(fmt.Sprint("s", first+i)).Name)
				}
				time.Sleep(time.Second)
				r.Must(r.Client().DeleteAllOf(t.Context(), &widget{}, client.InNamespace(r.Namespace)))
				time.Sleep(time.Second)
				r.Must(r.Client().DeleteAllOf(t.Context(), &corev1.Secret{}, client.InNamespace(r.Namespace)))
			}
			time.Sleep(5 * time.Minute)
			return heldByUses()
		}
		before, after := churn(0, 100), churn(100, *comingAndGoing)
		if t.Logf("%d bytes before, and %d after", before, after); after-before > 64<<10 {
			t.Errorf("%d users have left %d bytes", *comingAndGoing, after-before)
		}
	})
}

// before runs do just before the first request that matches, and lets the request go on afterwards.
func (r *rig) before(match func(kittest.Request) bool, do func()) {
	r.Inject(kittest.Fault{Match: match, Before: do})
}

func isRemoval(q kittest.Request) bool {
	return removesAHold(&http.Request{URL: new(wire.Behind(q).URL)}, wire.Behind(q).Body)
}

func marks(q kittest.Request) bool {
	return q.PatchType == types.MergePatchType && strings.Contains(wire.Behind(q).Body, "removing ")
}

// Shard b removes a hold, and a user of shard a comes at each point of that. Neither sees the other's changes to the Secret.
func TestAUserThatComesDuringAnotherShardsRemovalEndsUpWithTheHold(t *testing.T) {
	for point, match := range map[string]func(kittest.Request) bool{"before the mark": marks, "before the removal": isRemoval, "after it": nil} {
		t.Run(point, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				secret := r.secret("s")
				start(r, funcs{}, shardOf("b", usingSecrets()))
				last := r.ready(r.userIn("b", "last", "s"))
				start(r, funcs{}, shardOf("a", usingSecrets()))
				time.Sleep(time.Minute)
				defer r.HoldWatches("secrets")()
				come := func() { r.userIn("a", "new", "s"); time.Sleep(time.Second) }
				if match != nil {
					r.before(match, come)
				}
				r.remove(last)
				if time.Sleep(time.Minute); match == nil {
					come()
				}
				r.wantCalls("new", "create")
				r.wantFinalizers(secret, hold)
			})
		})
	}
}

// Each of these writes lands between a user's read of a Secret and its write to it.
func TestAUserDoesNotGoByAReadThatAnotherWriteHasOvertaken(t *testing.T) {
	marked := fmt.Sprintf(`{"metadata":{"finalizers":[%q],"annotations":{%[1]q:"removing T"}}}`, hold)
	for name, c := range map[string]struct{ found, meanwhile, reason string }{
		"the hold goes, and another mark lands": {marked, `{"metadata":{"finalizers":null}}`, "Reconciled"},
		"a mark lands on what has no hold":      {`{}`, fmt.Sprintf(`{"metadata":{"annotations":{%q:"removing T"}}}`, hold), "Reconciled"},
		"a teardown is recorded":                {`{}`, `{"metadata":{"annotations":{"ledger.ctrlkit.dev/1":"{\"of\":{\"uid\":\"UID\"},\"teardown\":\"1\"}"}}}`, "DependencyNotReady"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				secret := r.secret("s")
				start(r, funcs{}, usingSecrets())
				defer r.HoldWatches("secrets")()
				r.patch(secret, "%s", c.found)
				r.before(func(q kittest.Request) bool { return q.Name == "s" && q.IsWrite() }, func() {
					r.patch(secret, "%s", strings.Replace(c.meanwhile, "UID", string(secret.UID), 1))
				})
				w := r.user("a", "s")
				time.Sleep(time.Second)
				r.wantReason(w, c.reason)
				if got := testenv.Get(r, secret); (len(got.Finalizers) > 0) != (c.reason == "Reconciled") || got.Annotations[hold] != "" {
					r.T.Errorf("the Secret has %v and %v", got.Finalizers, got.Annotations)
				}
			})
		})
	}
}

func TestAClaimIsStoredBeforeItsHoldIsLookedAtAndCountsWhilePending(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		secret := r.secret("s")
		for _, shard := range []string{"a", "b"} {
			start(r, funcs{}, shardOf(shard, usingSecrets()))
		}
		last, w := r.ready(r.userIn("b", "last", "s")), r.ready(r.userIn("a", "moves", ""))
		time.Sleep(time.Minute)
		r.before(func(q kittest.Request) bool { return strings.Contains(wire.Behind(q).Body, "held") }, func() {
			r.remove(last)
			time.Sleep(time.Minute)
			r.wantFinalizers(secret, hold)
		})
		r.setValue(w, "s")
		time.Sleep(5 * time.Minute)
		r.wantReason(w, "Reconciled")
	})
}

func TestARemovalThatLandsLateDoesNotTakeALaterMarkForItsOwn(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		late := r.keepBack(removesAHold)
		start(r, funcs{}, usingSecrets())
		secret := r.secret("s")
		r.remove(r.ready(r.user("a", "s")))
		land := receive(r, "the removal", late)
		time.Sleep(time.Minute)
		w := r.ready(r.user("b", "s"))
		r.Inject(kittest.Fault{Match: marks, After: func() {
			land()
			r.wantFinalizers(secret, hold)
		}})
		r.remove(w)
		time.Sleep(time.Minute)
		r.wantUntouched(secret)
	})
}

func TestADropThatLandsLateDoesNotTakeTheClaimOfAUserThatHasMovedBack(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		late := r.keepBack(func(_ *http.Request, body string) bool {
			return strings.Contains(body, "second") && strings.Contains(body, "held") && !strings.Contains(body, "first")
		})
		start(r, funcs{}, usingSecrets())
		r.secret("first")
		r.secret("second")
		w := r.ready(r.user("a", "first"))
		for _, value := range []string{"second", "first"} {
			r.setValue(w, value)
			time.Sleep(time.Minute)
		}
		defer r.HoldWatches("widgets")()
		receive(r, "the drop", late)()
		r.wantContains(testenv.Get(r, w).Annotations[ledgerKey], "first")
	})
}

func TestAProcessKnowsTheClaimsThatItHasStoredThoughItsWatchLags(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.startEverywhere(funcs{OnCreateOrUpdate: does(func(context.Context, *request) error { time.Sleep(time.Minute); return nil })}, usingSecrets())
		secret := r.secret("s")
		time.Sleep(time.Second)
		r.before(func(q kittest.Request) bool { return q.Name == "a" }, func() { r.T.Cleanup(r.HoldWatches("widgets")) })
		r.user("a", "s")
		time.Sleep(time.Second)
		r.remove(secret)
		time.Sleep(30 * time.Second)
		r.wantCalls("a", "create")
		r.wantFinalizers(secret, hold)
		time.Sleep(time.Minute)
	})
}

func TestARemovalThatLandsLateCannotTakeTheHoldOfAUserThatHasWaited(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		late := r.keepBack(removesAHold)
		r.startEverywhere(funcs{}, usingSecrets())
		secret, first := r.secret("s"), r.ready(r.user("a", "s"))
		next := r.reaches(r.user("b", "s missing"), "DependencyNotReady")
		r.remove(first)
		land := receive(r, "the removal", late)
		r.setValue(next, "s")
		r.ready(next)
		defer r.HoldWatches("secrets")()
		land()
		r.wantFinalizers(secret, hold)
	})
}

func TestANewProcessDoesNotTrustAHoldThatTheLastOneMayStillRemove(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		late := r.keepBack(removesAHold)
		c, secret := r.startEverywhere(funcs{}, usingSecrets()), r.secret("s")
		first := r.ready(r.user("a", "s"))
		outage := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "s" && q.IsWrite() }, Refuse: http.StatusServiceUnavailable, Times: -1})
		r.remove(first)
		r.Gone(first)
		r.stop(c)
		outage.Remove()
		next := testenv.Create(r, &widget{ObjectMeta: r.Meta("b", ours), Spec: specOf("s")})
		r.startEverywhere(funcs{}, usingSecrets())
		r.ready(next)
		defer r.HoldWatches("secrets")()
		receive(r, "the removal", late)()
		r.wantFinalizers(secret, hold)
	})
}

func TestATeardownWhoseReleaseSeemsToFailEndsAsDeletedAndTakesNoUserMeanwhile(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg := usual()
		cfg.TearDownIf = func(w *widget) bool { return w.Spec.Size > 0 }
		cfg.Uses = []ctrlkit.Use[*widget]{{Kind: &widget{}, Keys: func(w *widget) []client.ObjectKey {
			return map[string][]client.ObjectKey{"user": {{Name: "used"}}}[w.Name]
		}}}
		start(r, funcs{}, cfg)
		used := r.ready(r.widget("used"))
		r.Inject(kittest.Fault{Refuse: 503, Match: func(q kittest.Request) bool {
			return strings.Contains(wire.Behind(q).Body, `"remove","path":"/metadata/finalizers`)
		}, Before: func() { r.patch(used, `{"metadata":{"finalizers":null,"annotations":null}}`) }})
		r.Inject(kittest.Fault{Refuse: 503, Match: func(q kittest.Request) bool { return q.Verb == "get" && q.Name == "used" }})
		r.patch(used, `{"spec":{"size":1}}`)
		time.Sleep(time.Minute)
		if used = testenv.Get(r, used); readiness(used).Reason != "Deleted" || len(r.Logged("remove finalizer")) == 0 {
			r.T.Errorf("it has %+v", readiness(used))
		}

		// As a crash would leave it.
		used.Status.Conditions[0].Reason = "DeleteFailed"
		r.Must(r.Client().Status().Update(r.T.Context(), used))
		r.reaches(r.widget("user"), "DependencyNotReady")
	})
}
