package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// This file is what the three operators share: their job, but not how they do it.

const (
	workers   = 8
	namespace = "default"
	finalizer = "bench.ctrlkit.dev/cleanup"
	roleLabel = "bench.ctrlkit.dev/role"
	roleChild = "child"
	// shardLabel holds a number below the count of shards.
	shardLabel = "bench.ctrlkit.dev/shard"
	valueKey   = "value"
)

var (
	settingsKey = client.ObjectKey{Namespace: namespace, Name: "settings"}
	// scheme is made as the program loads, as in a kubebuilder project.
	scheme = testapi.Scheme()
)

// style is a way to write the operator.
type style string

const (
	usual style = "usual"
	tuned style = "tuned"
	kit   style = "ctrlkit"
	// bare does none of the job, so it can only restart.
	bare style = "bare"
)

var allStyles = []style{usual, tuned, kit}

// job is what an operator is to do. For each Widget it holds a finalizer, copies
// spec.value to the status and to each child, and reports Ready.
type job struct {
	Style    style
	Children int
	Declared bool          // give the kit its set as a step, and not hidden in a type
	Track    bool          // also copy the value of the settings ConfigMap to status.note
	Shard    string        // empty for all objects
	Latency  time.Duration // added to each request
	// Work is how long each handler call takes. With it, calls are recorded by name.
	Work time.Duration
	// WatchPeak samples the heap, to find its peak.
	WatchPeak bool

	Kubeconfig []byte
	Profile    string // a path prefix for CPU and heap profiles
}

// operator is a job in progress.
type operator struct {
	job
	cluster *rest.Config
	meter   *meter
	// cache gets the reader of the operator's cache.
	cache chan client.Reader
}

func (o *operator) run(ctx context.Context) error {
	switch o.Style {
	case usual:
		return o.runUsual(ctx)
	case tuned:
		return o.runTuned(ctx)
	case kit:
		return o.runKit(ctx)
	case bare:
		return o.runBare(ctx)
	}
	return fmt.Errorf("there is no operator %q", o.Style)
}

func (o *operator) newManager(opts manager.Options) (manager.Manager, error) {
	opts.Scheme = scheme
	opts.Metrics = metricsserver.Options{BindAddress: "0"}
	opts.Controller = config.Controller{MaxConcurrentReconciles: workers}
	mgr, err := manager.New(o.cluster, opts)
	if err == nil {
		o.cache <- mgr.GetCache()
	}
	return mgr, err
}

func childOf(w *testapi.Widget, i int) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Namespace, Name: fmt.Sprintf("%s-%d", w.Name, i), Labels: map[string]string{roleLabel: roleChild},
		},
		Data: map[string]string{valueKey: w.Spec.Value},
	}
}

// markReady writes the status that the kit keeps by itself.
func markReady(w *testapi.Widget) {
	w.Status.ObservedGeneration = w.Generation
	meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{
		Type: "Ready", Status: metav1.ConditionTrue, Reason: "Reconciled", ObservedGeneration: w.Generation,
	})
}

// usersOfSettings maps a change of the settings to every Widget.
func usersOfSettings(c client.Reader) func(context.Context, client.Object) []reconcile.Request {
	return func(ctx context.Context, changed client.Object) []reconcile.Request {
		var all testapi.WidgetList
		if client.ObjectKeyFromObject(changed) != settingsKey || c.List(ctx, &all) != nil {
			return nil
		}
		requests := make([]reconcile.Request, len(all.Items))
		for i := range all.Items {
			requests[i].NamespacedName = client.ObjectKeyFromObject(&all.Items[i])
		}
		return requests
	}
}
