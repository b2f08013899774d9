package queue

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

var key = client.ObjectKey{Name: "a"}

func copyOf(uid types.UID, resourceVersion string) client.Object {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: key.Name, UID: uid, ResourceVersion: resourceVersion}}
}

// worker runs a queue and its records on a fake clock, and logs its turns.
type worker struct {
	*Queue
	records object.Store
	t       *testing.T
	began   time.Time

	mu        sync.Mutex
	observed  string
	turns     []string
	forgotten []types.UID
}

// run calls test with a queue whose first turn does first.
func run(t *testing.T, debounce time.Duration, first func(*worker, *Turn), test func(*worker)) {
	synctest.Test(t, func(t *testing.T) {
		w := &worker{t: t, began: time.Now()}
		w.Queue = New(debounce, func(uid types.UID) {
			w.forgotten = append(w.forgotten, uid)
			w.records.Forget(uid, nil)
		})
		queue := w.Open("")
		defer queue.ShutDown()
		go func() {
			for {
				request, _, shutdown := queue.GetWithPriority()
				if shutdown {
					return
				}
				turn := w.Turn(request.NamespacedName)
				obj, stale := w.records.Get(turn.UID).Newest()
				turn.MarkSeen(string(turn.UID), obj.GetResourceVersion())
				line := time.Since(w.began).String() + " " + string(turn.Trigger) + " v" + obj.GetResourceVersion()
				if stale {
					w.reply(obj)
					line += " stale"
				}
				w.mu.Lock()
				w.turns = append(w.turns, line)
				w.mu.Unlock()
				if first != nil {
					first(w, turn)
					first = nil
				}
				queue.Done(request)
			}
		}()
		test(w)
	})
}

func (w *worker) reply(obj client.Object) {
	_, _ = w.records.Get(obj.GetUID()).Exchange(func() (client.Object, error) { return obj, nil })
}

func (w *worker) observe(uid types.UID, resourceVersion string) {
	cause := Cause{Trigger: Create, Subject: string(uid), Version: resourceVersion}
	if w.UID(key) == uid {
		cause.Trigger, cause.Rewound = Update, object.Covers(w.observed, resourceVersion)
	}
	w.mu.Lock()
	w.observed = resourceVersion
	w.mu.Unlock()
	w.Add(key, uid)
	w.records.Observe(copyOf(uid, resourceVersion), cause.Rewound)
	w.WakeUID(uid, cause)
}

func (w *worker) event(uid types.UID, resourceVersion string) {
	w.observe(uid, resourceVersion)
	synctest.Wait()
}

func (w *worker) want(turns ...string) {
	w.t.Helper()
	time.Sleep(time.Hour)
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Equal(w.turns, turns) {
		w.t.Errorf("turns: %q, want %q", w.turns, turns)
	}
}

// writeAndFail writes version 2 and asks for a retry in a minute.
func writeAndFail(w *worker, turn *Turn) {
	w.reply(copyOf("u", "2"))
	turn.MarkSeen("u", "2")
	turn.Finish(Result{Failed: true, Requeue: true, After: time.Minute})
}

func TestAnEchoNeitherWakesNorCancelsATimer(t *testing.T) {
	run(t, 0, writeAndFail, func(w *worker) {
		w.event("u", "1")
		w.event("u", "2")
		w.want("0s create v1", "1m0s retry v2")
	})
	beforeTheReply := func(w *worker, turn *Turn) {
		w.observe("u", "2")
		writeAndFail(w, turn)
	}
	run(t, 0, beforeTheReply, func(w *worker) {
		w.event("u", "1")
		w.want("0s create v1", "1m0s retry v2")
	})
}

func TestDebounceCountsFromTheFirstEvent(t *testing.T) {
	run(t, 10*time.Second, nil, func(w *worker) {
		for _, version := range []string{"1", "2", "3", "4", "5"} {
			w.event("u", version)
			time.Sleep(4 * time.Second)
		}
		w.want("10s create v3", "22s update v5")
	})
}

func TestANamesakeInheritsNoTimer(t *testing.T) {
	run(t, 0, writeAndFail, func(w *worker) {
		w.event("u", "1")
		w.event("namesake", "3")
		w.Forget("u")
		w.want("0s create v1", "0s create v3")
		if !slices.Equal(w.forgotten, []types.UID{"u"}) {
			t.Errorf("forgotten: %v", w.forgotten)
		}
	})
}

func TestAnObjectThatGoesDuringItsPassIsForgottenAfterIt(t *testing.T) {
	run(t, 0, func(w *worker, turn *Turn) {
		if w.Forget("u"); len(w.forgotten) > 0 {
			t.Error("forgotten during the pass")
		}
		writeAndFail(w, turn)
	}, func(w *worker) {
		w.event("u", "1")
		w.want("0s create v1")
		if len(w.forgotten) != 1 || len(w.byKey)+len(w.byUID)+len(w.Queue.turns)+len(w.records.UIDs()) != 0 {
			t.Errorf("forgotten: %v; left: %v", w.forgotten, w.byUID)
		}
	})
}

func TestVersionsThatGoBackwardsHideNothing(t *testing.T) {
	run(t, 0, nil, func(w *worker) {
		w.event("u", "50")
		w.event("u", "7")
		w.event("u", "8")
		w.want("0s create v50", "0s update v7 stale", "0s update v8")
	})
}

func TestVersionsWithoutOrderAreReadAgain(t *testing.T) {
	run(t, 0, func(w *worker, _ *Turn) { w.reply(copyOf("u", "y")) }, func(w *worker) {
		w.event("u", "x")
		w.event("u", "z")
		w.want("0s create vx", "0s update vy stale")
	})
}

func TestCatchUpDoubtsOnlyWhatIsBehindTheServer(t *testing.T) {
	for version, want := range map[string]string{"4": " stale", "5": "", "11": ""} {
		run(t, 0, nil, func(w *worker) {
			w.records.CatchUp(map[types.UID]string{"u": "5"}, "10")
			w.event("u", version)
			w.event("deleted", "9")
			w.event("new", "12")
			w.want("0s create v"+version+want, "0s create v9 stale", "0s create v12")
		})
	}
}

func TestAKeyWithANamespaceWakesAClusterScopedObject(t *testing.T) {
	run(t, 0, nil, func(w *worker) {
		w.event("u", "1")
		w.Wake(client.ObjectKey{Namespace: "default", Name: key.Name}, Cause{Trigger: Watched})
		w.want("0s create v1", "0s watched v1")
	})
}

func TestTheOldestReadingOfATrackedObjectCounts(t *testing.T) {
	run(t, 0, func(w *worker, turn *Turn) {
		turn.MarkRead("source", "3")
		turn.MarkRead("source", "4")
		w.Wake(key, Cause{Trigger: Tracked, Subject: "source", Version: "4"})
	}, func(w *worker) {
		w.event("u", "1")
		w.want("0s create v1", "0s tracked v1")
	})
}
