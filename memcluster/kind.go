package memcluster

import (
	"fmt"
	"maps"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"github.com/ctrlkit/ctrlkit/internal/testing/memschema"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/defaults"
)

// kind describes one version of a resource. It never changes once built, and clusters share it.
type kind struct {
	gvk                        schema.GroupVersionKind
	plural, singular, listKind string
	shortNames, categories     []string
	clusterScoped              bool
	hasStatus                  bool
	scale                      *apiextensionsv1.CustomResourceSubresourceScale
	further                    []string          // subresources besides status and scale
	selectable                 map[string]string // field selector labels beyond metadata, to their paths

	stored   *kind   // the version that is stored, which may be this one
	versions []*kind // all that share the storage
	hidden   bool    // not served

	conversion *apiextensionsv1.WebhookConversion // nil unless converting between versions takes a webhook
	translate  func(*object)                      // turns another version of a built-in kind into this one

	custom   *memschema.Schema                // nil for a built-in kind
	declared *apiextensionsv1.JSONSchemaProps // what custom was compiled from
	columns  []apiextensionsv1.CustomResourceColumnDefinition

	// The rest are the habits in which built-in kinds differ from one another.
	validName       apivalidation.ValidateNameFunc
	generation      []string // the paths whose change raises it; none: the kind has no generation
	immutable       []string // paths, each with "=" and another if the server blames that one
	keptByStatus    []string // what a status write cannot change, besides the spec
	ownsKept        bool     // and yet it comes to own what it sent of those
	lateGeneration  bool     // it has none until its first change
	emptyStatus     map[string]any
	plugins         bool // admission plugins change it
	serverFields    bool // the server sets fields of it, beyond defaults
	action          bool // it is only ever posted, and never stored
	needsVersion    bool // an update must carry a resourceVersion
	createsOnUpdate bool
	createsStatus   bool // a create keeps the status that it was sent
	returnsDeleted  bool // a delete answers with the object, not a Status
	orphans         bool // the default propagation policy is Orphan
	uncollected     bool // the garbage collector ignores it
	anyFinalizer    bool // a finalizer needs no domain
	unenforced      bool // a real server acts on such objects when it admits others

	fieldManager func(subresource string) (*managedfields.FieldManager, error)
}

func (k *kind) resource() schema.GroupResource {
	return schema.GroupResource{Group: k.gvk.Group, Resource: k.plural}
}

// bodyKind returns the kind of what is sent to one of k's subresources.
func (k *kind) bodyKind(subresource string) *kind {
	if body := bodyKinds()[subresource]; body != nil {
		return body
	}
	return k
}

// empty returns what a create is compared with to find the fields that it sets.
func (k *kind) empty() (*object, error) {
	obj := &object{Object: map[string]any{}}
	if k.custom == nil {
		typed, err := builtinScheme().New(k.gvk)
		if err != nil {
			return nil, err
		}
		if obj.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err != nil {
			return nil, err
		}
	}
	obj.SetGroupVersionKind(k.gvk)
	return obj, nil
}

// decode reads JSON into the form that is stored, and lists the unknown and repeated fields.
func (k *kind) decode(data []byte) (*object, []error, error) {
	var stated metav1.TypeMeta
	if err := kjson.UnmarshalCaseSensitivePreserveInts(data, &stated); err != nil {
		return nil, nil, err
	}
	if k.custom != nil {
		return k.decodeCustom(data, stated)
	}
	if stated.Kind != "" && stated.Kind != k.gvk.Kind || stated.APIVersion != "" && stated.APIVersion != k.gvk.GroupVersion().String() {
		return nil, nil, k.mismatch(stated.GroupVersionKind())
	}
	typed, err := builtinScheme().New(k.gvk)
	if err != nil {
		return nil, nil, err
	}
	stray, err := kjson.UnmarshalStrict(data, typed)
	if err != nil {
		return nil, nil, err
	}
	obj, err := k.fromTyped(typed)
	return obj, stray, err
}

func (k *kind) decodeCustom(data []byte, stated metav1.TypeMeta) (*object, []error, error) {
	// Another kind in the right version gets as far as validation, as on a real server.
	if stated.Kind == "" || stated.APIVersion != k.gvk.GroupVersion().String() {
		return nil, nil, k.mismatch(stated.GroupVersionKind())
	}
	obj := &object{}
	stray, err := kjson.UnmarshalStrict(data, &obj.Object)
	if err != nil {
		return nil, nil, err
	}
	unknown, err := k.custom.Prune(obj.Object)
	k.custom.Default(obj.Object)
	for _, path := range unknown {
		stray = append(stray, fmt.Errorf("unknown field %q", path))
	}
	return obj, stray, err
}

func (k *kind) mismatch(got schema.GroupVersionKind) error {
	return fmt.Errorf("the body has apiVersion %q and kind %q, but the URL is for %q and %q", got.GroupVersion(), got.Kind, k.gvk.GroupVersion(), k.gvk.Kind)
}

// fromTyped consumes a built-in object.
func (k *kind) fromTyped(typed runtime.Object) (*object, error) {
	job, isJob := typed.(*batchv1.Job)
	unlabelledJob := isJob && len(job.Labels) == 0
	defaults.Set(typed)
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, err
	}
	obj := &object{Object: content}
	obj.SetGroupVersionKind(k.gvk)
	if k.gvk.Kind == "CSINode" {
		delete(content, "status") // which only later releases have
	}
	if unlabelledJob {
		shareJobLabels(obj)
	}
	return obj, nil
}

// withVersion returns a copy of obj that shares all but its metadata.
func withVersion(obj *object, version uint64) *object {
	out := &object{Object: maps.Clone(obj.Object)}
	meta, _ := obj.Object["metadata"].(map[string]any)
	out.Object["metadata"] = maps.Clone(meta)
	out.SetResourceVersion(formatVersion(version))
	return out
}

// valueAt returns what obj holds at a dotted path, or nil.
func valueAt(obj *object, path string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, splitPath(path)...)
	return value
}

// setValue puts a copy of a JSON value at a dotted path. A nil value removes the field.
func setValue(obj *object, path string, value any) {
	if value == nil {
		unstructured.RemoveNestedField(obj.Object, splitPath(path)...)
		return
	}
	// This fails only below a value that is no map, and validation reports that one.
	_ = unstructured.SetNestedField(obj.Object, value, splitPath(path)...)
}

func splitPath(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

func fieldPath(path string) *field.Path {
	parts := splitPath(path)
	return field.NewPath(parts[0], parts[1:]...)
}
