package main

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// Console asks for a web console. Its schema is in defaults/mandatory/crd.yaml.
type Console struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec struct {
		Image string `json:"image"`
	} `json:"spec"`

	Status struct {
		ObservedConfig     runtime.RawExtension `json:"observedConfig,omitzero"`
		ObservedGeneration int64                `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition   `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// DeepCopyObject implements runtime.Object.
func (c *Console) DeepCopyObject() runtime.Object {
	out := *c
	c.DeepCopyInto(&out.ObjectMeta)
	c.Status.ObservedConfig.DeepCopyInto(&out.Status.ObservedConfig)
	out.Status.Conditions = slices.Clone(c.Status.Conditions)
	return &out
}

// ConsoleList is a list of Consoles.
type ConsoleList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	Items []Console `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *ConsoleList) DeepCopyObject() runtime.Object {
	out := &ConsoleList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		out.Items = append(out.Items, *l.Items[i].DeepCopyObject().(*Console))
	}
	return out
}

func newScheme() *runtime.Scheme {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "platform.example.com", Version: "v1"}
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(version, &Console{}, &ConsoleList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme
}
