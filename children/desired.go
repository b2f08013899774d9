package children

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// want is a desired child, ready to be applied.
type want struct {
	key      childKey
	kind     *kind
	body     *unstructured.Unstructured
	retained bool
	// pinned means that Retain holds for the live child alone.
	pinned bool
}

// prepare checks all of what Desired returned, before anything is written.
func (r *run) prepare(ctx context.Context, desired []client.Object) ([]want, map[childKey]bool, error) {
	wants := make([]want, 0, len(desired))
	wanted := make(map[childKey]bool, len(desired))
	var errs []error
	for i, obj := range desired {
		w, err := r.prepareOne(ctx, obj)
		if err == nil && wanted[w.key] {
			err = fmt.Errorf("%s is listed twice", w.key)
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("set %q: desired child %d: %w", r.inventory.family.set, i, err))
			continue
		}
		wants, wanted[w.key] = append(wants, w), true
	}
	return wants, wanted, errors.Join(errs...)
}

func (r *run) prepareOne(ctx context.Context, obj client.Object) (want, error) {
	in := r.inventory
	body, err := apply.Body(obj, in.client.Scheme())
	if err != nil {
		return want{}, err
	}
	gvk := body.GroupVersionKind()
	w := want{body: body}
	w.kind, err = in.kindFor(ctx, gvk.GroupKind())
	switch {
	case err != nil:
		return want{}, err
	case body.GetName() == "":
		return want{}, fmt.Errorf("the %s has no name: set one, as a generated name could not be found again", gvk.Kind)
	case !w.kind.namespaced:
		body.SetNamespace("")
	case body.GetNamespace() == "" && in.family.parent.namespace == "":
		return want{}, fmt.Errorf("%s %s has no namespace: set one, as the parent has none", gvk.Kind, body.GetName())
	case body.GetNamespace() == "":
		body.SetNamespace(in.family.parent.namespace)
	}
	w.key = keyOf(gvk.GroupKind(), body)
	if err := in.checkName(ctx, w.key); err != nil {
		return want{}, fmt.Errorf("%s: %w", w.key, err)
	}
	// The controller would take it off, and the set would put it back, without end.
	if w.key.kind == in.family.parent.kind && object.HasFinalizer(body, in.setting.Finalizers...) {
		return want{}, fmt.Errorf("%s has this controller's finalizer, as a copy of the parent would: build the child from its name, labels and data", w.key)
	}
	if r.retain != nil {
		if gvk == w.kind.gvk {
			if obj, err = w.kind.decode(w.key, body); err != nil {
				return want{}, err
			}
		}
		if w.retained = r.retain(obj); !w.retained && in.live[w.key] != nil && r.retains(w.key) {
			w.retained, w.pinned = true, true
		}
	}
	if !w.retained && !in.family.canOwn(w.key) && !in.setting.Holds(r.parent) {
		return want{}, fmt.Errorf("%s can have no owner reference, and would outlive its parent: set Config.Finalizer", w.key)
	}
	in.family.mark(body, w.key, w.retained)
	return w, nil
}

func (in *inventory) checkName(ctx context.Context, key childKey) error {
	if key == in.family.parent {
		return errors.New("it is the parent itself: give it another name or namespace; an empty namespace means the parent's")
	}
	// The client would refuse even to read such a name, and so to learn that it is free.
	if problems := append(rest.IsValidPathSegmentName(key.name), rest.IsValidPathSegmentName(key.namespace)...); len(problems) > 0 {
		return errors.New("a name or namespace " + strings.Join(problems, " and "))
	}
	return in.checkReach(ctx, key)
}
