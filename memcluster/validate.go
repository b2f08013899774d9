package memcluster

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// validate judges obj as it would be stored. old is nil on create.
func (c *Cluster) validate(r *request, obj, old *object) error {
	k := r.kind
	errs := validateMetadata(r, obj, old)
	switch {
	case obj.GetKind() != k.gvk.Kind:
		errs = field.ErrorList{field.Invalid(field.NewPath("kind"), obj.GetKind(), "must be "+k.gvk.Kind)}
	case k.custom == nil:
		errs = append(errs, validateBuiltin(k, obj, old)...)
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
	return nil
}

func validateMetadata(r *request, obj, old *object) field.ErrorList {
	path := field.NewPath("metadata")
	errs := apivalidation.ValidateObjectMetaAccessor(obj, !r.kind.clusterScoped, r.kind.validName, path)
	var had []string
	if old != nil {
		errs = append(errs, apivalidation.ValidateObjectMetaAccessorUpdate(obj, old, path)...)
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

func validateBuiltin(k *kind, obj, old *object) field.ErrorList {
	errs := unchanged(obj, old, k.immutable...)
	if k.validate != nil {
		errs = append(errs, k.validate(obj, old)...)
	}
	return errs
}

func unchanged(obj, old *object, paths ...string) field.ErrorList {
	var errs field.ErrorList
	for _, path := range paths {
		if old != nil && differs(obj, old, path) {
			errs = append(errs, field.Invalid(fieldPath(path), field.OmitValueType{}, apivalidation.FieldImmutableErrorMsg))
		}
	}
	return errs
}

func differs(a, b *object, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return !reflect.DeepEqual(valueAt(a, path), valueAt(b, path)) })
}

// validateData is for ConfigMaps and Secrets.
func validateData(obj, old *object) field.ErrorList {
	var errs field.ErrorList
	size := 0
	for _, name := range []string{"data", "binaryData"} {
		data, _ := obj.Object[name].(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(data)) {
			for _, problem := range validation.IsConfigMapKey(key) {
				errs = append(errs, field.Invalid(field.NewPath(name).Key(key), key, problem))
			}
			value, _ := data[key].(string)
			if name == "binaryData" || obj.GetKind() == "Secret" {
				size += len(strings.TrimRight(value, "=")) * 3 / 4 // base64
			} else {
				size += len(value)
			}
		}
	}
	if size > corev1.MaxSecretSize {
		errs = append(errs, field.TooLong(field.NewPath("data"), "", corev1.MaxSecretSize))
	}
	if old != nil && old.Object["immutable"] == true {
		for _, name := range []string{"immutable", "data", "binaryData"} {
			if differs(obj, old, name) {
				errs = append(errs, field.Forbidden(field.NewPath(name), "field is immutable when `immutable` is set"))
			}
		}
	}
	return errs
}

func validateWorkload(obj, _ *object) field.ErrorList {
	content, ok := valueAt(obj, "spec.selector").(map[string]any)
	if !ok {
		return field.ErrorList{field.Required(fieldPath("spec.selector"), "")}
	}
	selector, err := metav1.LabelSelectorAsSelector(typedAs[metav1.LabelSelector](&object{Object: content}))
	if err != nil || selector.Empty() {
		return field.ErrorList{field.Invalid(fieldPath("spec.selector"), content, "must be a valid selector that is not empty")}
	}
	podLabels, _, _ := unstructured.NestedStringMap(obj.Object, "spec", "template", "metadata", "labels")
	if !selector.Matches(labels.Set(podLabels)) {
		return field.ErrorList{field.Invalid(fieldPath("spec.template.metadata.labels"), podLabels, "`selector` does not match template `labels`")}
	}
	return nil
}

// validateStatefulSet compares claim templates by name and spec, since a real server defaults the rest.
func validateStatefulSet(obj, old *object) field.ErrorList {
	errs := validateWorkload(obj, old)
	if old == nil {
		return errs
	}
	claims := func(set *object) []corev1.PersistentVolumeClaim {
		return typedAs[appsv1.StatefulSet](set).Spec.VolumeClaimTemplates
	}
	if !slices.EqualFunc(claims(obj), claims(old), func(a, b corev1.PersistentVolumeClaim) bool {
		return a.Name == b.Name && equality.Semantic.DeepEqual(a.Spec, b.Spec)
	}) {
		errs = append(errs, field.Forbidden(fieldPath("spec.volumeClaimTemplates"), apivalidation.FieldImmutableErrorMsg))
	}
	return errs
}

func validatePod(obj, old *object) field.ErrorList {
	if old == nil {
		return nil
	}
	fixed := func(pod *object) corev1.PodSpec {
		spec := typedAs[corev1.Pod](pod).Spec
		for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range containers {
				containers[i].Image = ""
			}
		}
		if valueAt(old, "spec.schedulingGates") != nil {
			spec.NodeSelector, spec.Affinity = nil, nil
		}
		spec.ActiveDeadlineSeconds, spec.TerminationGracePeriodSeconds, spec.Tolerations, spec.SchedulingGates = nil, nil, nil, nil
		return spec
	}
	if !equality.Semantic.DeepEqual(fixed(obj), fixed(old)) {
		return field.ErrorList{field.Forbidden(field.NewPath("spec"), "pod updates may not change fields other than images, deadlines, tolerations and scheduling gates")}
	}
	return nil
}

func validateJob(obj, old *object) field.ErrorList {
	if old != nil && valueAt(old, "spec.suspend") == true {
		// A suspended Job may still be told where to run.
		return unchanged(obj, old, "spec.template.spec.containers")
	}
	return unchanged(obj, old, "spec.template")
}
