package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// This file tests who counts as a user, and holds_test.go when a hold comes off.

// ledgerKey is stored in clusters, so this value can never change.
const ledgerKey = "ledger.ctrlkit.dev/378ff91dd0"

func (r *rig) exists(obj client.Object) bool {
	err := r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(obj), r.metadataOf(obj))
	r.Check(client.IgnoreNotFound(err))
	return !apierrors.IsNotFound(err)
}

// replace takes off all that the kit has put on obj, as kubectl replace does.
func (r *rig) replace(obj client.Object) {
	r.patch(obj, `{"metadata":{"finalizers":null,"annotations":null}}`)
}

func (r *rig) wantReason(w *widget, reason string) {
	r.T.Helper()
	if got := readiness(testenv.Get(r, w)); got.Reason != reason {
		r.T.Errorf("%s has %+v, want the reason %s", w.Name, got, reason)
	}
}

func shardOf(name string, cfg config) config {
	cfg.Selector = labels.SelectorFromSet(labels.Set{"shard": name})
	return cfg
}

func (r *rig) userIn(shard, name, uses string) *widget {
	w := &widget{ObjectMeta: r.Meta(name), Spec: specOf(uses)}
	w.Labels = map[string]string{"shard": shard}
	return testenv.Create(r, w)
}

// slow delays the requests of the next controller that match.
func (r *rig) slow(delay time.Duration, match func(*http.Request) bool) {
	r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if match(req) {
			select {
			case <-time.After(delay):
			case <-req.Context().Done():
			}
		}
		return next.RoundTrip(req)
	})
}

func listsWidgets(req *http.Request) bool {
	return strings.HasSuffix(req.URL.Path, "/widgets") && !req.URL.Query().Has("watch")
}

// unreadyIfSized keeps an object pending while it has a size.
var unreadyIfSized = funcs{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
	if req.Object.Spec.Size > 0 {
		return ctrlkit.Pending("resizing", 0), nil
	}
	return ctrlkit.Done(), nil
}}

func TestAStrippedFinalizerIsPutBackWhateverTheGateSays(t *testing.T) {
	for name, strip := range map[string]func(*rig, client.Object){"with the ledger": (*rig).replace, "alone": (*rig).forceOff} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			start(r, unreadyIfSized, using(&widget{}, "Ready"))
			network, subnet := r.user("network", ""), r.ready(r.user("subnet", "network"))
			r.patch(network, `{"spec":{"size":1}}`)
			r.reaches(subnet, "DependencyNotReady")
			strip(r, subnet)
			waitHolds(r, subnet, ours)
			r.wantFinalizers(network, ours, hold)
			r.remove(subnet)
			if r.Gone(subnet); !slices.Contains(r.callsOf("subnet"), "delete") {
				t.Errorf("calls: %v", r.callsOf("subnet"))
			}
			waitHolds(r, network, ours)
		})
	}
}

func TestAUserGetsNoClaimOnAnObjectWhoseDeleteIsRunning(t *testing.T) {
	r, deleting := newRig(t), newGate()
	start(r, funcs{OnDelete: does(func(ctx context.Context, _ *request) error { return deleting.wait(ctx) })}, using(&widget{}, "Ready"))
	dying, w := r.ready(r.user("dying", "")), r.ready(r.user("a", ""))
	r.remove(dying)
	receive(r, "the Delete", deleting.entered)
	r.Eventually("the watch of what is used has caught up", func() bool {
		return strings.Contains(readiness(r.reaches(r.user(fmt.Sprint("probe-", len(r.Requests())), "dying"), "DependencyNotReady")).Message, "being deleted")
	})
	r.setValue(w, "dying")
	r.reaches(w, "DependencyNotReady")
	r.wantCalls("a", "create")
	deleting.open()
}

func TestAMoveLetsGoOnlyOnceAPassWithTheNewKeysIsDone(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, unreadyIfSized, usingSecrets())
		old, w := r.secret("old"), r.ready(r.user("a", "old"))
		r.patch(w, `{"spec":{"value":"new","size":1}}`)
		time.Sleep(time.Minute)
		r.wantFinalizers(old, hold)
		next := r.secret("new")
		time.Sleep(time.Minute)
		r.wantReason(w, "Pending")
		r.wantFinalizers(old, hold)
		r.patch(w, `{"spec":{"size":0}}`)
		time.Sleep(time.Second)
		r.wantFinalizers(old)
		r.wantFinalizers(next, hold)
	})
}

