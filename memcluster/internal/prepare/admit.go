// Package prepare makes the changes to built-in objects that kube-apiserver 1.34 makes between
// decoding and validating them: those of its default admission plugins, and those of each kind's storage.
package prepare

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
)

// The finalizers that keep storage in place while it is in use.
const (
	ClaimProtection      = "kubernetes.io/pvc-protection"
	VolumeProtection     = "kubernetes.io/pv-protection"
	AttributesProtection = "kubernetes.io/vac-protection"
)

// Objects reads a cluster. What it returns must not be changed.
type Objects interface {
	// Get returns nil if there is no such object.
	Get(resource schema.GroupResource, namespace, name string) runtime.Object
	// List returns the objects in order of their names.
	List(resource schema.GroupResource, namespace string) []runtime.Object
}

var (
	storageClasses  = storagev1.Resource("storageclasses")
	priorityClasses = schedulingv1.Resource("priorityclasses")
)

// Admit does what the admission plugins do before any webhook, or says why the write is forbidden. old is nil on create.
func Admit(obj, old runtime.Object, cluster Objects, plugins memconfig.Plugins) error {
	if pod, ok := obj.(*corev1.Pod); ok {
		before, _ := old.(*corev1.Pod)
		return admitPod(pod, before, cluster, plugins)
	}
	if old != nil {
		return nil
	}
	protect := func(obj metav1.Object, finalizer string) {
		if plugins.On(memconfig.StorageProtection) && !slices.Contains(obj.GetFinalizers(), finalizer) {
			obj.SetFinalizers(append(obj.GetFinalizers(), finalizer))
		}
	}
	switch o := obj.(type) {
	case *corev1.PersistentVolumeClaim:
		protect(o, ClaimProtection)
		if _, named := o.Annotations[corev1.BetaStorageClassAnnotation]; !named && o.Spec.StorageClassName == nil && plugins.On(memconfig.DefaultStorageClass) {
			o.Spec.StorageClassName = defaultClass(cluster.List(storageClasses, ""), "storageclass.kubernetes.io/is-default-class")
		}
	case *corev1.PersistentVolume:
		protect(o, VolumeProtection)
	case *storagev1.VolumeAttributesClass:
		protect(o, AttributesProtection)
	case *networkingv1.Ingress:
		if _, named := o.Annotations["kubernetes.io/ingress.class"]; !named && o.Spec.IngressClassName == nil && plugins.On(memconfig.DefaultIngressClass) {
			o.Spec.IngressClassName = defaultClass(cluster.List(networkingv1.Resource("ingressclasses"), ""), networkingv1.AnnotationIsDefaultIngressClass)
		}
	case *corev1.Node:
		taint := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
		if plugins.On(memconfig.TaintNodes) && !slices.ContainsFunc(o.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
			o.Spec.Taints = append(o.Spec.Taints, taint)
		}
	}
	return nil
}

func admitPod(pod, old *corev1.Pod, cluster Objects, plugins memconfig.Plugins) error {
	if plugins.On(memconfig.DefaultTolerations) {
		tolerateOutages(&pod.Spec)
	}
	if old != nil {
		keepPriority(&pod.Spec, &old.Spec)
		return nil
	}
	var errs []error
	if plugins.On(memconfig.ServiceAccount) {
		errs = append(errs, giveAccount(pod, cluster))
	}
	if plugins.On(memconfig.Priority) {
		errs = append(errs, prioritize(&pod.Spec, cluster))
	}
	if plugins.On(memconfig.RuntimeClass) {
		errs = append(errs, applyRuntimeClass(&pod.Spec, cluster))
	}
	return errors.Join(errs...)
}

// CheckResize says why a claim may not grow, if it does. It comes after validation.
func CheckResize(claim, old *corev1.PersistentVolumeClaim, cluster Objects) error {
	if claim.Spec.Resources.Requests.Storage().Cmp(*old.Spec.Resources.Requests.Storage()) <= 0 {
		return nil
	}
	class, _ := cluster.Get(storageClasses, "", ptr.Deref(old.Spec.StorageClassName, "")).(*storagev1.StorageClass)
	if class == nil || !ptr.Deref(class.AllowVolumeExpansion, false) {
		return errors.New("only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")
	}
	return nil
}

// defaultClass returns the name of the newest class that is marked as the default, or nil.
func defaultClass(classes []runtime.Object, annotation string) *string {
	var newest metav1.Object
	for _, obj := range classes {
		class := obj.(metav1.Object)
		if class.GetAnnotations()[annotation] == "true" && (newest == nil || class.GetCreationTimestamp().After(newest.GetCreationTimestamp().Time)) {
			newest = class
		}
	}
	if newest == nil {
		return nil
	}
	return new(newest.GetName())
}

func tolerateOutages(spec *corev1.PodSpec) {
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))})
		}
	}
}

// keepPriority lets an update leave out what admission had added.
func keepPriority(spec, old *corev1.PodSpec) {
	if spec.Priority == nil {
		spec.Priority = old.Priority
	}
	if spec.PreemptionPolicy == nil {
		spec.PreemptionPolicy = old.PreemptionPolicy
	}
}

func prioritize(spec *corev1.PodSpec, cluster Objects) error {
	classes := cluster.List(priorityClasses, "")
	class := &schedulingv1.PriorityClass{PreemptionPolicy: new(corev1.PreemptLowerPriority)}
	if i := slices.IndexFunc(classes, func(obj runtime.Object) bool {
		c := obj.(*schedulingv1.PriorityClass)
		return c.Name == spec.PriorityClassName || c.GlobalDefault && spec.PriorityClassName == ""
	}); i >= 0 {
		class = classes[i].(*schedulingv1.PriorityClass)
	} else if spec.PriorityClassName != "" {
		return fmt.Errorf("no PriorityClass with name %s was found", spec.PriorityClassName)
	}
	if ptr.Deref(spec.Priority, class.Value) != class.Value || ptr.Deref(spec.PreemptionPolicy, *class.PreemptionPolicy) != *class.PreemptionPolicy {
		return errors.New("priority and preemptionPolicy must not be provided in pod spec; they come from the PriorityClass")
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = class.Name, new(class.Value), new(*class.PreemptionPolicy)
	return nil
}

func applyRuntimeClass(spec *corev1.PodSpec, cluster Objects) error {
	if spec.RuntimeClassName == nil {
		return nil
	}
	class, ok := cluster.Get(nodev1.Resource("runtimeclasses"), "", *spec.RuntimeClassName).(*nodev1.RuntimeClass)
	if !ok {
		return fmt.Errorf("pod rejected: RuntimeClass %q not found", *spec.RuntimeClassName)
	}
	if class.Overhead != nil {
		spec.Overhead = class.Overhead.PodFixed.DeepCopy()
	}
	if class.Scheduling != nil {
		selector := map[string]string{}
		maps.Copy(selector, class.Scheduling.NodeSelector)
		maps.Copy(selector, spec.NodeSelector)
		spec.NodeSelector, spec.Tolerations = selector, append(spec.Tolerations, class.Scheduling.Tolerations...)
	}
	return nil
}
