package ctrlkit_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests use a Secret outside Namespaces, where no watch finds a hold at the start.

// usingAFarSecret returns such a Secret, and the config of widgets that use it while their value has the word "far".
func (r *rig) usingAFarSecret() (*corev1.Secret, config) {
	// In a shared namespace, another test's controller would see the hold, and take it off.
	far := testenv.Create(r, &corev1.Namespace{ObjectMeta: metaIn("", r.Namespace+"-far")})
	secret, cfg := testenv.Create(r, &corev1.Secret{ObjectMeta: metaIn(far.Name, "far")}), usual()
	cfg.TearDownIf = func(w *widget) bool { return w.Spec.Size > 0 }
	cfg.Uses = []ctrlkit.Use[*widget]{{Kind: &corev1.Secret{}, Keys: func(w *widget) (keys []client.ObjectKey) {
		for name := range strings.FieldsSeq(w.Spec.Value) {
			keys = append(keys, client.ObjectKey{Namespace: w.Namespace + "-far", Name: name})
		}
		return keys
	}}}
	return secret, cfg
}

func (r *rig) hasLetGo(w *widget) bool {
	found := &widget{}
	r.Check(client.IgnoreNotFound(r.Client().Get(r.T.Context(), client.ObjectKeyFromObject(w), found)))
	return !strings.Contains(found.Annotations[ledgerKey], `"Secret"`)
}

func TestAHoldOutsideNamespacesComesOffWhereverTheControllerIsKilled(t *testing.T) {
	for how, letGo := range map[string]func(*rig, *widget){
		"deleted":   func(r *rig, w *widget) { r.remove(w) },
		"torn down": func(r *rig, w *widget) { r.patch(w, `{"spec":{"size":1}}`) },
		"moved":     func(r *rig, w *widget) { r.setValue(w, "") },
	} {
		t.Run(how, func(t *testing.T) {
			const most = 9
			for killAt := 1; killAt <= most; killAt++ {
				t.Run(fmt.Sprint(killAt), func(t *testing.T) {
					if killed := letGoOfAFarSecret(newRig(t), letGo, killAt); killed && killAt == most {
						t.Error("there are further requests to try")
					}
				})
			}
		})
	}
}

// letGoOfAFarSecret kills the controller in place of one request, and reports whether it came to that.
func letGoOfAFarSecret(r *rig, letGo func(*rig, *widget), killAt int) (killed bool) {
	secret, cfg := r.usingAFarSecret()
	needsIt := funcs{OnDelete: does(func(ctx context.Context, _ *request) error {
		found := &corev1.Secret{}
		if err := r.Client().Get(ctx, client.ObjectKeyFromObject(secret), found); err == nil && len(found.Finalizers) == 0 {
			r.T.Error("Delete runs without the hold")
		}
		return nil
	})}
	life, kill := context.WithCancel(context.Background())
	defer kill()
	var tap wire.Tap
	first := cfg
	first.Scheme, first.Namespaces = testapi.Scheme(), []string{r.Namespace}
	c, err := ctrlkit.Start(r.Context(), tap.WrapUntil(life, r.Server), needsIt, first)
	r.Must(err)
	w := r.ready(r.user("a", "far"))
	var requests atomic.Int32
	tap.Inject(wire.Fault{Before: kill, Match: func(q wire.Request) bool {
		return q.Name != "" && q.Resource != "events" && int(requests.Add(1)) == killAt
	}})
	letGo(r, w)
	r.Eventually("the kill, or the end", func() bool { return life.Err() != nil || r.hasLetGo(w) })
	killed = life.Err() != nil
	kill()
	_ = c.Stop(life) // which gives it no time
	<-c.Done()

	start(r, needsIt, cfg)
	r.Eventually("the user has let go", func() bool { return r.hasLetGo(w) })
	r.wantUntouched(secret)
	return killed
}

func TestAHoldOutsideNamespacesStaysForAnotherUser(t *testing.T) {
	r := newRig(t)
	secret, cfg := r.usingAFarSecret()
	start(r, funcs{}, cfg)
	a, b := r.ready(r.user("a", "far")), r.ready(r.user("b", "far"))
	r.remove(a)
	r.Gone(a)
	r.wantFinalizers(secret, hold)
	r.remove(b)
	r.Gone(b)
	r.wantUntouched(secret)
}

