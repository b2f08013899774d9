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

// home is the namespace of the Secrets that hold kubeconfigs.
const home = "tenant-system"

// operator runs Tenants. connect is children.Kubeconfig, but for clusters that are in memory.
type operator struct {
	connect func(kubeconfig []byte) (*rest.Config, error)
}

// run lasts until ctx ends. Steps are deleted in reverse: the application
// stops, the backup is taken, and then the data goes or stays.
func (o operator) run(ctx context.Context, cluster *rest.Config, config ctrlkit.Config[*Tenant]) error {
	graph, err := dag.New([]dag.Step[*Tenant]{
		{Name: "data", Run: o.bundle("data")},
		{Name: "backup", BeforeDelete: o.bundle("backup"), After: []string{"data"}},
		{Name: "app", Run: o.bundle("app"), After: []string{"backup"}},
	})
	if err != nil {
		return err
	}
	config.Scheme, config.Finalizer, config.Condition = newScheme(), "tenant.ctrlkit.dev/cleanup", "Ready"
	// The kubeconfig outlives the cleanup that needs it.
	config.Uses = []ctrlkit.Use[*Tenant]{{Kind: &corev1.Secret{}, Keys: kubeconfigOf}}
	return ctrlkit.Run(ctx, cluster, graph, config)
}

func kubeconfigOf(tenant *Tenant) []client.ObjectKey {
	if tenant.Spec.Cluster == "" {
		return nil
	}
	return []client.ObjectKey{{Namespace: home, Name: tenant.Spec.Cluster}}
}

// cluster says where a Tenant's children live. A change to the Secret wakes the Tenant.
func (o operator) cluster(ctx context.Context, req *ctrlkit.Request[*Tenant]) (*rest.Config, error) {
	keys, secret := kubeconfigOf(req.Object), &corev1.Secret{}
	if len(keys) == 0 {
		return nil, nil
	}
	if err := req.Track(ctx, keys[0], secret); err != nil {
		return nil, err
	}
	return o.connect(secret.Data["kubeconfig"])
}

// bundle returns the set of all that is in one template.
func (o operator) bundle(name string) children.Set[*Tenant] {
	return children.Set[*Tenant]{
		Name:    name,
		Cluster: o.cluster,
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
