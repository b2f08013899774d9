package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

type request = ctrlkit.Request[*testapi.Widget]

// kitReconciler uses the kit's defaults, but for the number of workers.
type kitReconciler struct {
	*operator
	children ctrlkit.Reconciler[*testapi.Widget]
}

func (o *operator) runKit(ctx context.Context) error {
	r := kitReconciler{operator: o, children: ctrlkit.Funcs[*testapi.Widget]{}}
	if o.Children > 0 {
		r.children = children.Set[*testapi.Widget]{Name: "parts", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}}, Desired: r.desired}
	}
	cfg := ctrlkit.Config[*testapi.Widget]{
		Scheme: scheme, Finalizer: finalizer, Condition: "Ready", Workers: workers,
		Setup: func(_ context.Context, mgr manager.Manager) error {
			o.cache <- mgr.GetCache()
			return nil
		},
	}
	if o.Shard != "" {
		cfg.Selector = labels.SelectorFromSet(labels.Set{shardLabel: o.Shard})
	}
	if !o.Declared {
		return ctrlkit.Run(ctx, o.cluster, r, cfg)
	}
	graph, err := dag.New([]dag.Step[*testapi.Widget]{
		{Name: "status", Run: kitReconciler{operator: o, children: ctrlkit.Funcs[*testapi.Widget]{}}},
		{Name: "parts", Run: r.children},
	})
	if err != nil {
		return err
	}
	return ctrlkit.Run(ctx, o.cluster, graph, cfg)
}

func (r kitReconciler) desired(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
	wanted := make([]client.Object, r.Children)
	for i := range wanted {
		wanted[i] = childOf(req.Object, i)
	}
	return wanted, ctrlkit.Done(), nil
}

func (r kitReconciler) CreateOrUpdate(ctx context.Context, req *request) (ctrlkit.Action, error) {
	w := req.Object
	r.meter.called(w)
	if r.Track {
		var settings corev1.ConfigMap
		if err := req.Track(ctx, settingsKey, &settings); err != nil {
			return ctrlkit.Done(), err
		}
		w.Status.Note = settings.Data[valueKey]
	}
	w.Status.Value = w.Spec.Value
	return r.children.CreateOrUpdate(ctx, req)
}

func (r kitReconciler) Delete(ctx context.Context, req *request) (ctrlkit.Action, error) {
	r.meter.called(req.Object)
	return r.children.Delete(ctx, req)
}
