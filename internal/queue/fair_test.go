package queue

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestANamespaceThatIsServedAtOnceDoesNotHideAnothersLongWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFairOrder()
		push := func(priority Priority, namespace string, i int) {
			f.incoming = priority
			f.Push(reconcile.Request{NamespacedName: types.NamespacedName{Namespace: namespace, Name: fmt.Sprint(i)}})
		}
		push(Low, "small", 0)
		for i := range 100 {
			push(Low, "large", i)
			push(High, "edited", i)
		}
		time.Sleep(patience + time.Second)
		served := map[string]int{}
		for range 10 * 2 * agedShare {
			namespace := f.Pop().Namespace
			if served[namespace]++; namespace == "small" {
				push(Low, "small", 0)
			}
		}
		if served["large"] != 10 {
			t.Errorf("the turns went to %v, want 10 for large", served)
		}
	})
}

func TestAnEventJustBeforeAPassBeginsLeavesNothingInTheQueue(t *testing.T) {
	q, key := New(0, func(types.UID) {}), types.NamespacedName{Name: "a"}
	work := q.Open("")
	defer work.ShutDown()
	q.Add(key, "uid")
	q.Wake(key, Cause{Trigger: Update, Priority: High})
	request, _ := q.due.Get()
	q.Wake(key, Cause{Trigger: Update, Priority: High})
	if !q.begin(key) {
		t.Fatal("no pass is due")
	}
	work.Done(request)
	if left := q.due.Len(); left != 0 {
		t.Errorf("%d keys wait, and would take the turns of others", left)
	}
}

// Each failing object is due again a second after its pass, so the workers face many
// times what they can serve. On top of that, edits and events alone could fill them.
func TestUnderOverloadANewObjectIsServedSoonAndEveryOtherWithinItsBound(t *testing.T) {
	const (
		workers  = 4
		passTime = time.Second
	)
	sizes := map[string]int{"large": 400, "small": 5, "edited": 20, "watched": 20}
	for seed := range uint64(3) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 13))
			q := New(0, func(types.UID) {})
			work := q.Open("")
			var mu sync.Mutex
			dueSince, longest := map[types.NamespacedName]time.Time{}, map[string]time.Duration{}
			add := func(namespace string, i int, priority Priority) {
				key := types.NamespacedName{Namespace: namespace, Name: fmt.Sprint(i)}
				mu.Lock()
				if _, waits := dueSince[key]; !waits {
					dueSince[key] = time.Now()
				}
				mu.Unlock()
				q.Add(key, types.UID(key.String()))
				q.Wake(key, Cause{Trigger: Update, Priority: priority})
			}
			var running sync.WaitGroup
			for range workers {
				running.Go(func() {
					for {
						request, _, shutdown := work.GetWithPriority()
						if shutdown {
							return
						}
						key := request.NamespacedName
						fails := key.Namespace == "large" || key.Namespace == "small"
						mu.Lock()
						if since, waits := dueSince[key]; waits {
							longest[key.Namespace] = max(longest[key.Namespace], time.Since(since))
						}
						if delete(dueSince, key); fails {
							dueSince[key] = time.Now().Add(passTime + time.Second)
						}
						mu.Unlock()
						time.Sleep(passTime)
						q.Turn(key).Finish(Result{Failed: fails, Requeue: fails, After: time.Second})
						work.Done(request)
					}
				})
			}
			for _, namespace := range []string{"large", "small"} {
				for i := range sizes[namespace] {
					add(namespace, i, Low)
				}
			}
			for second := range 3600 {
				for range workers {
					add("edited", random.IntN(sizes["edited"]), High)
					add("watched", random.IntN(sizes["watched"]), Normal)
				}
				if random.IntN(60) == 0 {
					add("new", second, High)
				}
				time.Sleep(time.Second)
			}
			work.ShutDown()
			running.Wait()

			for key, since := range dueSince {
				longest[key.Namespace] = max(longest[key.Namespace], time.Since(since))
			}
			if wait := longest["new"]; wait > 3*passTime {
				t.Errorf("seed %d: a new object waited %s", seed, wait)
			}
			// The bound in the root package's doc comment, with two namespaces at each priority at most.
			for namespace, size := range sizes {
				if bound := patience + 8*2*time.Duration(size)*passTime/workers + passTime; longest[namespace] > bound {
					t.Errorf("seed %d: an object in %s waited %s, and the bound is %s", seed, namespace, longest[namespace], bound)
				}
			}
		})
	}
}