func TestATeardownLetsNoNewUserIn(t *testing.T) {
	for _, condition := range []string{"Ready", ""} {
		t.Run("Condition="+condition, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				cfg, deleting := using(&widget{}, condition), newGate()
				cfg.TearDownIf = func(w *widget) bool { return w.Labels["off"] != "" }
				start(r, funcs{OnDelete: does(func(ctx context.Context, req *request) error {
					req.Object.Status.Value = "emptying"
					return errors.Join(req.SaveStatus(ctx), deleting.wait(ctx))
				})}, cfg)
				network := r.ready(r.user("network", ""))
				r.patch(network, `{"metadata":{"labels":{"off":"yes"}}}`)
				receive(r, "the Delete", deleting.entered)
				late := r.user("late", "network")
				time.Sleep(time.Minute)
				deleting.open()
				time.Sleep(time.Minute)
				r.wantCalls("late")
				r.wantFinalizers(network)
				r.patch(network, `{"metadata":{"labels":null}}`)
				r.ready(late)
			})
		})
	}
}

func TestAUserThatIsSlowToStoreItsClaimDoesNotRunWithoutWhatAnotherShardHasLetGo(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		secret := r.secret("s")
		start(r, funcs{}, shardOf("b", usingSecrets()))
		last := r.ready(r.userIn("b", "last", "s"))
		r.slow(10*time.Second, func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/widgets/new") })
		start(r, funcs{}, shardOf("a", usingSecrets()))
		w := r.userIn("a", "new", "s")
		time.Sleep(time.Second)
		defer r.HoldWatches("secrets")()
		r.remove(secret)
		r.remove(last)
		time.Sleep(5 * time.Minute)
		if r.exists(secret) {
			r.T.Error("the Secret is still there")
		}
		r.wantReason(w, "DependencyNotReady")
		r.wantCalls("new")
	})
}

func TestAnEdgeThatWouldCloseACycleIsRefused(t *testing.T) {
	for _, c := range []struct {
		length    int
		condition string
	}{{2, ""}, {4, ""}, {2, "Ready"}, {4, "Ready"}} {
		t.Run(fmt.Sprint(c.length, c.condition), func(t *testing.T) {
			r, length := newRig(t), c.length
			start(r, funcs{}, using(&widget{}, c.condition))
			ring := []*widget{r.ready(r.user("w0", ""))}
			for i := 1; i < length; i++ {
				ring = append(ring, r.ready(r.user(fmt.Sprint("w", i), ring[i-1].Name)))
			}
			r.setValue(ring[0], ring[length-1].Name)
			r.wantContains(readiness(r.reaches(ring[0], "Failed")).Message, "/w1, which uses this object", "remove one of the references")
			for _, w := range ring {
				r.remove(w)
			}
			r.Gone(ring[0])
		})
	}
}

func TestAKindThatLeavesUsesLosesItsHolds(t *testing.T) {
	for name, cfg := range map[string]config{"as the last": usual(), "for another": using(&corev1.ConfigMap{}, "")} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c := start(r, funcs{}, usingSecrets())
			ofLive, ofDeleted := r.secret("s"), r.secret("t")
			testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("s")})
			live, deleted := r.ready(r.user("a", "s")), r.ready(r.user("b", "t"))
			r.stop(c)
			r.remove(deleted)
			start(r, funcs{}, cfg)
			waitHolds(r, ofLive)
			waitHolds(r, ofDeleted)
			r.waitFor(live, func(w *widget) bool { return !strings.Contains(w.Annotations[ledgerKey], "Secret") })
		})
	}
}

func TestAHeldObjectsConditionNamesAFewOfItsUsers(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, using(&widget{}, "Ready"))
	network := r.user("network", "")
	for i := range 7 {
		r.ready(r.user(fmt.Sprint("w", i), "network"))
	}
	r.remove(network)
	want := strings.ReplaceAll("used by Widget N/w0, N/w1, N/w2, N/w3, N/w4, and 2 more", "N/", r.Namespace+"/")
	r.waitFor(network, func(w *widget) bool { return readiness(w).Message == want })
}