func TestAUserWaitsWhileItsHoldOutsideNamespacesCannotComeOff(t *testing.T) {
	for _, then := range []string{"it works again", "it is forbidden", "it may not be watched", "its kind has gone", "its kind has left Uses", "the teardown is called off", "Release"} {
		t.Run(then, func(t *testing.T) {
			r := newRig(t)
			secret, cfg := r.usingAFarSecret()
			c := start(r, funcs{}, cfg)
			w := r.ready(r.user("a", "far"))
			writesSecret := func(q kittest.Request) bool { return q.IsWrite() && q.Resource == "secrets" }
			outage := r.Inject(kittest.Fault{Match: writesSecret, Refuse: http.StatusInternalServerError, Times: -1})
			r.patch(w, `{"spec":{"size":1}}`)
			r.wantContains(readiness(r.reaches(w, "Deleting")).Message, "taking the hold off Secret "+secret.Namespace, "500")
			switch then {
			case "it works again":
				outage.Remove()
				waitHolds(r, w)
				r.wantUntouched(secret)
				r.wantCalls("a", "create", "delete")
			case "it is forbidden":
				r.Inject(kittest.Fault{Match: writesSecret, Refuse: http.StatusForbidden, Times: -1})
				outage.Remove()
				waitHolds(r, w)
				r.wantContains(r.warning("a", "HoldLeft").Note, hold)
			case "it may not be watched", "its kind has gone":
				r.stop(c)
				code := map[bool]int{true: http.StatusNotFound, false: http.StatusForbidden}[then == "its kind has gone"]
				refusal := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Namespace == secret.Namespace }, Refuse: code, Times: -1})
				start(r, funcs{}, cfg)
				if waitHolds(r, w); code == http.StatusForbidden {
					r.wantContains(r.warning("a", "HoldLeft").Note, hold)
					return
				}
				outage.Remove()
				refusal.Remove() // it was only a passing 404
				waitHolds(r, secret)
			case "its kind has left Uses":
				r.stop(c)
				r.patch(w, `{"spec":{"size":0}}`)
				outage.Remove()
				start(r, funcs{}, usual())
				r.Eventually("the user has let go", func() bool { return r.hasLetGo(w) })
				r.wantUntouched(secret)
			case "the teardown is called off":
				r.patch(w, `{"spec":{"size":0}}`)
				r.ready(w)
				outage.Remove()
				r.wantFinalizers(secret, hold)
				r.remove(w)
				r.Gone(w)
				r.wantCalls("a", "create", "delete", "create", "delete")
			case "Release":
				r.stop(c)
				_, err := ctrlkit.Release(t.Context(), r.Client(), &widget{}, ours, client.InNamespace(r.Namespace))
				r.Must(err)
				r.wantUntouched(secret)
			}
		})
	}
}

func TestADroppedHoldComesOffAfterARestartThoughItsUserIsPaused(t *testing.T) {
	r := newRig(t)
	secret, cfg := r.usingAFarSecret()
	cfg.PauseIf = func(w *widget) bool { return w.Spec.Value == "paused" }
	c := start(r, funcs{}, cfg)
	w := r.ready(r.user("a", "far"))
	outage := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.IsWrite() && q.Resource == "secrets" }, Refuse: http.StatusInternalServerError, Times: -1})
	r.setValue(w, "")
	r.waitFor(w, func(w *widget) bool { return strings.Contains(w.Annotations[ledgerKey], `"dropped"`) })
	r.stop(c)
	r.setValue(w, "paused")
	outage.Remove()
	start(r, funcs{}, cfg)
	waitHolds(r, secret)
}

func TestToLetGoOutsideNamespacesCostsTheUserOneWriteMore(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		_, cfg := r.usingAFarSecret()
		start(r, funcs{}, cfg)
		w := r.ready(r.user("a", "far"))
		before := len(r.writesTo("a"))
		r.remove(w)
		r.Gone(w)
		r.wantWrites("a", before+2)
	})
}

func TestWhatDeleteHasSaidOutlastsTheWaitForAHold(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		_, cfg := r.usingAFarSecret()
		hibernates := funcs{OnDelete: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			req.Object.Status.Note = "asleep"
			return ctrlkit.Done().WithReason("Hibernated"), nil
		}}
		c := start(r, hibernates, cfg)
		w := r.ready(r.user("a", "far"))
		outage := r.Inject(kittest.Fault{Match: isStatus, Refuse: http.StatusInternalServerError, Times: -1})
		r.patch(w, `{"spec":{"size":1}}`)
		r.Eventually("a status is refused", func() bool { return outage.Fired() > 0 })
		r.stop(c)
		outage.Remove()
		start(r, hibernates, cfg)
		waitHolds(r, w)
		if r.wantReason(w, "Hibernated"); testenv.Get(r, w).Status.Note != "asleep" {
			t.Error("the status of Delete is lost")
		}
	})
}

// withASlowCensus starts two shards, of which "b" keeps using the far Secret, and whose lists of users take two seconds.
func (r *rig) withASlowCensus(reconciler funcs) {
	_, cfg := r.usingAFarSecret()
	r.slow(2*time.Second, func(req *http.Request) bool {
		return listsWidgets(req) && !strings.Contains(req.URL.Path, "/namespaces/")
	})
	start(r, reconciler, shardOf("a", cfg))
	start(r, funcs{}, shardOf("b", cfg))
	r.ready(r.userIn("b", "stays", "far"))
}

func TestAUserDoesNotWaitForThoseThatLeaveAfterIt(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.withASlowCensus(funcs{})
		var users []*widget
		for i := range 20 {
			users = append(users, r.userIn("a", fmt.Sprint("user-", i), "far"))
			time.Sleep(10 * time.Millisecond)
			r.remove(users[i])
			if time.Sleep(1003 * time.Millisecond); i >= 6 && r.exists(users[i-6]) {
				t.Errorf("user %d is still there", i-6)
			}
		}
	})
}

func TestAUserIsWokenByAJudgementThatEndsDuringItsPass(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var isDeleted atomic.Bool
		r.slow(3*time.Second, func(req *http.Request) bool { return isDeleted.Load() && req.Method == http.MethodPatch })
		r.withASlowCensus(funcs{OnDelete: does(func(context.Context, *request) error { isDeleted.Store(true); return nil })})
		w := r.ready(r.userIn("a", "a", "far"))
		time.Sleep(time.Minute)
		for _, value := range []string{"", "far missing"} {
			r.setValue(w, value)
			time.Sleep(100 * time.Millisecond)
		}
		r.remove(w)
		if time.Sleep(20 * time.Second); r.exists(w) {
			t.Error("the user is still there")
		}
	})
}
