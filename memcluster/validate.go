package memcluster

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/prepare"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/validate"
)

// validate judges obj as it would be stored. old is nil on create.
func (c *Cluster) validate(r *request, obj, old *object) error {
	k := r.kind
	errs := validateMetadata(r, obj, old)
	switch {
	case obj.GetKind() != k.gvk.Kind:
		errs = field.ErrorList{field.Invalid(field.NewPath("kind"), obj.GetKind(), "must be "+k.gvk.Kind)}
	case k.custom == nil:
		errs = append(errs, validateBuiltin(r, obj, old)...)
		if c.settings.NoPrivileged && k.serverFields && prepare.Privileged(k.typed(obj)) {
			errs = append(errs, field.Forbidden(field.NewPath("spec"), "a container's securityContext.privileged is disallowed by cluster policy"))
		}
	case old == nil:
		errs = append(errs, k.custom.ValidateCreate(obj.Object)...)
	case r.subresource == "status":
		errs = append(errs, k.custom.ValidateStatus(obj.Object, old.Object)...)
	default:
		errs = append(errs, k.custom.ValidateUpdate(obj.Object, old.Object)...)
	}
	if k.scale != nil {
		if replicas, _ := valueAt(obj, k.scale.SpecReplicasPath).(int64); replicas < 0 {
			errs = append(errs, field.Invalid(fieldPath(k.scale.SpecReplicasPath), replicas, "must not be negative"))
		}
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(k.gvk.GroupKind(), obj.GetName(), errs)
	}
	if k.resource() == definitions {
		return c.validateDefinition(obj)
	}
	if k.resource() == claims && old != nil && c.settings.Plugins.On(memconfig.ClaimResize) {
		if err := prepare.CheckResize(typedAs[corev1.PersistentVolumeClaim](obj), typedAs[corev1.PersistentVolumeClaim](old), typedReader{c}); err != nil {
			return apierrors.NewForbidden(claims, obj.GetName(), err)
		}
	}
	return nil
}

// briefly shows validation an object's managers without their fields, which it ignores and which are slow to decode.
type briefly struct{ *object }

func (b briefly) GetManagedFields() (entries []metav1.ManagedFieldsEntry) {
	all, _ := valueAt(b.object, "metadata.managedFields").([]any)
	for _, entry := range all {
		text := func(name string) string {
			members, _ := entry.(map[string]any)
			value, _ := members[name].(string)
			return value
		}
		entries = append(entries, metav1.ManagedFieldsEntry{Manager: text("manager"), Subresource: text("subresource"),
			Operation: metav1.ManagedFieldsOperationType(text("operation")), FieldsType: text("fieldsType")})
	}
	return entries
}

func validateMetadata(r *request, obj, old *object) field.ErrorList {
	path := field.NewPath("metadata")
	errs := apivalidation.ValidateObjectMetaAccessor(briefly{obj}, !r.kind.clusterScoped, r.kind.validName, path)
	var had []string
	if old != nil {
		errs = append(errs, apivalidation.ValidateObjectMetaAccessorUpdate(briefly{obj}, old, path)...)
		had = old.GetFinalizers()
	}
	standard := []string{metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents, string(corev1.FinalizerKubernetes)}
	for i, name := range obj.GetFinalizers() {
		switch {
		case strings.Contains(name, "/") || slices.Contains(standard, name) || r.kind.anyFinalizer:
		case r.kind.custom == nil:
			errs = append(errs, field.Invalid(path.Child("finalizers").Index(i), name, "name is neither a standard finalizer name nor is it fully qualified"))
		case !slices.Contains(had, name):
			r.warn("metadata.finalizers: %q: prefer a domain-qualified finalizer name", name)
		}
	}
	return errs
}

func validateBuiltin(r *request, obj, old *object) field.ErrorList {
	k := r.kind
	var errs field.ErrorList
	for _, path := range k.immutable {
		if path, blamed, _ := strings.Cut(path, "="); old != nil && differs(obj, old, path) {
			errs = append(errs, field.Invalid(fieldPath(cmp.Or(blamed, path)), valueAt(obj, path), apivalidation.FieldImmutableErrorMsg))
		}
	}
	switch {
	case k.resource() == definitions: // it has its own validation, and is costly to convert
	case r.subresource == "status" || r.subresource == "approval":
		errs = append(errs, validate.Status(k.typed(obj), k.typed(old), r.subresource)...)
	default:
		errs = append(errs, validate.Object(k.typed(obj), k.typed(old))...)
	}
	return errs
}

func differs(a, b *object, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return !reflect.DeepEqual(valueAt(a, path), valueAt(b, path)) })
}