func TestReleaseTakesTheHoldsOffThatNoOtherUserNeeds(t *testing.T) {
	r := newRig(t)
	testenv.Create(r, &widget{ObjectMeta: metav1.ObjectMeta{Namespace: testenv.Namespace(t, r.Cluster), Name: "of-another-installation", Finalizers: []string{ours}}})
	c := start(r, funcs{}, usingSecrets())
	own, common := r.secret("own"), r.secret("common")
	a, b := r.ready(r.userIn("a", "a", "own common")), r.ready(r.userIn("b", "b", "common"))
	r.stop(c)
	release := func(opts ...client.ListOption) {
		released, err := ctrlkit.Release(t.Context(), r.Client(), &widget{}, ours, append(opts, client.InNamespace(r.Namespace))...)
		if r.Must(err); released != 1 {
			t.Errorf("released %d", released)
		}
	}
	release(client.MatchingLabels{"shard": "a"})
	r.wantFinalizers(own)
	r.wantFinalizers(common, hold)
	release()
	r.wantFinalizers(common)
	for _, w := range []*widget{a, b} {
		if left := testenv.Get(r, w); len(left.Finalizers)+len(left.Annotations) > 0 {
			t.Errorf("%s has %v and %v", w.Name, left.Finalizers, left.Annotations)
		}
	}
}

func TestAUserThatDoesNotDecodeKeepsJustItsOwnHolds(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{}, usingSecrets())
		its, other := r.secret("its"), r.secret("other")
		broken, sound := r.ready(r.user("a", "its")), r.ready(r.user("b", "other"))
		r.setInterval(broken, "1d")
		r.remove(sound)
		time.Sleep(time.Minute)
		r.wantFinalizers(its, hold)
		r.wantFinalizers(other)
		r.remove(broken)
		r.forceOff(broken)
		time.Sleep(time.Minute)
		r.wantFinalizers(its)
	})
}

func (r *rig) setLedger(w *widget, text string) {
	r.patch(w, `{"metadata":{"annotations":{%q:%q}}}`, ledgerKey, text)
}

func TestALedgerThatCannotBeReadStopsItsObjectAloneUntilItIsMended(t *testing.T) {
	for says, spoil := range map[string]func(good string) string{
		"it is not the JSON of a ledger":     func(string) string { return "\x7f{" },
		"the limit is 65536":                 func(good string) string { return good + strings.Repeat(" ", 1<<16) },
		"it has the version 3":               func(good string) string { return strings.Replace(good, `"v":2`, `"v":3`, 1) },
		"an entry that this release does no": func(good string) string { return strings.Replace(good, `"uses"`, `"needs"`, 1) },
	} {
		t.Run(says, func(t *testing.T) {
			r := newRig(t)
			start(r, funcs{}, usingSecrets())
			secret, w := r.secret("s"), r.ready(r.user("a", "s"))
			r.patch(w, `{"metadata":{"annotations":{%q:"%s"}}}`, ledgerKey, strings.ReplaceAll(spoil(w.Annotations[ledgerKey]), `"`, `\"`))
			r.wantContains(readiness(r.reaches(w, "BadLedger")).Message, ledgerKey, says, "remove it")
			r.remove(w)
			r.remove(secret)
			other := r.secret("t")
			r.remove(r.ready(r.user("b", "t")))
			waitHolds(r, other)
			r.wantCalls("a", "create")
			r.wantFinalizers(secret, hold)
			r.patch(w, `{"metadata":{"annotations":null}}`)
			r.Gone(secret)
			r.wantCalls("a", "create", "delete")
		})
	}
}

