package main

import (
	_ "embed"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// In a project of your own, controller-gen writes the manifest and the copy methods.

//go:embed crd.yaml
var noteCRD []byte

// Note is a text that should be kept in a file.
type Note struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec struct {
		Text string `json:"text"`
	} `json:"spec"`
	Status struct {
		Path               string             `json:"path,omitempty"`
		ObservedGeneration int64              `json:"observedGeneration,omitempty"`
		Conditions         []metav1.Condition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

// NoteList is a list of Notes.
type NoteList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Note `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (n *Note) DeepCopyObject() runtime.Object {
	clone := *n
	n.DeepCopyInto(&clone.ObjectMeta)
	clone.Status.Conditions = slices.Clone(n.Status.Conditions)
	return &clone
}

// DeepCopyObject implements runtime.Object.
func (l *NoteList) DeepCopyObject() runtime.Object {
	clone := &NoteList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*Note))
	}
	return clone
}

func addNotes(scheme *runtime.Scheme) error {
	version := schema.GroupVersion{Group: "quickstart.ctrlkit.dev", Version: "v1"}
	scheme.AddKnownTypes(version, &Note{}, &NoteList{})
	metav1.AddToGroupVersion(scheme, version)
	return nil
}
