package external_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// cloud is a provider that picks the IDs, and shows a new thing under its tag after 2 s.
type cloud struct {
	mu      sync.Mutex
	things  map[types.UID][]time.Time
	creates int
}

func (c *cloud) resource() resource {
	return resource{
		Find: func(_ context.Context, req *request) (string, bool, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			made := c.things[req.Object.UID]
			return string(req.Object.UID), len(made) > 0 && time.Since(made[0]) >= 2*time.Second, nil
		},
		Create: func(_ context.Context, req *request) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.creates++; c.things == nil {
				c.things = map[types.UID][]time.Time{}
			}
			c.things[req.Object.UID] = append(c.things[req.Object.UID], time.Now())
			return nil
		},
		Destroy: func(_ context.Context, _ *request, tag string) (ctrlkit.Action, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.things[types.UID(tag)] = c.things[types.UID(tag)][1:]
			return ctrlkit.Done(), nil
		},
	}
}

func (r rig) wantCloudAfter(d time.Duration, c *cloud, creates, left int) {
	r.T.Helper()
	time.Sleep(d)
	c.mu.Lock()
	defer c.mu.Unlock()
	things := 0
	for _, made := range c.things {
		things += len(made)
	}
	if c.creates != creates || things != left {
		r.T.Errorf("%d creates and %d things, want %d and %d", c.creates, things, creates, left)
	}
}

func (r rig) patch(format string, args ...any) {
	r.T.Helper()
	r.Must(r.Client().Patch(r.T.Context(), r.widget(), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

// slowToAnswer returns what Find saw a while ago.
func slowToAnswer(r resource, delay time.Duration) resource {
	find := r.Find
	r.Find = func(ctx context.Context, req *request) (string, bool, error) {
		defer time.Sleep(delay)
		return find(ctx, req)
	}
	return r
}

func TestTheDefaultLagCoversAProviderThatShowsThingsLate(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		r.run(c.resource())
		r.wantCloudAfter(time.Hour, c, 1, 1)
	})
}

func TestTwoReplicasWithNoLeaseCreateOnce(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		r.run(slowToCreate(slowToAnswer(c.resource(), time.Second), time.Second))
		r.run(slowToCreate(slowToAnswer(c.resource(), time.Second), time.Second))
		for i := range 4 {
			testenv.Create(r, &widget{ObjectMeta: r.Meta(fmt.Sprint("w", i))})
		}
		r.wantCloudAfter(time.Hour, c, 5, 5)
	})
}

func TestNoShardCreatesForAnObjectThatWasDeletedAndMovedDuringItsFind(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		for shard, delay := range map[string]time.Duration{"a": 10 * time.Second, "b": 20 * time.Second} {
			r.Start(r.T, func(ctx context.Context, cluster *rest.Config) error {
				return ctrlkit.Run(logr.NewContext(ctx, logr.Discard()), cluster, slowToAnswer(c.resource(), delay), ctrlkit.Config[*widget]{
					Scheme: testapi.Scheme(), Finalizer: "example.com/machine", Selector: labels.SelectorFromSet(labels.Set{"shard": shard}),
				})
			})
		}
		w := r.widget()
		w.Labels = map[string]string{"shard": "a"}
		testenv.Create(r, w)
		time.Sleep(5 * time.Second)
		r.Must(r.Client().Delete(r.T.Context(), w))
		r.patch(`{"metadata":{"labels":{"shard":"b"}}}`)
		r.wantCloudAfter(time.Hour, c, 0, 0)
		r.Gone(w)
	})
}

func TestAnIntentThatKubectlReplaceErasesIsPutBack(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		m.hidden = true
		stop := r.run(m.resource())
		r.wantCreatesAfter(time.Second, m, 1)
		r.patch(`{"metadata":{"annotations":null,"finalizers":null}}`)
		r.wantCreatesAfter(time.Second, m, 1)
		stop()
		r.run(m.resource())
		r.wantCreatesAfter(lag/2, m, 1)
	})
}

