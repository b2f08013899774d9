package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
)

// dns is the world outside the cluster. Both calls are safe to repeat.
type dns interface {
	Register(ctx context.Context, name string) error
	Unregister(ctx context.Context, name string) error
}

type request = ctrlkit.Request[*Site]

func addressOf(site *Site) string { return string(site.UID) + ".sites.example.com" }

func operate(ctx context.Context, cluster *rest.Config, names dns) error {
	page := children.Set[*Site]{
		Name:  "page",
		Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
		Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{&corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: req.Object.Name},
				Data:       map[string]string{"index.html": req.Object.Spec.Page},
			}}, ctrlkit.Done(), nil
		},
	}
	address := ctrlkit.Funcs[*Site]{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			req.Object.Status.Address = addressOf(req.Object)
			return ctrlkit.Done(), names.Register(ctx, req.Object.Status.Address)
		},
		OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.Done(), names.Unregister(ctx, addressOf(req.Object))
		},
	}
	steps, err := dag.New([]dag.Step[*Site]{
		{Name: "page", Run: page},
		{Name: "address", Run: address, After: []string{"page"}},
	})
	if err != nil {
		return err
	}
	return ctrlkit.Run(ctx, cluster, steps, ctrlkit.Config[*Site]{Scheme: scheme, Finalizer: "example.com/site", Condition: "Ready"})
}
