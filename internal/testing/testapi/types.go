// Package testapi holds the custom kinds that this module's tests use.
package testapi

import (
	"maps"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

// GroupVersion is the API of all the kinds here.
var GroupVersion = schema.GroupVersion{Group: "test.ctrlkit.dev", Version: "v1"}

// AddToScheme registers the kinds.
func AddToScheme(s *runtime.Scheme) error {
	s.AddKnownTypes(GroupVersion,
		&Widget{}, &WidgetList{}, &ClusterWidget{}, &ClusterWidgetList{}, &PlainWidget{}, &PlainWidgetList{})
	metav1.AddToGroupVersion(s, GroupVersion)
	return nil
}

// Scheme returns a new scheme with these kinds, client-go's and CustomResourceDefinition.
func Scheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	utilruntime.Must(apiextensionsv1.AddToScheme(s))
	utilruntime.Must(AddToScheme(s))
	return s
}

// WidgetSpec is the spec of all three kinds.
type WidgetSpec struct {
	Value string `json:"value,omitempty"`
	Size  int32  `json:"size,omitempty"`
	// Interval is any string to the server, so "1d" is stored and then fails to decode.
	Interval       *metav1.Duration      `json:"interval,omitempty"`
	ObservedConfig *runtime.RawExtension `json:"observedConfig,omitempty"`
}

// WidgetStatus is the status of all three kinds.
type WidgetStatus struct {
	ExternalID string `json:"externalID,omitempty"`
	Value      string `json:"value,omitempty"`
	Note       string `json:"note,omitempty"`
	Count      int32  `json:"count,omitempty"`
	// Phase is Pending, Running or Failed. The server refuses anything else.
	Phase              string                `json:"phase,omitempty"`
	Details            map[string]string     `json:"details,omitempty"`
	ObservedConfig     *runtime.RawExtension `json:"observedConfig,omitempty"`
	ObservedGeneration int64                 `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition    `json:"conditions,omitempty"`
}

func (s WidgetSpec) clone() WidgetSpec {
	if s.Interval != nil {
		s.Interval = new(*s.Interval)
	}
	s.ObservedConfig = s.ObservedConfig.DeepCopy()
	return s
}

func (s WidgetStatus) clone() WidgetStatus {
	s.Details = maps.Clone(s.Details)
	s.ObservedConfig = s.ObservedConfig.DeepCopy()
	s.Conditions = slices.Clone(s.Conditions)
	return s
}
