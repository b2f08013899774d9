package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

var groupVersion = schema.GroupVersion{Group: "tenant.ctrlkit.dev", Version: "v1"}

// Tenant is one customer's copy of an application, in a namespace of its own.
type Tenant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitzero"`
}

// Spec is what a customer has ordered.
type Spec struct {
	// Version is that of the application. Each has a migration.
	Version string `json:"version"`
	// Greeting is its configuration.
	Greeting string `json:"greeting,omitempty"`
	// DataPolicy is Keep, the default, or Delete.
	DataPolicy string `json:"dataPolicy,omitempty"`
	// Cluster names a Secret in the operator's namespace whose "kubeconfig" leads to another cluster. Empty means this one.
	Cluster string `json:"cluster,omitempty"`
}

// Status is written by the kit.
type Status struct {
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// DeepCopyObject implements runtime.Object.
func (t *Tenant) DeepCopyObject() runtime.Object {
	clone := *t
	clone.ObjectMeta, clone.Status.Conditions = *t.DeepCopy(), slices.Clone(t.Status.Conditions)
	return &clone
}

// TenantList is a list of Tenants.
type TenantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Tenant `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *TenantList) DeepCopyObject() runtime.Object {
	clone := &TenantList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		clone.Items = append(clone.Items, *item.DeepCopyObject().(*Tenant))
	}
	return clone
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(groupVersion, &Tenant{}, &TenantList{})
	metav1.AddToGroupVersion(scheme, groupVersion)
	return scheme
}
