package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// want is a desired child, ready to be applied.
type want struct {
	key      childKey
	kind     *kind
	body     *unstructured.Unstructured
	retained bool
	// unserved means that its kind will be served once a CRD among the children is.
	unserved bool
}

// prepare checks all of what Desired returned, before anything is written. again means that there
// are children which Desired has not seen.
func (r *run) prepare(ctx context.Context, desired []client.Object) (wants []want, again bool, err error) {
	in := r.inventory
	var errs []error
	wrong := func(i int, err error) {
		errs = append(errs, fmt.Errorf("set %q: desired child %d: %w", in.family.set, i, err))
	}
	wants = make([]want, len(desired))
	var kinds []schema.GroupVersionKind
	// promised says, of each kind that the desired CRDs define, whether it is namespaced.
	promised := map[schema.GroupVersionKind]bool{}
	for i, obj := range desired {
		if wants[i].body, err = apply.Body(obj, in.client.Scheme()); err != nil {
			wrong(i, err)
			continue
		}
		gvk := wants[i].body.GroupVersionKind()
		if !slices.Contains(kinds, gvk) {
			kinds = append(kinds, gvk)
		}
		if gvk.GroupKind() == apply.CRD {
			notePromises(wants[i].body, promised)
		}
	}
	if again, err = in.admit(ctx, kinds); again || err != nil {
		return nil, again, err
	}
	in.family.hasOperator = in.hasOperator(kinds)
	r.wanted, r.retainedWants = make(map[childKey]bool, len(desired)), nil
	for i := range wants {
		w := &wants[i]
		if w.body == nil {
			continue
		}
		err := r.place(ctx, w, promised)
		if err == nil && r.wanted[w.key] {
			err = fmt.Errorf("%s is listed twice", w.key)
		}
		if err == nil {
			w.retained, err = r.retainsDesired(*w, desired[i])
		}
		if r.wanted[w.key] = true; err != nil {
			wrong(i, err)
		} else if w.retained {
			r.retainedWants = append(r.retainedWants, w.key)
		}
	}
	for _, k := range in.absent {
		if _, coming := promised[k.gvk]; errors.Is(k.lookErr, errOtherVersion) && !k.desired && !coming {
			errs = append(errs, k.lookErr)
		}
	}
	for i := 0; i < len(wants) && len(errs) == 0; i++ {
		if err := r.finish(ctx, &wants[i]); err != nil {
			wrong(i, err)
		}
	}
	in.family.passwords, err = in.passwordsAmong(ctx, wants)
	return wants, false, errors.Join(append(errs, err)...)
}

func notePromises(crd *unstructured.Unstructured, promised map[schema.GroupVersionKind]bool) {
	spec, _ := crd.Object["spec"].(map[string]any)
	versions, _ := spec["versions"].([]any)
	for _, item := range versions {
		version, _ := item.(map[string]any)
		if name, _ := version["name"].(string); version["served"] == true {
			promised[apply.KindDefinedBy(crd).WithVersion(name)] = spec["scope"] == "Namespaced"
		}
	}
}

// place finds the kind and the name of a child, and checks that the set can keep it there.
func (r *run) place(ctx context.Context, w *want, promised map[schema.GroupVersionKind]bool) (err error) {
	in, body := r.inventory, w.body
	gvk := body.GroupVersionKind()
	switch w.kind = in.kinds[gvk.GroupKind()]; {
	case w.kind == nil && in.absent[gvk.GroupKind()] == nil:
		return fmt.Errorf("kind %s is not listed: add it to Kinds, or set Config.Finalizer, with which it is recorded", gvk.GroupKind())
	case w.kind == nil:
		w.kind = in.absent[gvk.GroupKind()]
		err = w.kind.lookErr
	case gvk != w.kind.gvk:
		_, err = in.source.isNamespaced(ctx, gvk)
	}
	if namespaced, coming := promised[gvk]; coming && (discovery.IsMissing(err) || errors.Is(err, errOtherVersion)) {
		w.unserved, w.kind.namespaced, err = true, namespaced, nil
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s %s: %w", gvk.Kind, body.GetName(), err)
	case body.GetName() == "":
		return fmt.Errorf("the %s has no name: set one, as a generated name could not be found again", gvk.Kind)
	case !w.kind.namespaced:
		body.SetNamespace("")
	case body.GetNamespace() == "" && in.family.Key.Namespace == "":
		return fmt.Errorf("%s %s has no namespace: set one, as the parent has none", gvk.Kind, body.GetName())
	case body.GetNamespace() == "":
		body.SetNamespace(in.family.Key.Namespace)
	}
	w.key = keyOf(gvk.GroupKind(), body)
	if err := in.checkName(ctx, w.kind, w.key); err != nil {
		return fmt.Errorf("%s: %w", w.key, err)
	}
	// The controller would take it off, and the set would put it back, without end.
	if w.key.kind == in.family.Kind.GroupKind() && object.HasFinalizer(body, in.setting.Finalizers...) {
		return fmt.Errorf("%s has this controller's finalizer, as a copy of the parent would: build the child from its name, labels and data", w.key)
	}
	return nil
}

// finish marks a child, once it is known which others are retained.
func (r *run) finish(ctx context.Context, w *want) (err error) {
	in := r.inventory
	if !w.retained && holdsOthers(w.key) {
		if w.retained, err = r.holdsRetained(ctx, w.key, w.body); err != nil {
			return err
		}
	}
	if !w.retained && !in.family.isOwned(w.key, false) && !in.setting.Holds(in.parent) {
		return fmt.Errorf("%s can have no owner reference, and would outlive its parent: set Config.Finalizer", w.key)
	}
	in.family.mark(w.body, w.key, w.retained)
	// Another parent's child is not among ours, and to find that out by a create would be a write in every pass.
	if w.mayShare() && in.live[w.key] == nil && in.memory.records[w.key].uid == "" {
		live, err := in.source.follow(ctx, apply.Named(w.kind.gvk, w.key.objectKey()))
		if live != nil {
			in.note(w.key, live)
		}
		return err
	}
	return nil
}

func (in *inventory) checkName(ctx context.Context, k *kind, key childKey) error {
	if key == in.family.parent() && in.family.Server == "" {
		return errors.New("it is the parent itself: give it another name or namespace; an empty namespace means the parent's")
	}
	// The client would refuse even to read such a name, and so to learn that it is free.
	if problems := append(rest.IsValidPathSegmentName(key.name), rest.IsValidPathSegmentName(key.namespace)...); len(problems) > 0 {
		return errors.New("a name or namespace " + strings.Join(problems, " and "))
	}
	return in.checkReach(ctx, k, key)
}
