package testapi

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Widget is namespaced and has a status subresource.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec   `json:"spec,omitzero"`
	Status            WidgetStatus `json:"status,omitzero"`
}

// DeepCopy returns a copy that shares nothing with w.
func (w *Widget) DeepCopy() *Widget {
	if w == nil {
		return nil
	}
	return &Widget{TypeMeta: w.TypeMeta, ObjectMeta: *w.ObjectMeta.DeepCopy(), Spec: w.Spec.clone(), Status: w.Status.clone()}
}

// DeepCopyObject implements runtime.Object.
func (w *Widget) DeepCopyObject() runtime.Object { return w.DeepCopy() }

// WidgetList is a list of Widgets.
type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []Widget `json:"items"`
}

// DeepCopy returns a copy that shares nothing with l.
func (l *WidgetList) DeepCopy() *WidgetList {
	return &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: cloneItems(l.Items, (*Widget).DeepCopy)}
}

// DeepCopyObject implements runtime.Object.
func (l *WidgetList) DeepCopyObject() runtime.Object { return l.DeepCopy() }

// ClusterWidget is a Widget at cluster scope.
type ClusterWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec   `json:"spec,omitzero"`
	Status            WidgetStatus `json:"status,omitzero"`
}

// DeepCopy returns a copy that shares nothing with w.
func (w *ClusterWidget) DeepCopy() *ClusterWidget {
	if w == nil {
		return nil
	}
	return &ClusterWidget{TypeMeta: w.TypeMeta, ObjectMeta: *w.ObjectMeta.DeepCopy(), Spec: w.Spec.clone(), Status: w.Status.clone()}
}

// DeepCopyObject implements runtime.Object.
func (w *ClusterWidget) DeepCopyObject() runtime.Object { return w.DeepCopy() }

// ClusterWidgetList is a list of ClusterWidgets.
type ClusterWidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterWidget `json:"items"`
}

// DeepCopy returns a copy that shares nothing with l.
func (l *ClusterWidgetList) DeepCopy() *ClusterWidgetList {
	return &ClusterWidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: cloneItems(l.Items, (*ClusterWidget).DeepCopy)}
}

// DeepCopyObject implements runtime.Object.
func (l *ClusterWidgetList) DeepCopyObject() runtime.Object { return l.DeepCopy() }

// PlainWidget is a Widget whose status is an ordinary field, not a subresource.
type PlainWidget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              WidgetSpec   `json:"spec,omitzero"`
	Status            WidgetStatus `json:"status,omitzero"`
}

// DeepCopy returns a copy that shares nothing with w.
func (w *PlainWidget) DeepCopy() *PlainWidget {
	if w == nil {
		return nil
	}
	return &PlainWidget{TypeMeta: w.TypeMeta, ObjectMeta: *w.ObjectMeta.DeepCopy(), Spec: w.Spec.clone(), Status: w.Status.clone()}
}

// DeepCopyObject implements runtime.Object.
func (w *PlainWidget) DeepCopyObject() runtime.Object { return w.DeepCopy() }

// PlainWidgetList is a list of PlainWidgets.
type PlainWidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PlainWidget `json:"items"`
}

// DeepCopy returns a copy that shares nothing with l.
func (l *PlainWidgetList) DeepCopy() *PlainWidgetList {
	return &PlainWidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy(), Items: cloneItems(l.Items, (*PlainWidget).DeepCopy)}
}

// DeepCopyObject implements runtime.Object.
func (l *PlainWidgetList) DeepCopyObject() runtime.Object { return l.DeepCopy() }

func cloneItems[T any](items []T, clone func(*T) *T) []T {
	out := make([]T, len(items))
	for i := range items {
		out[i] = *clone(&items[i])
	}
	return out
}
