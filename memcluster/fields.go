package memcluster

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/typed"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/apiservice"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/openapi"
)

// The field managers of the writes that the cluster makes itself.
const (
	serverManager     = "kube-apiserver"
	controllerManager = "kube-controller-manager"
)

// fieldManagers returns the source of k's field managers, which builds each on first use.
func fieldManagers(k *kind) func(string) (*managedfields.FieldManager, error) {
	var built sync.Map
	return func(subresource string) (*managedfields.FieldManager, error) {
		if manager, ok := built.Load(subresource); ok {
			return manager.(*managedfields.FieldManager), nil
		}
		manager, err := newFieldManager(k, subresource, func(to *kind, obj *object) (*object, error) { return to.convert(obj), nil })
		if err != nil {
			return nil, err
		}
		built.Store(subresource, manager)
		return manager, nil
	}
}

func newFieldManager(k *kind, subresource string, convert func(to *kind, obj *object) (*object, error)) (*managedfields.FieldManager, error) {
	ignored := map[fieldpath.APIVersion]*fieldpath.Set{fieldpath.APIVersion(k.gvk.GroupVersion().String()): k.ignoredFields(subresource)}
	a := adapter{k, convert}
	return managedfields.NewDefaultCRDFieldManager(a, a, a, a, k.gvk, k.gvk.GroupVersion(), subresource, fieldpath.NewExcludeFilterSetMap(ignored))
}

// fieldManager returns the one for the request's body. If it may call a webhook, it belongs to this request alone.
func (c *Cluster) fieldManager(r *request) (*managedfields.FieldManager, error) {
	k := r.bodyKind()
	if k.conversion == nil {
		return k.fieldManager(r.subresource)
	}
	return newFieldManager(k, r.subresource, func(to *kind, obj *object) (*object, error) { return c.convert(r, to, obj) })
}

func managedPath(path string) fieldpath.Path {
	var elements fieldpath.Path
	for _, name := range splitPath(path) {
		elements = append(elements, fieldpath.PathElement{FieldName: &name})
	}
	return elements
}

// ignoredFields are those that a write to the subresource cannot change, and so does not come to own.
func (k *kind) ignoredFields(subresource string) *fieldpath.Set {
	var paths []string
	switch {
	case k.resource() == signingRequests:
		paths = map[string][]string{"": {"spec", "status"}, "status": {"spec", "status.conditions"}, "approval": {"spec", "status.certificate"}}[subresource]
	case subresource == "status" && k.ownsKept:
		paths = []string{"spec"}
	case subresource == "status":
		paths = append([]string{"spec"}, k.keptByStatus...)
	case k.hasStatus:
		paths = []string{"status"}
	}
	set := fieldpath.NewSet()
	for _, path := range paths {
		set.Insert(managedPath(path))
	}
	return set
}

// trackUpdate records in obj which of its fields the request changed.
func (c *Cluster) trackUpdate(r *request, live, obj *object) (*object, error) {
	manager, err := c.fieldManager(r)
	if err != nil {
		return nil, err
	}
	tracked, err := manager.Update(live, obj, r.manager)
	if err != nil {
		// An object that does not fit its schema must stay writable. As on a server, it loses its
		// managed fields. UpdateNoErrors would log this.
		obj.SetManagedFields(nil)
		return obj, nil
	}
	return tracked.(*object), nil
}

// sameButForTimes reports whether a and b differ in nothing but the times of their managed fields.
func sameButForTimes(a, b *object) bool {
	return reflect.DeepEqual(withoutTimes(a), withoutTimes(b))
}

func withoutTimes(obj *object) map[string]any {
	meta, _ := obj.Object["metadata"].(map[string]any)
	entries, ok := meta["managedFields"].([]any)
	if !ok {
		return obj.Object
	}
	content, meta, entries := maps.Clone(obj.Object), maps.Clone(meta), slices.Clone(entries)
	for i := range entries {
		entry, _ := entries[i].(map[string]any)
		entry = maps.Clone(entry)
		delete(entry, "time")
		entries[i] = entry
	}
	meta["managedFields"], content["metadata"] = entries, meta
	return content
}

// adapter gives a field manager the conversions that it needs among the versions of a kind.
type adapter struct {
	kind    *kind
	convert func(to *kind, obj *object) (*object, error)
}

func (a adapter) version(gv schema.GroupVersion) (*kind, error) {
	for _, k := range a.kind.versions {
		if k.gvk.GroupVersion() == gv {
			return k, nil
		}
	}
	if a.kind.custom != nil {
		// This fails every apply, until someone mends the entry that names the version.
		return nil, fmt.Errorf("request to convert CR to an invalid group/version: %s", gv)
	}
	// This error makes the field manager drop the entries of a version that is gone.
	return nil, runtime.NewNotRegisteredErrForKind("memcluster", gv.WithKind(a.kind.gvk.Kind))
}

func (a adapter) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	k, err := a.version(obj.GetObjectKind().GroupVersionKind().GroupVersion())
	switch {
	case err != nil:
		return nil, err
	case k.custom != nil:
		return k.custom.MergeType().FromUnstructured(obj.(*object).Object, opts...)
	case k.gvk == scaleKind || k.gvk.Group == apiservice.GroupVersion.Group: // client-go has no schema for these
		return managedfields.NewDeducedTypeConverter().ObjectToTyped(obj, opts...)
	case k.gvk.Group == apiextensionsv1.GroupName:
		types, err := openapi.DefinitionTypes()
		if err != nil {
			return nil, err
		}
		return types.ObjectToTyped(obj, opts...)
	}
	return applyconfigurations.NewTypeConverter(builtinScheme()).ObjectToTyped(obj, opts...)
}

func (adapter) TypedToObject(value *typed.TypedValue) (runtime.Object, error) {
	content, ok := value.AsValue().Unstructured().(map[string]any)
	if !ok {
		return nil, errors.New("the merged value is not an object")
	}
	return &object{Object: content}, nil
}

func (a adapter) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	gv, ok := target.(schema.GroupVersion)
	if !ok {
		return nil, fmt.Errorf("cannot convert to %v", target)
	}
	if in.GetObjectKind().GroupVersionKind().GroupVersion() == gv {
		return in, nil
	}
	k, err := a.version(gv)
	if err != nil {
		return nil, err
	}
	return a.convert(k, in.(*object))
}

func (a adapter) New(schema.GroupVersionKind) (runtime.Object, error) { return a.kind.empty() }

// Default does nothing, because the result of an apply is decoded like any other body.
func (adapter) Default(runtime.Object) {}

func (adapter) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (adapter) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}
