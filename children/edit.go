package children

import (
	"context"
	"errors"
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file stops a delete that an edit of the parent would prevent, if the pass began before that edit had reached the cache.

var errEdited = &ctrlkit.Failure{Err: errors.New("the parent has been edited since this pass began"), Transient: true}

// edit is what the server says of the parent.
type edit struct {
	// mayWantData is set if the data may be desired again, or if nobody is left to ask.
	mayWantData bool
	// retain may be nil.
	retain func(client.Object) bool
}

func (s Set[T]) readEdit(ctx context.Context, req *ctrlkit.Request[T]) (edit, error) {
	pass, parent := link.PassOf(req), req.Object
	var found edit
	if s.Retain != nil {
		found.retain = func(obj client.Object) bool { return s.Retain(parent, obj) }
	}
	newest, isLeaving, err := pass.Reread(ctx)
	if err != nil {
		found.mayWantData = true
		return found, object.IgnoreGone(err)
	}
	isOfSpec := false
	if newest.GetResourceVersion() != parent.GetResourceVersion() {
		if isOfSpec = object.SpecChanged(parent, newest); isOfSpec {
			parent = newest.(T)
		} else {
			// The request's copy has the status and the defaults that this pass has set so far.
			parent = parent.DeepCopyObject().(T)
			pass.CarryEdits(parent, newest)
		}
	}
	isCalledOff, err := object.Recall[link.CallOffs](pass.Scratch()).AnyOn(ctx, newest)
	found.mayWantData = isLeaving != pass.IsLeaving() || isOfSpec && !isLeaving || isCalledOff
	return found, err
}

// checkForEdit fails a child that is about to be deleted, and so leaves it to the next pass, which starts from the server's copy.
func (r *run) checkForEdit(ctx context.Context, key childKey) {
	if r.reread == nil || r.retain == nil && !key.isSecret() {
		return
	}
	edit, err := r.reread()
	edited := *r
	edited.retain = edit.retain
	if err == nil && (edit.mayWantData && (key.holdsData() || key.isSecret()) || edited.retains(ctx, key)) {
		err = errEdited
	}
	if err != nil {
		r.inventory.fail(ctx, key, outcome{err: fmt.Errorf("delete %s: %w", key, err), untouched: true})
	}
}
