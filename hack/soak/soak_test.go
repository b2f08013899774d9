package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestMain(m *testing.M) {
	becomeReplicaIfAsked()
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func TestShortSoakLosesNothingAndLeaksWithoutTheFinalizer(t *testing.T) {
	if _, err := controlplane.Find(); err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	}
	// The lease leaves a starved leader over three seconds to notice its loss.
	short := plan{Seed: 1, Lives: 80, Kills: 2, Terms: 1, Restarts: 1, Replicas: 2, Names: 16, Lease: 8 * time.Second, Patience: 3 * time.Minute}
	for _, v := range []variant{sound, whole, noFinalizer} {
		t.Run(string(v), func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 8*time.Minute)
			defer cancel()
			r, err := soak(ctx, short, v, t.ArtifactDir(), t.Logf)
			t.Log(r)
			if err := errors.Join(err, r.verdict()); err != nil {
				t.Error(err)
			}
		})
	}
}

func wantFound(t *testing.T, l *ledger, want ...violation) {
	t.Helper()
	_, found := l.audit()
	if got := slices.Sorted(maps.Keys(found)); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("found %v, want %v", found, want)
	}
}

func TestLedgerNamesEachViolation(t *testing.T) {
	by := func(process int, op op, id string) Call {
		return Call{Op: op, Process: process, Name: "a", UID: "born", ID: id}
	}
	enter, leave, create, destroy := by(1, opEnter, ""), by(1, opLeave, ""), by(1, opCreate, ""), by(1, opDestroy, "r1")
	for name, tc := range map[string]struct {
		calls []Call
		want  []violation
	}{
		"a life handed from one process to another": {calls: []Call{enter, create, leave, by(2, opEnterDelete, ""), by(2, opDestroy, "r1")}},
		"a resource left behind":                    {[]Call{create}, []violation{leaked}},
		"two resources, both cleaned up":            {[]Call{create, create, destroy, by(1, opDestroy, "r2")}, []violation{doubled}},
		"a second resource after the first":         {[]Call{create, destroy, create}, []violation{doubled, leaked}},
		"two processes in a pass":                   {[]Call{enter, by(2, opEnter, "")}, []violation{overlapped}},
		"two workers in a pass":                     {[]Call{enter, enter}, []violation{overlapped}},
		"CreateOrUpdate after Delete":               {[]Call{by(1, opEnterDelete, ""), leave, enter}, []violation{resurrected}},
		"a pass for an object that no user made":    {[]Call{{Op: opEnter, Name: "a", UID: "ghost"}}, []violation{resurrected}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger()
			l.saw("a", "born", true)
			for _, c := range tc.calls {
				if err := l.Do(c, new(string)); err != nil {
					t.Fatal(err)
				}
			}
			wantFound(t, l, tc.want...)
		})
	}
}

func TestAFatalTrapKeepsTheCallAndSilencesItsCaller(t *testing.T) {
	l := newLedger()
	l.saw("a", "born", true)
	caught := l.arm(2, true)
	do := func(process int, op op) error {
		return l.Do(Call{Op: op, Process: process, Name: "a", UID: "born"}, new(string))
	}
	got := []error{do(7, opEnter), do(7, opCreate), do(7, opCreate), do(8, opEnter)}
	if want := []error{nil, errDead, errDead, nil}; !slices.Equal(got, want) {
		t.Fatalf("the calls returned %v, want %v", got, want)
	}
	if process := <-caught; process != 7 {
		t.Errorf("caught process %d, want 7", process)
	}
	wantFound(t, l, leaked)
}

