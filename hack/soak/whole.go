package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// This file is the second form of the soak: an operator made of external, dag, children
// and Uses, whose provider shows new resources late.

const (
	searchLag = 300 * time.Millisecond
	// wholeTimeout is short, since after a crash in a create the object waits for so long.
	wholeTimeout = 5 * time.Second
)

func credentialsOf(life string) client.ObjectKey {
	return client.ObjectKey{Namespace: namespace, Name: "credentials-" + life}
}

func usesCredentials(w *testapi.Widget) []client.ObjectKey {
	return []client.ObjectKey{credentialsOf(w.Annotations[lifeAnnotation])}
}

// graph keeps a resource, and then a ConfigMap that names it.
func (r *replica) graph() (ctrlkit.Reconciler[*testapi.Widget], error) {
	resource := external.Resource[*testapi.Widget, string]{
		Lag: 3 * searchLag,
		Find: func(ctx context.Context, req *request) (string, bool, error) {
			id, err := r.ask(ctx, req.Object, Call{Op: opSearch})
			return id, id != "", err
		},
		Create: func(ctx context.Context, req *request) error {
			_, err := r.ask(ctx, req.Object, Call{Op: opCreate})
			return err
		},
		Update: func(ctx context.Context, req *request, id string) (ctrlkit.Action, error) {
			req.Object.Status.ExternalID = id
			_, err := r.ask(ctx, req.Object, Call{Op: opUpdate, ID: id, Value: req.Object.Spec.Value})
			return ctrlkit.Done(), err
		},
		Destroy: func(ctx context.Context, req *request, id string) (ctrlkit.Action, error) {
			_, err := r.ask(ctx, req.Object, Call{Op: opDestroy, ID: id})
			return ctrlkit.Done(), err
		},
	}
	address := children.Set[*testapi.Widget]{
		Name: "address", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
		Desired: func(_ context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			w := req.Object
			child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: w.Name}, Data: map[string]string{w.Status.ExternalID: w.Spec.Value}}
			return []client.Object{child}, ctrlkit.Done(), nil
		},
	}
	g, err := dag.New([]dag.Step[*testapi.Widget]{{Name: "resource", Run: resource}, {Name: "address", After: []string{"resource"}, Run: address}})
	if err != nil {
		return nil, err
	}
	return ctrlkit.Funcs[*testapi.Widget]{OnCreateOrUpdate: r.witnessed(opEnter, g.CreateOrUpdate), OnDelete: r.witnessed(opEnterDelete, g.Delete)}, nil
}

type handler = func(context.Context, *request) (ctrlkit.Action, error)

// witnessed tells the ledger of a call, and of credentials that have gone by its end.
func (r *replica) witnessed(enter op, call handler) handler {
	return func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		w := req.Object.DeepCopy()
		if _, err := r.tell(w, Call{Op: enter}); err != nil {
			return ctrlkit.Done(), err
		}
		defer r.leave(w)
		action, err := call(ctx, req)
		if apierrors.IsNotFound(req.Reader.Get(ctx, usesCredentials(w)[0], &corev1.Secret{})) {
			_, _ = r.tell(w, Call{Op: opBereft}) // fails only for the dead
		}
		return action, err
	}
}

func (l *life) credentials() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: credentialsOf(strconv.Itoa(l.number)).Name}}
}

func (l *life) createCredentials(ctx context.Context) error {
	return l.retry(ctx, "the credentials to be created", func(ctx context.Context) error {
		return client.IgnoreAlreadyExists(l.client.Create(ctx, l.credentials()))
	})
}

// deleteCredentials comes just before the object's own delete, as in a namespace that is deleted.
func (l *life) deleteCredentials(ctx context.Context) error {
	return l.retry(ctx, "the credentials to be deleted", func(ctx context.Context) error {
		secret := l.credentials()
		err := l.client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
		if err == nil {
			// Without the version the server itself may accept a racing hold, and delete all the same.
			err = l.client.Delete(ctx, secret, client.Preconditions{ResourceVersion: &secret.ResourceVersion})
		}
		return client.IgnoreNotFound(err)
	})
}

// awaitEmpty waits for every hold and every child to go, while the replicas still run.
func (w *workload) awaitEmpty(ctx context.Context) error {
	return w.retry(ctx, "the last Secret and ConfigMap to go", func(ctx context.Context) error {
		var secrets corev1.SecretList
		var maps corev1.ConfigMapList
		if err := errors.Join(w.client.List(ctx, &secrets), w.client.List(ctx, &maps)); err != nil || len(secrets.Items)+len(maps.Items) == 0 {
			return err
		}
		return fmt.Errorf("%d Secrets and %d ConfigMaps are left", len(secrets.Items), len(maps.Items))
	})
}
