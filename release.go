package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/nils"
)

const pageSize = 500

// Release takes a finalizer off the objects of a kind without any cleanup, for
// uninstalling, and counts them. Stop the controller first, or it adds the
// finalizer again. Release reads metadata only, so it also frees objects that do
// not decode. It goes on past an object that fails, and joins the errors.
func Release(ctx context.Context, c client.Client, kind client.Object, finalizer string, opts ...client.ListOption) (int, error) {
	editor, err := releaseEditor(c, kind, finalizer)
	if err != nil {
		return 0, err
	}
	var released int
	var failures []error
	_, err = eachMetadata(ctx, c, editor.kind.GroupVersionKind, opts, func(obj *metav1.PartialObjectMetadata) {
		if !holdsAny(obj, finalizer) || ctx.Err() != nil {
			return
		}
		if _, err := editor.remove(ctx, obj, finalizer); err == nil {
			released++
		} else if !errors.Is(err, errGone) {
			failures = append(failures, fmt.Errorf("release %s %s: %w", editor.kind.Kind, nameOf(client.ObjectKeyFromObject(obj)), err))
		}
	})
	if err == nil {
		err = ctx.Err()
	}
	return released, errors.Join(append(failures, err)...)
}

func releaseEditor(c client.Client, example client.Object, finalizer string) (finalizerEditor[*metav1.PartialObjectMetadata], error) {
	editor := finalizerEditor[*metav1.PartialObjectMetadata]{writer: c, reader: c}
	editor.kind.goType = reflect.TypeFor[*metav1.PartialObjectMetadata]()
	var found problems
	if finalizer == "" {
		found.add("finalizer", "is empty: name the one to remove")
	}
	var err error
	if nils.Is(c) {
		found.add("client", "is nil: make one with client.New")
	} else if nils.Is(example) {
		found.add("kind", "is nil: pass an empty object of the kind")
	} else if editor.kind.GroupVersionKind, err = kindOf(example, c.Scheme()); err != nil {
		found.add("kind", "%w", err)
	}
	return editor, found.err()
}

// eachMetadata visits the objects of a kind page by page, and returns the version of the list.
func eachMetadata(ctx context.Context, reader client.Reader, gvk schema.GroupVersionKind, opts []client.ListOption, visit func(*metav1.PartialObjectMetadata)) (string, error) {
	options := (&client.ListOptions{Limit: pageSize}).ApplyOptions(opts)
	for {
		page := &metav1.PartialObjectMetadataList{}
		page.SetGroupVersionKind(gvk.GroupVersion().WithKind(gvk.Kind + "List"))
		err := reader.List(ctx, page, options)
		var expired apierrors.APIStatus
		if apierrors.IsResourceExpired(err) && errors.As(err, &expired) && expired.Status().Continue != "" {
			// The snapshot is gone, and the server offers to go on from a newer one.
			options.Continue = expired.Status().Continue
			continue
		}
		if err != nil {
			return "", fmt.Errorf("list %s: %w", gvk.Kind, err)
		}
		if page.Continue == "continue-not-supported" { // a cache, which can only cut the list short
			if page.Continue = ""; options.Limit > 0 {
				options.Limit = 0
				continue
			}
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if options.Continue = page.Continue; page.Continue == "" {
			return page.ResourceVersion, nil
		}
	}
}