func TestAFunctionCanUpdateItsObjectAfterAnIntentWithoutUndoingIt(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		m.hidden = true
		labelling := m.resource()
		labelling.Create = func(ctx context.Context, req *request) error {
			req.Object.Labels = map[string]string{"created": "yes"}
			r.Check(req.Client.Update(ctx, req.Object))
			return m.resource().Create(ctx, req)
		}
		r.run(labelling)
		r.wantCreatesAfter(lag/2, m, 1)
	})
}

// restore puts a namesake of the widget in its place, as a backup tool does.
func (r rig) restore() (former types.UID) {
	saved := testenv.Get(r, r.widget())
	r.patch(`{"metadata":{"finalizers":null}}`)
	r.Must(r.Client().Delete(r.T.Context(), r.widget()))
	restored := r.widget()
	restored.Annotations, restored.Finalizers = saved.Annotations, saved.Finalizers
	testenv.Create(r, restored)
	return saved.UID
}

func TestAfterARestoreAMissNeitherCreatesNorReleasesUntilSomeoneSaysSo(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		t.Run(fmt.Sprint("deleted=", deleted), func(t *testing.T) {
			onFakeClock(t, func(r rig, _ *machines) {
				c := &cloud{}
				stop := r.run(c.resource())
				r.wantCloudAfter(time.Hour, c, 1, 1)
				stop()
				former := r.restore()
				if r.run(c.resource()); deleted {
					r.Must(r.Client().Delete(r.T.Context(), r.widget()))
				}
				r.wantCloudAfter(time.Hour, c, 1, 1)
				command := fmt.Sprintf("kubectl annotate --overwrite widget.test.ctrlkit.dev a ctrlkit.dev/forget-resources-of=%s -n default", former)
				if synced := r.condition("Synced"); synced.Reason != "Restored" || !strings.HasSuffix(synced.Message, command) {
					r.T.Fatalf("got %+v", synced)
				}
				if r.patch(`{"metadata":{"annotations":{"ctrlkit.dev/forget-resources-of":%q}}}`, former); deleted {
					r.Gone(r.widget())
				} else {
					r.wantCloudAfter(time.Hour, c, 2, 2)
				}
			})
		})
	}
}

func TestAFailedOperationThatFindReportsEndsTheWait(t *testing.T) {
	failed := errors.New("the operation has failed")
	for name, c := range map[string]struct {
		err     error
		creates int
	}{"not created": {external.NotCreated(failed), 2}, "unmarked": {failed, 1}, "throttled": {external.NotCreated(&ctrlkit.Failure{Err: failed, Transient: true}), 1}} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r rig, m *machines) {
				failing := m.resource()
				failing.Find = func(context.Context, *request) (_ string, ok bool, err error) {
					m.with(func() {
						if ok = len(m.creates) > 1; len(m.creates) == 1 {
							err = c.err
						}
					})
					return "machine", ok, err
				}
				r.run(failing)
				r.wantCreatesAfter(lag/4, m, c.creates)
			})
		})
	}
}

// A client may mark every refusal as NotCreated, also that of a search with the wrong credentials.
func TestARefusedSearchIsNoMiss(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		stop := r.run(m.resource())
		r.wantCreatesAfter(2*lag, m, 1)
		stop()
		refused := m.resource()
		refused.Find = func(context.Context, *request) (string, bool, error) {
			return "", false, external.NotCreated(errors.New("401"))
		}
		r.run(refused)
		r.wantCreatesAfter(time.Hour, m, 1)
		r.Must(r.Client().Delete(r.T.Context(), r.widget()))
		time.Sleep(time.Hour)
		testenv.Get(r, r.widget())
	})
}

func TestAnIntentOfFormat1IsHonouredAndThenRemoved(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		w := testenv.Create(r, &widget{ObjectMeta: r.Meta("a", "example.com/machine")})
		meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{
			Type: "Creating", Status: metav1.ConditionTrue, Reason: "CreateBegun", Message: "no further create before " + time.Now().Add(time.Hour).UTC().Format(time.RFC3339),
		})
		r.Must(r.Client().Status().Update(r.T.Context(), w))
		r.run(m.resource())
		r.wantCreatesAfter(59*time.Minute, m, 0)
		if r.wantCreatesAfter(2*time.Minute, m, 1); r.condition("Creating") != nil {
			r.T.Error("the condition is still there")
		}
	})
}

