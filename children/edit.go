package children

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
)

// This file stops a delete that an edit of the parent would prevent, if the pass began before that edit had reached the cache.

var errEdited = &ctrlkit.Failure{Err: errors.New("the parent has been edited since this pass began"), Transient: true}

// edit is what the server says of the parent.
type edit struct {
	isOfSpec bool
	retain   func(client.Object) bool
}

func (s Set[T]) readEdit(ctx context.Context, req *ctrlkit.Request[T]) (edit, error) {
	newest, isCurrent, err := link.PassOf(req).Reread(ctx)
	if err != nil {
		return edit{}, err
	}
	parent := newest.(T)
	if isCurrent {
		// The request's copy has the status and the defaults that this pass has set so far.
		parent = req.Object.DeepCopyObject().(T)
		parent.SetLabels(newest.GetLabels())
		parent.SetAnnotations(newest.GetAnnotations())
	}
	return edit{isOfSpec: !isCurrent, retain: func(obj client.Object) bool { return s.Retain(parent, obj) }}, nil
}

// checkForEdit fails a child that is about to be deleted, and so leaves it to the next pass, which starts from the server's copy.
func (r *run) checkForEdit(ctx context.Context, key childKey) {
	if r.reread == nil {
		return
	}
	edit, err := r.reread()
	edited := *r
	edited.retain = edit.retain
	if err == nil && (edit.isOfSpec && key.holdsData() || edited.retains(ctx, key)) { // a new spec may desire the data again
		err = errEdited
	}
	if err != nil {
		r.inventory.fail(ctx, key, outcome{err: fmt.Errorf("delete %s: %w", key, err), untouched: true})
	}
}
