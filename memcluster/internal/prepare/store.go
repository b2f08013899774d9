package prepare

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/apiservice"
)

// Store sets the fields that the server owns. old is nil on create, and writer for the cluster's own writes.
func Store(obj, old runtime.Object, writer user.Info) {
	dropGatedFields(podSpecOf(obj))
	switch o := obj.(type) {
	case *corev1.Pod:
		before, _ := old.(*corev1.Pod)
		pod(o, before)
	case *corev1.PersistentVolumeClaim:
		mirrorDataSource(&o.Spec)
	case *corev1.PersistentVolume:
		if before, ok := old.(*corev1.PersistentVolume); !ok || before.Status.Phase != o.Status.Phase {
			o.Status.LastPhaseTransitionTime = new(metav1.Now())
		} else if o.Status.LastPhaseTransitionTime == nil {
			o.Status.LastPhaseTransitionTime = before.Status.LastPhaseTransitionTime
		}
	case *appsv1.StatefulSet:
		if rolling := o.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
			rolling.MaxUnavailable = nil // its feature gate is off
		}
	case *appsv1.DaemonSet:
		before, _ := old.(*appsv1.DaemonSet)
		countTemplates(o, before)
	case *certificatesv1.CertificateSigningRequest:
		before, _ := old.(*certificatesv1.CertificateSigningRequest)
		signingRequest(o, before, writer)
	case *apiservice.APIService:
		if old == nil {
			o.MarkIfLocal()
		}
	}
}

func mirrorDataSource(spec *corev1.PersistentVolumeClaimSpec) {
	switch source, ref := spec.DataSource, spec.DataSourceRef; {
	case source != nil && ref == nil:
		spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: source.APIGroup, Kind: source.Kind, Name: source.Name}
	case source == nil && ref != nil && ref.Namespace == nil:
		spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	}
}

func countTemplates(d, old *appsv1.DaemonSet) {
	read := func(d *appsv1.DaemonSet) int {
		n, _ := strconv.Atoi(d.Annotations[appsv1.DeprecatedTemplateGeneration]) // what is no number counts as none
		return max(n, 1)
	}
	n := read(d)
	if old != nil {
		if n = read(old); !equality.Semantic.DeepEqual(d.Spec.Template, old.Spec.Template) {
			n++
		}
	}
	metav1.SetMetaDataAnnotation(&d.ObjectMeta, appsv1.DeprecatedTemplateGeneration, strconv.Itoa(n))
}

func signingRequest(r, old *certificatesv1.CertificateSigningRequest, writer user.Info) {
	if old == nil {
		r.Spec.Username, r.Spec.UID, r.Spec.Groups, r.Spec.Extra = writer.GetName(), writer.GetUID(), writer.GetGroups(), map[string]certificatesv1.ExtraValue{}
		for key, values := range writer.GetExtra() {
			r.Spec.Extra[key] = values
		}
		return
	}
	r.Spec = old.Spec
	for i := range r.Status.Conditions {
		c := &r.Status.Conditions[i]
		if c.LastUpdateTime.IsZero() {
			c.LastUpdateTime = metav1.Now()
		}
		if c.LastTransitionTime.IsZero() {
			c.LastTransitionTime = metav1.Now()
		}
	}
}

// Privileged reports whether an object holds a Pod's spec with a privileged container.
func Privileged(obj runtime.Object) bool {
	spec := podSpecOf(obj)
	return spec != nil && slices.ContainsFunc(slices.Concat(spec.InitContainers, spec.Containers), func(c corev1.Container) bool {
		return c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	})
}