func TestTheEntryOfAStepThatIsTornDownGoes(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		g, err := dag.New([]dag.Step[*widget]{{Name: "machine", Run: m.resource(), TearDownIf: func(w *widget) bool { return w.Spec.Size > 0 }}})
		r.Must(err)
		r.run(g)
		r.wantCreatesAfter(5*time.Second, m, 1)
		r.patch(`{"spec":{"size":1}}`)
		kittest.WaitFor(r.T, r.Cluster, r.widget(), func(w *widget) bool { return !strings.Contains(fmt.Sprint(w.Annotations), "machine") })
	})
}

func TestTwoResourcesInOneFunctionAreRefused(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		c := &cloud{}
		r.run(ctrlkit.Funcs[*widget]{OnDelete: m.resource().Delete, OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			_, err := m.resource().CreateOrUpdate(ctx, req)
			r.Check(err)
			return c.resource().CreateOrUpdate(ctx, req)
		}})
		r.wantCloudAfter(time.Hour, c, 0, 0)
		if message := r.condition("Synced").Message; !strings.Contains(message, "make each a step of a dag") {
			r.T.Errorf("got %q", message)
		}
	})
}

func TestAMissFromBeforeTheDeadlineDoesNotCountAfterIt(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		r.run(slowToAnswer(c.resource(), 40*time.Second))
		r.wantCloudAfter(time.Hour, c, 1, 1)
	})
}

// slowToCreate makes its thing only after a delay.
func slowToCreate(r resource, delay time.Duration) resource {
	create := r.Create
	r.Create = func(ctx context.Context, req *request) error {
		time.Sleep(delay)
		return create(ctx, req)
	}
	return r
}

func TestARivalWaitsForACreateThatTakesLongerThanLag(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		r.run(slowToCreate(c.resource(), 4*time.Minute))
		time.Sleep(time.Second)
		r.run(c.resource())
		r.wantCloudAfter(time.Hour, c, 1, 1)
	})
}

func TestAPassDoesNotShortenTheIntentOfARival(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		overdue := c.resource()
		overdue.Create = func(context.Context, *request) error {
			time.Sleep(7 * time.Minute) // past its deadline, so that the rival has begun
			return &ctrlkit.Failure{Err: errors.New("timed out"), RetryAfter: time.Hour}
		}
		r.run(overdue)
		time.Sleep(time.Second)
		r.run(slowToCreate(c.resource(), 4*time.Minute))
		time.Sleep(8 * time.Minute)
		r.run(c.resource())
		r.wantCloudAfter(30*time.Minute, c, 1, 1)
	})
}

func TestAnOlderLedgerThatIsAppliedOverAnIntentCausesNoSecondCreate(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		m.hidden = true
		r.run(slowToAnswer(m.resource(), 2*time.Second))
		time.Sleep(time.Second)
		exported, err := json.Marshal(testenv.Get(r, r.widget()).Annotations)
		r.Must(err)
		r.wantCreatesAfter(5*time.Second, m, 1)
		r.patch(`{"metadata":{"annotations":%s}}`, exported)
		r.wantCreatesAfter(lag/2, m, 1)
	})
}

func TestARestoreIsNoticedByAStepThatHasBeenRenamedSinceTheBackup(t *testing.T) {
	onFakeClock(t, func(r rig, _ *machines) {
		c := &cloud{}
		stop := r.run(c.resource())
		r.wantCloudAfter(time.Hour, c, 1, 1)
		g, err := dag.New([]dag.Step[*widget]{{Name: "machine", Run: c.resource()}})
		r.Must(err)
		for creates := 1; creates < 3; creates++ {
			stop()
			former := r.restore()
			stop = r.run(g)
			r.wantCloudAfter(time.Hour, c, creates, creates)
			r.patch(`{"metadata":{"annotations":{"ctrlkit.dev/forget-resources-of":%q}}}`, former)
			r.wantCloudAfter(time.Hour, c, creates+1, creates+1)
		}
	})
}