func TestAForgedOrCopiedLedgerHoldsNothing(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{}, usingSecrets())
		r.secret("s")
		original := r.ready(r.user("original", "s"))
		victims := []client.Object{r.secret("victim"), testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("victim", foreign)})}
		copied := &widget{ObjectMeta: r.Meta("copied"), Spec: specOf("missing")}
		copied.Annotations = original.Annotations
		testenv.Create(r, copied)
		forger := r.ready(r.user("forger", ""))
		claim := func(kind, namespace string) string {
			return fmt.Sprintf(`{"kind":%q,"ns":%q,"name":"victim","state":"held"}`, kind, namespace)
		}
		claims := strings.Join([]string{claim("Secret", r.Namespace), claim("ConfigMap", r.Namespace), claim("Secret", ""), claim("Unknown.example.com", "x")}, ",")
		r.setLedger(forger, strings.TrimSuffix(forger.Annotations[ledgerKey], "}")+`,"uses":[`+claims+`]}`)
		time.Sleep(time.Minute)
		r.patch(forger, `{"spec":{"size":1}}`)
		time.Sleep(time.Minute)
		r.wantReason(forger, "Reconciled")
		r.wantFinalizers(copied)
		r.wantWrites("victim", 0)
		r.wantFinalizers(victims[1], foreign)
		if got := testenv.Get(r, forger).Annotations[ledgerKey]; got != forger.Annotations[ledgerKey] {
			r.T.Errorf("the ledger is %s", got)
		}
	})
}

func TestALedgersChangeWakesNoFunctionAndEndsNoRest(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
			if req.Object.Name == "resting" {
				return &ctrlkit.Failure{Err: errors.New("throttled"), RetryAfter: time.Hour}
			}
			return nil
		})}, usingSecrets())
		for _, w := range []*widget{r.ready(r.user("idle", "")), r.reaches(r.user("resting", ""), "Failed")} {
			r.patch(w, `{"metadata":{"annotations":{"ledger.ctrlkit.dev/0123456789":"{}"}}}`)
			time.Sleep(time.Minute)
			r.wantCalls(w.Name, "create")
		}
	})
}

func TestAUserCostsOneWriteMoreAndARestartNone(t *testing.T) {
	r := newRig(t)
	r.secret("s") // before the start, so that the user cannot be seen first
	c := start(r, funcs{}, usingSecrets())
	r.ready(r.user("a", "s"))
	r.wantWrites("a", 3)
	r.stop(c)
	reads := r.reads("s")
	start(r, funcs{}, usingSecrets())
	r.settle()
	r.wantWrites("a", 3)
	if r.wantWrites("s", 1); r.reads("s") != reads {
		t.Error("the restart has read the Secret")
	}
}

func TestAControllerWithOnlyAFinalizerStoresNoLedger(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, usual())
	if w := r.ready(r.widget("a")); len(w.Annotations) > 0 {
		t.Errorf("annotations: %v", w.Annotations)
	}
}

func TestNoFunctionRunsIfAWebhookDropsTheLedger(t *testing.T) {
	r := newRig(t)
	r.secret("s")
	testenv.Webhook(t, r.Cluster, r.Namespace, "widgets", func(_ admission.Request, obj *unstructured.Unstructured) error {
		obj.SetAnnotations(nil)
		return nil
	})
	start(r, funcs{}, usingSecrets())
	r.wantContains(readiness(r.reaches(r.user("a", "s"), "Failed")).Message, ledgerKey, "look for a mutating webhook")
	r.wantCalls("a")
}

func TestAReleaseThatLandsLateDoesNotEndTheNextTeardown(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg, deleting := usual(), atomic.Int32{}
		cfg.TearDownIf = func(w *widget) bool { return w.Labels["off"] != "" }
		late := r.keepBack(func(req *http.Request, body string) bool {
			return strings.Contains(body, `"remove","path":"/metadata/finalizers`)
		})
		start(r, funcs{OnDelete: func(context.Context, *request) (ctrlkit.Action, error) {
			if deleting.Add(1) > 1 {
				return ctrlkit.Pending("emptying", 0), nil
			}
			return ctrlkit.Done(), nil
		}}, cfg)
		w := r.ready(r.widget("a"))
		for _, labels := range []string{`{"off":"yes"}`, "null", `{"off":"yes"}`} {
			r.patch(w, `{"metadata":{"labels":%s}}`, labels)
			time.Sleep(time.Minute)
		}
		receive(r, "the release", late)()
		r.wantFinalizers(w, ours)
	})
}

