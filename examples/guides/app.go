// Package guides holds the operators of the manual's guides, one in each file. They share one kind, and each
// reads only some of its fields. Run one of them on a manager, and not several.
package guides

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
)

// App is the custom resource of every guide.
type App struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   AppSpec   `json:"spec"`
	Status AppStatus `json:"status,omitzero"`
}

// AppSpec is what a user asks for.
type AppSpec struct {
	Version    string `json:"version,omitempty"`
	Size       string `json:"size,omitempty"`
	DeleteData bool   `json:"deleteData,omitempty"`
	// Rotation is raised to get a new key.
	Rotation int64 `json:"rotation,omitempty"`
	// Secret names one in the App's namespace.
	Secret string `json:"secret,omitempty"`
}

// AppStatus is what the operator reports.
type AppStatus struct {
	ID                 string             `json:"id,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// AppList is a list of Apps.
type AppList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []App `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (a *App) DeepCopyObject() runtime.Object {
	clone := *a
	a.DeepCopyInto(&clone.ObjectMeta)
	clone.Status.Conditions = slices.Clone(a.Status.Conditions)
	return &clone
}

// DeepCopyObject implements runtime.Object.
func (l *AppList) DeepCopyObject() runtime.Object {
	clone := &AppList{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for i := range l.Items {
		clone.Items = append(clone.Items, *l.Items[i].DeepCopyObject().(*App))
	}
	return clone
}

// NewScheme returns a scheme with the built-in kinds and App.
func NewScheme() (*runtime.Scheme, error) {
	scheme, version := runtime.NewScheme(), schema.GroupVersion{Group: "example.com", Version: "v1"}
	scheme.AddKnownTypes(version, &App{}, &AppList{})
	metav1.AddToGroupVersion(scheme, version)
	return scheme, clientgoscheme.AddToScheme(scheme)
}

type (
	request  = ctrlkit.Request[*App]
	observed = children.Observed
	objects  = []client.Object
)
