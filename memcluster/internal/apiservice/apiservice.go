// Package apiservice declares the APIService kind, whose upstream type would bring in the whole aggregator's module.
package apiservice

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is where the kind is served.
var GroupVersion = schema.GroupVersion{Group: "apiregistration.k8s.io", Version: "v1"}

// APIService says which server answers for one version of a group.
type APIService struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   spec   `json:"spec,omitempty"`
	Status status `json:"status,omitempty"`
}

type spec struct {
	Service               *reference `json:"service,omitempty"`
	Group                 string     `json:"group,omitempty"`
	Version               string     `json:"version,omitempty"`
	InsecureSkipTLSVerify bool       `json:"insecureSkipTLSVerify,omitempty"`
	CABundle              []byte     `json:"caBundle,omitempty"`
	GroupPriorityMinimum  int32      `json:"groupPriorityMinimum"`
	VersionPriority       int32      `json:"versionPriority"`
}

type reference struct {
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	Port      *int32 `json:"port,omitempty"`
}

type status struct {
	Conditions []condition `json:"conditions,omitempty" patchStrategy:"merge" patchMergeKey:"type"`
}

type condition struct {
	Type               string      `json:"type"`
	Status             string      `json:"status"`
	LastTransitionTime metav1.Time `json:"lastTransitionTime,omitempty"`
	Reason             string      `json:"reason,omitempty"`
	Message            string      `json:"message,omitempty"`
}

// MarkIfLocal makes an APIService available if the API server itself answers for it.
func (s *APIService) MarkIfLocal() {
	if s.Spec.Service == nil {
		s.Status.Conditions = []condition{{Type: "Available", Status: "True", LastTransitionTime: metav1.Now(), Reason: "Local", Message: "Local APIServices are always available"}}
	}
}

// DeepCopyObject implements runtime.Object.
func (s *APIService) DeepCopyObject() runtime.Object {
	out := *s
	s.DeepCopyInto(&out.ObjectMeta)
	out.Spec.CABundle, out.Status.Conditions = slices.Clone(s.Spec.CABundle), slices.Clone(s.Status.Conditions)
	if s.Spec.Service != nil {
		out.Spec.Service = new(*s.Spec.Service)
		if port := s.Spec.Service.Port; port != nil {
			out.Spec.Service.Port = new(*port)
		}
	}
	return &out
}
