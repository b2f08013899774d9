package informers

import (
	"context"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/metadata"
)

// Access finds out at once what an informer would only retry without end.
type Access struct {
	Mapper   meta.RESTMapper
	Metadata metadata.Interface
}

// Mapping resolves a kind, with an error that names the fix.
func Mapping(mapper meta.RESTMapper, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if meta.IsNoMatchError(err) {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		return nil, fmt.Errorf("cannot list %s: %w: install its CustomResourceDefinition", resource.GroupResource(), err)
	}
	if err != nil {
		return nil, fmt.Errorf("discover kind %s: %w", kind.Kind, err)
	}
	return mapping, nil
}

// Check tries a list and a watch of a resource, in one namespace or in all.
func (a Access) Check(ctx context.Context, resource schema.GroupVersionResource, namespace, fieldSelector string) error {
	objects := a.Metadata.Resource(resource).Namespace(namespace)
	// A selector that matches nothing spares the watch its initial events.
	none := metav1.ListOptions{FieldSelector: fieldSelector, LabelSelector: "ctrlkit.dev/probe,!ctrlkit.dev/probe", ResourceVersion: "0"}
	var listErr error
	var wg sync.WaitGroup
	wg.Go(func() { _, listErr = objects.List(ctx, none) })
	stream, watchErr := objects.Watch(ctx, none)
	if watchErr == nil {
		stream.Stop()
	}
	wg.Wait()
	return errors.Join(explain("list", resource, namespace, listErr), explain("watch", resource, namespace, watchErr))
}

func explain(verb string, resource schema.GroupVersionResource, namespace string, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("cannot %s %s", verb, resource.GroupResource())
	if namespace != "" {
		what += " in namespace " + namespace
	}
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%s: grant %q in the controller's role: %w", what, verb, err)
	case apierrors.IsNotFound(err):
		// Not wrapped: a missing kind must not pass for a missing object.
		return fmt.Errorf("%s: the server does not serve it: install its CustomResourceDefinition", what)
	default:
		return fmt.Errorf("%s: %w", what, err)
	}
}
