// Package v1alpha1 defines the Database resource.
//
// +kubebuilder:object:generate=true
// +groupName=platform.example.com
package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the API group and version of Database.
var GroupVersion = schema.GroupVersion{Group: "platform.example.com", Version: "v1alpha1"}

// AddToScheme adds this package's types to a scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Database{}, &DatabaseList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}

// Database is a PostgreSQL database with its login, its migration and the
// application that uses it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Message",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][-a-z0-9]{0,54}$')",message="metadata.name also names a Service and a Job: start it with a letter, and use no dot and at most 55 characters"
type Database struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec DatabaseSpec `json:"spec"`
	// +optional
	Status DatabaseStatus `json:"status,omitzero"`
}

// DatabaseSpec is what the user asks for.
type DatabaseSpec struct {
	// Name names the database and its role in PostgreSQL, exactly as written.
	//
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[^\x00]*$`
	// +kubebuilder:validation:XValidation:rule="size(bytes(self)) <= 63",message="PostgreSQL keeps only 63 bytes of a name: shorten it"
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a database cannot be renamed: create another Database"
	Name string `json:"name"`

	// DeletionPolicy says whether the database and its role go with this object.
	//
	// +kubebuilder:default=Delete
	// +optional
	DeletionPolicy DeletionPolicy `json:"deletionPolicy,omitempty"`

	// Migration runs to completion before App starts or changes. It runs again when
	// it is edited, so it must be safe to repeat.
	//
	// +optional
	Migration *Container `json:"migration,omitempty"`

	// App is served by a Deployment and a Service.
	//
	// +optional
	App *App `json:"app,omitempty"`
}

// DeletionPolicy is Delete or Retain.
//
// +kubebuilder:validation:Enum=Delete;Retain
type DeletionPolicy string

// Retain leaves the database and its role in PostgreSQL.
const Retain DeletionPolicy = "Retain"

// Container is a program that finds its login in PGHOST, PGPORT, PGDATABASE,
// PGUSER and PGPASSWORD.
type Container struct {
	// +kubebuilder:validation:MinLength=1
	Image string `json:"image"`
	// +optional
	Args []string `json:"args,omitempty"`
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitzero"`
}

// App is a Container that listens on a port.
type App struct {
	Container `json:",inline"`

	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	Port int32 `json:"port"`

	// Replicas may be left out, for an autoscaler to set.
	//
	// +kubebuilder:validation:Minimum=0
	// +optional
	Replicas *int32 `json:"replicas,omitempty"`
}

// DatabaseStatus is what the operator reports, and how its steps hand values on.
type DatabaseStatus struct {
	// SecretName is the Secret that holds the login.
	SecretName string `json:"secretName,omitempty"`
	// SecretVersion changes with that Secret, and restarts the application.
	SecretVersion string `json:"secretVersion,omitempty"`
	// OID changes if the database is made anew, and runs the migration again.
	OID int64 `json:"oid,omitempty"`

	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DatabaseList is a list of Databases.
//
// +kubebuilder:object:root=true
type DatabaseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Database `json:"items"`
}
