package external_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

type (
	widget   = testapi.Widget
	request  = ctrlkit.Request[*widget]
	resource = external.Resource[*widget, string]
)

const lag = time.Minute

// machines is a provider with one machine at most, which a test can hide.
type machines struct {
	mu             sync.Mutex
	creates, looks []time.Time
	exists, hidden bool
	createErr      error
}

func (m *machines) with(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
}

func (m *machines) resource() resource {
	return resource{
		Lag: lag,
		Find: func(context.Context, *request) (_ string, ok bool, _ error) {
			m.with(func() { m.looks, ok = append(m.looks, time.Now()), m.exists && !m.hidden })
			return "machine", ok, nil
		},
		Create: func(context.Context, *request) (err error) {
			m.with(func() { m.creates, m.exists, err = append(m.creates, time.Now()), m.createErr == nil, m.createErr })
			return err
		},
		Destroy: func(context.Context, *request, string) (ctrlkit.Action, error) {
			m.with(func() { m.exists = false })
			return ctrlkit.Done(), nil
		},
	}
}

type rig struct{ *testenv.Rig }

func onFakeClock(t *testing.T, test func(rig, *machines)) {
	testenv.OnFakeClock(t, func(r *testenv.Rig) { test(rig{r}, &machines{}) })
}

func (r rig) widget() *widget {
	return &widget{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "a"}}
}

// run starts a controller, and gives it the widget if that does not exist yet.
func (r rig) run(reconciler ctrlkit.Reconciler[*widget]) (stop func()) {
	_ = r.Client().Create(r.T.Context(), r.widget())
	return r.Start(r.T, func(ctx context.Context, cluster *rest.Config) error {
		return ctrlkit.Run(logr.NewContext(ctx, logr.Discard()), cluster, reconciler, ctrlkit.Config[*widget]{
			Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Finalizer: "example.com/machine", Condition: "Synced",
		})
	})
}

func (r rig) condition(conditionType string) *metav1.Condition {
	return meta.FindStatusCondition(kittest.WaitFor(r.T, r.Cluster, r.widget(), nil).Status.Conditions, conditionType)
}

func (r rig) wantCreatesAfter(d time.Duration, m *machines, want int) {
	r.T.Helper()
	time.Sleep(d)
	m.with(func() {
		if len(m.creates) != want {
			r.T.Errorf("%d creates, want %d", len(m.creates), want)
		}
	})
}

func TestAMissMeansNotYetUntilLagHasPassedAlsoAfterASightingAndARestart(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		stop := r.run(m.resource())
		r.wantCreatesAfter(5*time.Second, m, 1)
		if r.condition("Synced").Status != "True" {
			r.T.Errorf("after a sighting: %+v", r.condition("Synced"))
		}
		stop()
		m.with(func() { m.hidden, m.looks = true, nil })
		r.run(m.resource())
		r.wantCreatesAfter(50*time.Second, m, 1)
		m.with(func() {
			var gaps []time.Duration
			for i := range m.looks[1:] {
				gaps = append(gaps, m.looks[i+1].Sub(m.looks[i]).Round(time.Second)/time.Second)
			}
			if m.hidden = false; !slices.Equal(gaps, []time.Duration{1, 2, 4, 8, 16}) {
				r.T.Errorf("it looked after %d seconds", gaps)
			}
		})
		r.wantCreatesAfter(time.Minute, m, 1)
		if writes := slices.DeleteFunc(r.Writes(), func(q kittest.Request) bool { return !writesAnIntent(q) }); len(writes) != 2 {
			r.T.Errorf("the create has cost %v", writes)
		}
	})
}

func TestAnObjectDoesNotGoWhileItsResourceMayYetShow(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		m.hidden = true
		r.run(m.resource())
		r.wantCreatesAfter(time.Second, m, 1)
		expect.NoError(r.T, r.Client().Delete(r.T.Context(), r.widget()))
		time.Sleep(lag / 2)
		m.with(func() { m.hidden = false })
		kittest.WaitGone(r.T, r.Cluster, r.widget())
		if m.exists {
			r.T.Error("the machine has leaked")
		}
	})
}

func TestOnlyACreateThatSurelyFailedIsRetriedWithinLag(t *testing.T) {
	refused := errors.New("refused")
	for name, c := range map[string]struct {
		err     error
		retried bool
	}{"unknown": {refused, false}, "not created": {external.NotCreated(refused), true}, "in part": {errors.Join(external.NotCreated(refused), refused), false}} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r rig, m *machines) {
				m.createErr = c.err
				r.run(m.resource())
				time.Sleep(lag + 5*time.Second)
				m.with(func() {
					if len(m.creates) < 2 || m.creates[1].Sub(m.creates[0]) < lag != c.retried {
						r.T.Errorf("creates at %v", m.creates)
					}
				})
			})
		})
	}
}

