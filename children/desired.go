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
			errs = append(errs, fmt.Errorf("set %q: desired child %d: %w", r.set, i, err))
			continue
		}
		wants, wanted[w.key] = append(wants, w), true
	}
	return wants, wanted, errors.Join(errs...)
}

func (r *run) prepareOne(ctx context.Context, obj client.Object) (want, error) {
	body, err := apply.Body(obj, r.client.Scheme())
	if err != nil {
		return want{}, err
	}
	gvk := body.GroupVersionKind()
	w := want{kind: r.kinds[gvk.GroupKind()], body: body}
	switch {
	case w.kind == nil:
		return want{}, fmt.Errorf("kind %s is not listed: add it to Kinds", gvk.GroupKind())
	case body.GetName() == "":
		return want{}, fmt.Errorf("the %s has no name: set one, as a generated name could not be found again", gvk.Kind)
	case !w.kind.namespaced:
		body.SetNamespace("")
	case body.GetNamespace() == "" && r.parent.namespace == "":
		return want{}, fmt.Errorf("%s %s has no namespace: set one, as the parent has none", gvk.Kind, body.GetName())
	case body.GetNamespace() == "":
		body.SetNamespace(r.parent.namespace)
	}
	w.key = keyOf(gvk.GroupKind(), body)
	if err := r.checkName(ctx, w.key); err != nil {
		return want{}, fmt.Errorf("%s: %w", w.key, err)
	}
	// The controller would take it off, and the set would put it back, without end.
	if r.pass != nil && w.key.kind == r.parent.kind && r.pass.Holds(body) {
		return want{}, fmt.Errorf("%s has this controller's finalizer, as a copy of the parent would: build the child from its name, labels and data", w.key)
	}
	if r.retain != nil {
		if gvk == w.kind.gvk {
			if obj, err = r.decode(w.key, body); err != nil {
				return want{}, err
			}
		}
		if w.retained = r.retain(obj); !w.retained && r.live[w.key] != nil && r.retains(w.key) {
			w.retained, w.pinned = true, true
		}
	}
	if !w.retained && !r.canOwn(w.key) && r.pass != nil && !r.pass.HasFinalizer() {
		return want{}, fmt.Errorf("%s can have no owner reference, and would outlive its parent: set Config.Finalizer", w.key)
	}
	r.mark(body, w.key, w.retained)
	return w, nil
}

func (r *run) checkName(ctx context.Context, key childKey) error {
	if key == r.parent {
		return errors.New("it is the parent itself: give it another name or namespace; an empty namespace means the parent's")
	}
	// The client would refuse even to read such a name, and so to learn that it is free.
	if problems := append(rest.IsValidPathSegmentName(key.name), rest.IsValidPathSegmentName(key.namespace)...); len(problems) > 0 {
		return errors.New("a name or namespace " + strings.Join(problems, " and "))
	}
	return r.checkReach(ctx, key)
}
