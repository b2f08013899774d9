package ctrlkit

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Release takes a finalizer off the objects of a kind without any cleanup, for
// uninstalling, and counts them. Stop the controller first, or it adds the
// finalizer again. Release reads metadata only, so it also frees objects that do
// not decode. It goes on past an object that fails, and joins the errors.
func Release(ctx context.Context, c client.Client, kind client.Object, finalizer string, opts ...client.ListOption) (released int, err error) {
	editor, err := releaseEditor(c, kind, finalizer)
	if err != nil {
		return 0, err
	}
	var failures []error
	for page, err := range view.MetadataPages(ctx, c, editor.Kind.GVK, opts...) {
		if err != nil {
			return released, errors.Join(append(failures, err)...)
		}
		for i := range page.Items {
			obj := &page.Items[i]
			if !object.HasFinalizer(obj, finalizer) || ctx.Err() != nil {
				continue
			}
			_, err := editor.Remove(ctx, object.NewRecord(obj), obj, finalizer)
			if err == nil {
				released++
			} else if !errors.Is(err, object.ErrGone) {
				failures = append(failures, fmt.Errorf("release %s %s: %w", editor.Kind.GVK.Kind, object.Name(client.ObjectKeyFromObject(obj)), err))
			}
		}
	}
	return released, errors.Join(append(failures, ctx.Err())...)
}

func releaseEditor(c client.Client, example client.Object, name string) (*finalizer.Editor, error) {
	editor := &finalizer.Editor{Writer: c, Reader: c}
	var found problems
	if name == "" {
		found.add("finalizer", "is empty: name the one to remove")
	}
	switch {
	case object.IsNil(c):
		found.add("client", "is nil: make one with client.New")
	case object.IsNil(example):
		found.add("kind", "is nil: pass an empty object of the kind")
	default:
		gvk, err := object.KindOf(example, c.Scheme())
		if err != nil {
			found.add("kind", "%w", err)
		}
		editor.Kind = object.MetadataOf(gvk)
	}
	return editor, found.err()
}
