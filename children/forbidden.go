package children

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// This file tells a kind that has left both the code and the role, which is a warning, from a role that is broken.

func (in *inventory) warnOfForbidden(ctx context.Context, k *kind) {
	in.warn(ctx, "ChildrenUnknown", "may have left children of a kind that it once had: %v", k.lookErr)
}

// checkForbidden holds up a Delete that may not list a recorded kind, unless Desired shows that the set has dropped it.
func (s Set[T]) checkForbidden(ctx context.Context, req *ctrlkit.Request[T], r *run) error {
	in := r.inventory
	if len(in.forbidden) == 0 || in.deletion() == metav1.DeletePropagationOrphan {
		return nil
	}
	desired, unsure := s.desiredKinds(ctx, req, r)
	var errs []error
	for _, k := range in.forbidden {
		if unsure == nil && !desired[k.gvk.GroupKind()] {
			in.warnOfForbidden(ctx, k)
		} else {
			errs = append(errs, k.lookErr)
		}
	}
	switch {
	case len(errs) == 0:
		return nil
	case child.HasGivenUp(in.parent, ""):
		in.pass.Warn(ctx, "ChildrenGivenUp", in.family.LeftBehind(s.Name, ""))
		return nil
	case unsure != nil:
		// As text, since what that error asks for, such as no retry, is meant for CreateOrUpdate.
		errs = append(errs, errors.New("and Desired does not tell whether the set has dropped that kind: "+unsure.Error()))
	}
	return in.family.OrGiveUp(errkit.Join(errs...), "")
}

// desiredKinds asks about a copy of the parent. A Desired may well fail or panic on one that is not meant to have children.
func (s Set[T]) desiredKinds(ctx context.Context, req *ctrlkit.Request[T], r *run) (kinds map[schema.GroupKind]bool, err error) {
	defer errkit.Recover(ctx, &err)
	have, err := r.observed()
	if err != nil {
		return nil, err
	}
	aside := *req
	aside.Object = req.Object.DeepCopyObject().(T)
	objects, action, err := s.Desired(ctx, &aside, have)
	if err != nil {
		return nil, err
	} else if message, pending := action.Pending(); pending {
		return nil, fmt.Errorf("it is pending: %s", message)
	}
	kinds = map[schema.GroupKind]bool{}
	for _, obj := range objects {
		body, err := apply.Body(obj, req.Client.Scheme())
		if err != nil {
			return nil, err
		}
		kinds[body.GroupVersionKind().GroupKind()] = true
	}
	return kinds, nil
}