func TestAMoveThatOvertakesTheGateLetsGoOfTheOldObject(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, usingSecrets())
	old, next, w := r.secret("old"), r.secret("next"), &widget{ObjectMeta: r.Meta("a")}
	r.ready(r.user("a", "old"))
	r.secret("brief")
	r.Inject(kittest.Fault{Before: func() { r.setValue(w, "next") }})
	r.setValue(w, "old brief")
	waitHolds(r, next, hold)
	waitHolds(r, old)
}

func TestAReplaceThatAlsoBeginsATeardownStillGetsItsDelete(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg, secret := usingSecrets(), r.secret("s")
		cfg.TearDownIf = func(w *widget) bool { return w.Spec.Size > 0 }
		start(r, funcs{OnDelete: does(func(context.Context, *request) error { r.wantFinalizers(secret, hold); return nil })}, cfg)
		w := r.ready(r.user("a", "s"))
		r.patch(w, `{"metadata":{"finalizers":null,"annotations":null},"spec":{"size":1}}`)
		time.Sleep(time.Minute)
		r.wantCalls("a", "create", "delete")
		r.wantFinalizers(w)
		r.wantUntouched(secret)
	})
}

func TestAFinalizerThatIsForcedOffDuringATeardownStaysOffAndTakesItsClaimsAlong(t *testing.T) {
	for name, strip := range map[string]func(*rig, client.Object){"with the ledger": (*rig).replace, "alone": (*rig).forceOff} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				cfg, secret := usingSecrets(), r.secret("s")
				cfg.TearDownIf = func(w *widget) bool { return w.Spec.Size > 0 }
				start(r, funcs{OnDelete: returns(ctrlkit.Pending("stuck", 0), nil)}, cfg)
				w := r.ready(r.user("a", "s"))
				r.patch(w, `{"spec":{"size":1}}`)
				time.Sleep(time.Second)
				strip(r, w)
				time.Sleep(time.Minute)
				r.patch(w, `{"spec":{"size":2}}`)
				time.Sleep(time.Minute)
				if got := testenv.Get(r, w); len(got.Finalizers) > 0 || got.Annotations[ledgerKey] != "" {
					r.T.Errorf("it has %v and %v", got.Finalizers, got.Annotations)
				}
				r.wantUntouched(secret)
			})
		})
	}
}

func TestWhatADeletedUserHasComeToNameIsHeldForItsDelete(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnDelete: returns(ctrlkit.Pending("the credentials are refused", 0), nil)}, usingSecrets())
	r.secret("old")
	next, w := r.secret("next"), r.ready(r.user("a", "old"))
	r.remove(w)
	r.reaches(w, "Deleting")
	r.setValue(w, "next")
	waitHolds(r, next, hold)
}

func TestReleaseFindsTheHoldOfAUserThatWasPausedWhenTheFinalizerWasRenamed(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		cfg := usingSecrets()
		cfg.PauseIf = func(w *widget) bool { return w.Spec.Size > 0 }
		c, secret := start(r, funcs{}, cfg), r.secret("s")
		r.patch(r.ready(r.user("a", "s")), `{"spec":{"size":1}}`)
		r.stop(c)
		cfg.Finalizer, cfg.FormerFinalizers = "test.ctrlkit.dev/renamed", []string{ours}
		c = start(r, funcs{}, cfg)
		time.Sleep(time.Minute)
		r.stop(c)
		_, err := ctrlkit.Release(r.T.Context(), r.Client(), &widget{}, ours)
		r.Must(err)
		r.wantUntouched(secret)
	})
}

func TestAReadyObjectTakesUsersWhateverItsReason(t *testing.T) {
	r := newRig(t)
	start(r, funcs{OnCreateOrUpdate: returns(ctrlkit.Done().WithReason("InUse"), nil)}, using(&widget{}, "Ready"))
	r.user("network", "")
	r.reaches(r.user("subnet", "network"), "InUse")
}

func TestAnObjectThatNeverGotItsHoldGoesWithNoDelete(t *testing.T) {
	r := newRig(t)
	secret := r.secret("s")
	start(r, funcs{}, usingSecrets())
	r.before(func(q kittest.Request) bool { return q.Name == "s" }, func() { r.remove(secret) })
	w := r.reaches(r.user("a", "s"), "DependencyNotReady")
	r.wantFinalizers(w, ours)
	r.remove(w)
	r.Gone(w)
	r.wantCalls("a")
}
