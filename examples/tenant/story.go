package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// story is what a user does, and sees.
type story struct {
	out        io.Writer
	hub, spoke client.Client
}

func newTenant(name, dataPolicy string) *Tenant {
	return &Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: Spec{Version: "1", Greeting: "hello", DataPolicy: dataPolicy}}
}

func setSpec(ctx context.Context, c client.Client, tenant *Tenant, spec string) error {
	return c.Patch(ctx, tenant, client.RawPatch(types.MergePatchType, []byte(`{"spec":`+spec+`}`)))
}

func spokeLogin() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: home, Name: "europe"}, StringData: map[string]string{"kubeconfig": `
current-context: europe
contexts: [{name: europe, context: {cluster: europe}}]
clusters: [{name: europe, cluster: {server: "http://europe.invalid"}}]`}}
}

func (s story) play(ctx context.Context) error {
	acme, globex := newTenant("acme", "Keep"), newTenant("globex", "Delete")
	globex.Spec.Cluster = "europe"
	for _, scene := range []struct {
		title   string
		tenant  *Tenant
		cluster client.Client
		action  func() error
	}{
		{"A Tenant is created. Its application starts once the migration has run.", acme, s.hub, func() error { return s.hub.Create(ctx, acme) }},
		{"It moves to version 2, which has a migration of its own.", acme, s.hub, func() error { return setSpec(ctx, s.hub, acme, `{"version":"2"}`) }},
		{"Its settings change. The Pods roll, and no migration runs.", acme, s.hub, func() error { return setSpec(ctx, s.hub, acme, `{"greeting":"welcome"}`) }},
		{"It is deleted in the foreground. The application stops, a backup is taken, and its policy keeps the data.", acme, s.hub, func() error {
			return s.hub.Delete(ctx, acme, client.PropagationPolicy(metav1.DeletePropagationForeground))
		}},
		{"Another Tenant is placed in a second cluster.", globex, s.spoke, func() error {
			return errors.Join(s.hub.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: home}}), s.hub.Create(ctx, spokeLogin()), s.hub.Create(ctx, globex))
		}},
		{"Its kubeconfig is deleted, and then the Tenant. The kubeconfig stays until that cluster is clean.", globex, s.spoke, func() error {
			return errors.Join(s.hub.Delete(ctx, spokeLogin()), s.hub.Delete(ctx, globex))
		}},
	} {
		fmt.Fprintf(s.out, "\n== %s\n", scene.title)
		if err := scene.action(); err != nil {
			return err
		}
		if err := errors.Join(s.follow(ctx, scene.tenant), s.show(ctx, scene.cluster, scene.tenant)); err != nil {
			return err
		}
	}
	return nil
}

// follow prints what a Tenant waits for, until it is ready or gone.
func (s story) follow(ctx context.Context, tenant *Tenant) error {
	said := map[string]bool{}
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		now := &Tenant{}
		if err := s.hub.Get(ctx, client.ObjectKeyFromObject(tenant), now); err != nil {
			return apierrors.IsNotFound(err), client.IgnoreNotFound(err)
		}
		ready := meta.FindStatusCondition(now.Status.Conditions, "Ready")
		if ready == nil || ready.ObservedGeneration != now.Generation {
			return false, nil
		}
		message, _, _ := strings.Cut(ready.Message, " (") // the advice is for when it is stuck
		if line := fmt.Sprintf("Ready=%s %s\n", ready.Status, message); !said[line] {
			said[line] = true
			fmt.Fprint(s.out, line)
		}
		return ready.Status == metav1.ConditionTrue, nil
	})
}

// show prints the most telling of the objects in a Tenant's namespace.
func (s story) show(ctx context.Context, cluster client.Client, tenant *Tenant) error {
	fmt.Fprintf(s.out, "In %s:", namespaceOf(tenant))
	for _, kind := range [][2]string{{"v1", "PersistentVolumeClaim"}, {"v1", "Secret"}, {"batch/v1", "Job"}, {"apps/v1", "Deployment"}, {"apps/v1", "ReplicaSet"}} {
		list := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: kind[0], Kind: kind[1] + "List"}}
		if err := cluster.List(ctx, list, client.InNamespace(namespaceOf(tenant))); err != nil {
			return err
		}
		for _, obj := range list.Items {
			fmt.Fprintf(s.out, " %s/%s", strings.ToLower(kind[1]), obj.Name)
		}
	}
	fmt.Fprintln(s.out)
	return nil
}