func TestCreateWaitsForTheServerToConfirmTheIntent(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		r.Inject(kittest.Fault{Match: writesAnIntent, LoseReply: true})
		outage := r.Inject(kittest.Fault{Match: writesAnIntent, Refuse: http.StatusInternalServerError, Times: -1})
		r.run(m.resource())
		r.wantCreatesAfter(3*time.Second, m, 0)
		outage.Remove()
		r.wantCreatesAfter(10*time.Second, m, 1)
	})
}

func writesAnIntent(q kittest.Request) bool {
	return q.IsWrite() && strings.Contains(wire.Behind(q).Body, "until")
}

// hidden keeps a reconciler from the checks at start.
func hidden(r ctrlkit.Reconciler[*widget]) ctrlkit.Reconciler[*widget] {
	return ctrlkit.Funcs[*widget]{OnCreateOrUpdate: r.CreateOrUpdate, OnDelete: r.Delete}
}

func TestABadResourceNamesTheFixAndCreatesNothing(t *testing.T) {
	type reconciler = ctrlkit.Reconciler[*widget]
	for says, spoil := range map[string]func(resource) reconciler{
		"Find is nil":     func(r resource) reconciler { r.Find = nil; return r },
		"Create is nil":   func(r resource) reconciler { r.Create = nil; return r },
		"Destroy is nil":  func(r resource) reconciler { r.Destroy = nil; return r },
		"Lag is negative": func(r resource) reconciler { r.Lag = -1; return r },
	} {
		t.Run(says, func(t *testing.T) {
			onFakeClock(t, func(r rig, m *machines) {
				spoiled := spoil(m.resource())
				_, err := ctrlkit.Start(r.Context(), r.Config(), spoiled, ctrlkit.Config[*widget]{Scheme: testapi.Scheme(), Finalizer: "example.com/machine", Condition: "Synced"})
				expect.Error(r.T, err, ctrlkit.ErrInvalidConfig.Error(), says)
				r.run(hidden(spoiled))
				r.wantCreatesAfter(time.Minute, m, 0)
				expect.Contains(r.T, r.condition("Synced").Message, says)
			})
		})
	}
}

func TestTwoResourcesAreStepsOfOneGraphOnARealServer(t *testing.T) {
	r, disks, machine := rig{testenv.OnServer(t)}, &machines{}, &machines{}
	c := r.Cluster
	g, err := dag.New([]dag.Step[*widget]{{Name: "disk", Run: disks.resource()}, {Name: "machine", Run: machine.resource()}})
	expect.NoError(t, err)
	r.run(g)
	kittest.WaitFor(t, c, r.widget(), func(w *widget) bool { return meta.IsStatusConditionTrue(w.Status.Conditions, "Synced") })
	expect.Contains(t, fmt.Sprint(testenv.Get(r, r.widget()).Annotations), `"/disk":{"pass":"`, `"/machine":{"pass":"`)
	expect.NoError(t, c.Client().Delete(t.Context(), r.widget()))
	kittest.WaitGone(t, c, r.widget())
	for _, m := range []*machines{disks, machine} {
		m.with(func() {
			if len(m.creates) != 1 || m.exists {
				t.Errorf("%d creates, and exists=%t", len(m.creates), m.exists)
			}
		})
	}
}

func TestAVanishedResourceIsNotReadyThoughItsCreateFailsOnlyBriefly(t *testing.T) {
	onFakeClock(t, func(r rig, m *machines) {
		polling := m.resource()
		polling.Update = func(context.Context, *request, string) (ctrlkit.Action, error) { return ctrlkit.Poll(time.Minute), nil }
		r.run(polling)
		r.wantCreatesAfter(2*lag, m, 1)
		m.with(func() {
			m.exists, m.createErr = false, external.NotCreated(&ctrlkit.Failure{Err: errors.New("429"), Reason: "Throttled", RetryAfter: time.Hour, Transient: true})
		})
		r.wantCreatesAfter(10*time.Minute, m, 2)
		if c := r.condition("Synced"); c.Status != metav1.ConditionFalse || c.Reason != "Throttled" {
			r.T.Errorf("got %+v", c)
		}
	})
}
