package main

import (
	"context"
	"crypto/rand"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
)

// operate runs the operator until ctx ends. Steps are deleted in reverse: the application
// stops, the backup is taken, and then the data goes or stays.
func operate(ctx context.Context, cluster *rest.Config, config ctrlkit.Config[*Tenant]) error {
	graph, err := dag.New([]dag.Step[*Tenant]{
		{Name: "data", Run: bundle("data")},
		{Name: "backup", BeforeDelete: bundle("backup"), After: []string{"data"}},
		{Name: "app", Run: bundle("app"), After: []string{"backup"}},
	})
	if err != nil {
		return err
	}
	config.Scheme, config.Finalizer, config.Condition = newScheme(), "tenant.ctrlkit.dev/cleanup", "Ready"
	return ctrlkit.Run(ctx, cluster, graph, config)
}

// bundle returns the set of all that is in one template.
func bundle(name string) children.Set[*Tenant] {
	return children.Set[*Tenant]{
		Name: name,
		// Other kinds need no entry. A Job that exists is left as it is, so that it runs once.
		Kinds:  []children.Kind{{Object: &batchv1.Job{}, Update: children.OnDelete}},
		Retain: retain,
		Desired: func(_ context.Context, req *ctrlkit.Request[*Tenant], have children.Observed) ([]client.Object, ctrlkit.Action, error) {
			password := rand.Text()
			for _, login := range children.Of[*corev1.Secret](have) {
				password = string(login.Data["password"])
			}
			objects, err := render(name, req.Object, password)
			return objects, ctrlkit.Done(), err
		},
	}
}

// retain picks what outlives the Tenant. The Namespace stays if anything in it does.
func retain(tenant *Tenant, child client.Object) bool {
	switch child.GetObjectKind().GroupVersionKind().Kind {
	case "CustomResourceDefinition":
		return true
	case "PersistentVolumeClaim", "Secret":
		return tenant.Spec.DataPolicy != "Delete"
	}
	return false
}
