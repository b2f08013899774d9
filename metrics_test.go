package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
)

// series returns the counters and gauges of the controller that is named after
// the namespace, keyed by name and the values of their other labels.
func (r *rig) series() map[string]float64 {
	families, err := metrics.Registry.Gather()
	r.Must(err)
	values := map[string]float64{}
	for _, family := range families {
		for _, metric := range family.Metric {
			parts := []string{family.GetName()}
			for _, label := range metric.Label {
				parts = append(parts, label.GetValue())
			}
			if slices.Contains(parts, r.Namespace) {
				parts = slices.DeleteFunc(parts, func(part string) bool { return part == r.Namespace })
				values[strings.Join(parts, " ")] = metric.GetCounter().GetValue() + metric.GetGauge().GetValue()
			}
		}
	}
	return values
}

func (r *rig) waitSeries(want map[string]float64) {
	r.T.Helper()
	for name, value := range want {
		r.Eventually(fmt.Sprint(name, " is ", value), func() bool { got, ok := r.series()[name]; return ok && got == value })
	}
}

func TestMetricsCountPassesAndNotEchoes(t *testing.T) {
	r := newRig(t)
	cfg := usual()
	cfg.Name = r.Namespace
	start(r, funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
		switch len(r.callsOf("a")) {
		case 1:
			return ctrlkit.Done(), errors.New("broken")
		case 2:
			panic("broken")
		case 3:
			return ctrlkit.Pending("waiting", time.Millisecond), nil
		}
		return ctrlkit.Done(), reconcile.TerminalError(errors.New("broken"))
	}}, cfg)
	w := r.widget("a")
	r.waitPasses("a", 4)
	r.remove(w)
	r.waitPasses("a", 5)
	r.waitSeries(map[string]float64{
		"ctrlkit_passes_total error create_or_update":        3,
		"ctrlkit_passes_total pending create_or_update":      1,
		"ctrlkit_passes_total done create_or_update":         0,
		"ctrlkit_passes_total done delete":                   1,
		"controller_runtime_reconcile_total error":           3,
		"controller_runtime_reconcile_total requeue_after":   1,
		"controller_runtime_reconcile_total success":         1,
		"controller_runtime_reconcile_errors_total":          3,
		"controller_runtime_reconcile_panics_total":          1,
		"controller_runtime_terminal_reconcile_errors_total": 1,
		"controller_runtime_max_concurrent_reconciles":       10,
	})
}

func TestMetricsShowStuckDeletions(t *testing.T) {
	r := newRig(t)
	var unstuck atomic.Bool
	c := start(r, funcs{OnDelete: func(context.Context, *request) (ctrlkit.Action, error) {
		if unstuck.Load() {
			return ctrlkit.Done(), nil
		}
		return ctrlkit.Pending("stuck", 50*time.Millisecond), nil
	}}, config{Name: r.Namespace, Finalizer: ours})
	r.widget("live", ours)
	broken := r.widget("broken", ours)
	r.patch(broken, `{"spec":{"interval":"1d"}}`)
	r.remove(broken)
	r.remove(r.widget("stuck", ours, foreign))
	r.waitSeries(map[string]float64{"ctrlkit_finalizer_waiting_objects": 2})
	r.Eventually("the wait grows", func() bool { return r.series()["ctrlkit_finalizer_oldest_wait_seconds"] > 1 })
	unstuck.Store(true)
	r.forceOff(broken)
	r.waitSeries(map[string]float64{"ctrlkit_finalizer_waiting_objects": 0, "ctrlkit_finalizer_oldest_wait_seconds": 0})
	r.stop(c)
	if _, ok := r.series()["ctrlkit_finalizer_waiting_objects"]; ok {
		t.Error("a stopped controller still reports")
	}
}

func TestAThousandObjectsComeAndGoAndLeaveNothing(t *testing.T) {
	r := newRig(t)
	const objects, makers = 1000, 8
	var memories sync.Map
	c := start(r, funcs{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			memories.Store(weak.Make(link.PassOf(req).Record()), nil)
			err := req.Track(ctx, client.ObjectKeyFromObject(req.Object), &configMap{})
			return ctrlkit.RequeueAfter(time.Hour), client.IgnoreNotFound(err)
		},
		OnDelete: does(func(_ context.Context, req *request) error {
			if strings.HasSuffix(req.Object.Name, "7") {
				return errors.New("only force helps")
			}
			return nil
		}),
	}, config{Name: r.Namespace, Finalizer: ours, Backoff: ctrlkit.Backoff{Min: time.Hour}})
	each := func(from, to int, do func(w *widget)) {
		var wg sync.WaitGroup
		for maker := range makers {
			wg.Go(func() {
				for i := from + maker; i < to; i += makers {
					do(&widget{ObjectMeta: r.Meta(fmt.Sprint("w", i))})
				}
			})
		}
		wg.Wait()
	}
	round := func(from, to int) {
		each(from, to, func(w *widget) { testenv.Create(r, w) })
		r.waitSeries(map[string]float64{"ctrlkit_passes_total done create_or_update": float64(to)})
		each(from, to, func(w *widget) { r.remove(w) })
		r.waitSeries(map[string]float64{"ctrlkit_passes_total error delete": float64(to / 10)})
		each(from, to, func(w *widget) {
			if strings.HasSuffix(w.Name, "7") {
				r.forceOff(w)
			}
		})
		r.Eventually("every UID is forgotten", func() bool { return len(c.Remembered()) == 0 })
	}
	round(0, 100)
	baseline := len(r.series())
	for from := 100; from < objects; from += 100 {
		round(from, from+100)
	}
	if now := len(r.series()); now != baseline {
		t.Errorf("%d series, from %d", now, baseline)
	}
	r.Eventually("per-object memory is collected", func() bool {
		runtime.GC()
		for memory := range memories.Range {
			if memory.(weak.Pointer[object.Record]).Value() != nil {
				return false
			}
		}
		return true
	})
}

func TestAPodsWaitCountsFromItsDeleteAndNotFromTheEndOfItsGrace(t *testing.T) {
	r := newRig(t)
	start(r, ctrlkit.Funcs[*corev1.Pod]{OnDelete: func(context.Context, *ctrlkit.Request[*corev1.Pod]) (ctrlkit.Action, error) {
		return ctrlkit.Pending("draining", 0), nil
	}}, ctrlkit.Config[*corev1.Pod]{Name: r.Namespace, Finalizer: ours})
	r.remove(testenv.Create(r, &corev1.Pod{ObjectMeta: r.Meta("a", ours), Spec: corev1.PodSpec{
		NodeName: "node", TerminationGracePeriodSeconds: new(int64(3600)), Containers: []corev1.Container{{Name: "c", Image: "none"}},
	}}))
	r.Eventually("the wait counts", func() bool { return r.series()["ctrlkit_finalizer_oldest_wait_seconds"] > 0 })
}