func TestWorkloadNoticesAMisbehavingOperator(t *testing.T) {
	for name, tc := range map[string]struct {
		// misbehave acts once, while the life pauses or waits.
		misbehave func(context.Context, client.Client, *testapi.Widget) error
		story     story
		want      []violation
	}{
		"it strips a foreign finalizer": {
			func(ctx context.Context, c client.Client, w *testapi.Widget) error {
				w.Finalizers = w.Finalizers[:1]
				return c.Update(ctx, w)
			},
			story{early: true, late: true, acts: []act{{pause: 10 * time.Second}}}, []violation{stripped},
		},
		"it never releases": {
			func(ctx context.Context, c client.Client, w *testapi.Widget) error {
				w.Finalizers = []string{ownFinalizer}
				return c.Update(ctx, w)
			},
			story{acts: []act{{pause: 10 * time.Second}}}, []violation{stuck},
		},
		"it reports Ready without a resource": {
			func(ctx context.Context, c client.Client, w *testapi.Widget) error {
				w.Status.ObservedGeneration = w.Generation
				w.Status.Conditions = []metav1.Condition{{Type: "Ready", Status: "True", Reason: "Fine", LastTransitionTime: metav1.Now()}}
				return c.Status().Update(ctx, w)
			},
			story{acts: []act{{await: true}}}, []violation{untrue},
		},
		"it deletes an object and brings it back": {
			func(ctx context.Context, c client.Client, w *testapi.Widget) error {
				return errors.Join(c.Delete(ctx, w), c.Create(ctx, &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Name: w.Name}}))
			},
			story{acts: []act{{pause: 10 * time.Second}}}, []violation{vanished, resurrected},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cluster, err := memcluster.New(memcluster.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
				if err != nil {
					t.Fatal(err)
				}
				defer cluster.Close()
				c, err := client.New(cluster.Config(), client.Options{Scheme: testapi.Scheme()})
				if err != nil {
					t.Fatal(err)
				}
				w := &workload{client: client.NewNamespacedClient(c, namespace), ledger: newLedger(), patience: time.Minute}
				ended := make(chan error, 1)
				go func() { ended <- w.live(t.Context(), "a", tc.story) }()

				time.Sleep(5 * time.Second)
				widget := &testapi.Widget{}
				if err := w.client.Get(t.Context(), client.ObjectKey{Name: "a"}, widget); err != nil {
					t.Fatal(err)
				}
				if err := tc.misbehave(t.Context(), w.client, widget); err != nil {
					t.Fatal(err)
				}
				if err := errors.Join(<-ended, w.sweep(t.Context())); (err != nil) != slices.Contains(tc.want, stuck) {
					t.Errorf("the life ended with %v", err)
				}
				wantFound(t, w.ledger, tc.want...)
			})
		})
	}
}

func TestAReplicaThatPanicsOrEndsUnaskedHasCrashed(t *testing.T) {
	var recovered strings.Builder
	func() {
		defer errkit.Recover(logr.NewContext(t.Context(), logr.FromSlogHandler(slog.NewTextHandler(&recovered, nil))), new(error))
		panic("boom")
	}()
	for name, tc := range map[string]struct {
		code    int
		sent    syscall.Signal
		log     string
		crashed bool
	}{
		"a clean stop":           {sent: syscall.SIGTERM},
		"a kill":                 {code: -1, sent: syscall.SIGKILL},
		"a lost lease":           {code: exitDeposed},
		"a stop unasked":         {crashed: true},
		"death by SIGTERM":       {code: -1, sent: syscall.SIGTERM, crashed: true},
		"a panic":                {code: 2, crashed: true},
		"a panic, but recovered": {sent: syscall.SIGTERM, log: recovered.String(), crashed: true},
	} {
		if err := judgeEnd(tc.code, tc.sent, tc.log); (err != nil) != tc.crashed {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestVerdictNeedsEveryFaultAndTheExpectedFindings(t *testing.T) {
	leak := map[violation][]string{leaked: {"r1"}}
	for name, tc := range map[string]struct {
		variant variant
		without event
		found   map[violation][]string
		pass    bool
	}{
		"a clean run":                   {variant: sound, pass: true},
		"a leak":                        {variant: sound, found: leak},
		"a fault that never fired":      {variant: sound, without: expired},
		"a leak without the finalizer":  {variant: noFinalizer, found: leak, pass: true},
		"no leak without the finalizer": {variant: noFinalizer},
	} {
		r := report{variant: tc.variant, found: tc.found, counts: map[event]int{}}
		for _, e := range events {
			r.counts[e] = 1
		}
		delete(r.counts, tc.without)
		if err := r.verdict(); (err == nil) != tc.pass {
			t.Errorf("%s: the verdict is %v", name, err)
		}
	}
}

func TestTheSeedDecidesBlowsAndLives(t *testing.T) {
	draw := func(seed uint64) []any {
		return []any{plan{Seed: seed, Kills: 5, Terms: 2, Restarts: 1, Lease: time.Second}.blows(), newStory(seed, 3)}
	}
	first, again, other := draw(1), draw(1), draw(2)
	for i := range first {
		if !reflect.DeepEqual(first[i], again[i]) || reflect.DeepEqual(first[i], other[i]) {
			t.Errorf("seed 1 gave %v and %v, and seed 2 %v", first[i], again[i], other[i])
		}
	}
}
