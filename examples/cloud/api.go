package main

import (
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var groupVersion = schema.GroupVersion{Group: "cloud.ctrlkit.dev", Version: "v1"}

// Spec is the same for all three kinds.
type Spec struct {
	// Credentials names a Secret that has the provider's "token".
	Credentials string `json:"credentials"`
	// Parent names a Subnet's Network, or an Instance's Subnet.
	Parent string `json:"parent,omitempty"`
	// Import is the ID of something that exists, to be managed in place of a new one.
	Import string `json:"import,omitempty"`
	// DeletionPolicy is Delete, the default, or Keep.
	DeletionPolicy string `json:"deletionPolicy,omitempty"`
}

// Status is the same for all three kinds.
type Status struct {
	ID                 string             `json:"id,omitempty"`
	ObservedGeneration int64              `json:"observedGeneration,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// Resource is the body of all three kinds.
type Resource struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`
	Spec              Spec   `json:"spec"`
	Status            Status `json:"status,omitzero"`
}

// managed is a Network, a Subnet or an Instance.
type managed interface {
	client.Object
	body() *Resource
}

func (r *Resource) body() *Resource { return r }

func (r *Resource) clone() Resource {
	clone := *r
	clone.ObjectMeta, clone.Status.Conditions = *r.DeepCopy(), slices.Clone(r.Status.Conditions)
	return clone
}

type (
	// Network holds Subnets.
	Network struct {
		Resource `json:",inline"`
	}
	// Subnet holds Instances.
	Subnet struct {
		Resource `json:",inline"`
	}
	// Instance is a machine.
	Instance struct {
		Resource `json:",inline"`
	}
)

// DeepCopyObject implements runtime.Object.
func (n *Network) DeepCopyObject() runtime.Object { return &Network{n.clone()} }

// DeepCopyObject implements runtime.Object.
func (s *Subnet) DeepCopyObject() runtime.Object { return &Subnet{s.clone()} }

// DeepCopyObject implements runtime.Object.
func (i *Instance) DeepCopyObject() runtime.Object { return &Instance{i.clone()} }

// List is the list type of a kind.
type List[T Network | Subnet | Instance] struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []T `json:"items"`
}

// DeepCopyObject implements runtime.Object.
func (l *List[T]) DeepCopyObject() runtime.Object {
	clone := &List[T]{TypeMeta: l.TypeMeta, ListMeta: *l.DeepCopy()}
	for _, item := range l.Items {
		body := struct {
			Resource `json:",inline"`
		}(item)
		body.Resource = body.clone()
		clone.Items = append(clone.Items, T(body))
	}
	return clone
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(scheme))
	scheme.AddKnownTypes(groupVersion, &Network{}, &Subnet{}, &Instance{})
	scheme.AddKnownTypeWithName(groupVersion.WithKind("NetworkList"), &List[Network]{})
	scheme.AddKnownTypeWithName(groupVersion.WithKind("SubnetList"), &List[Subnet]{})
	scheme.AddKnownTypeWithName(groupVersion.WithKind("InstanceList"), &List[Instance]{})
	metav1.AddToGroupVersion(scheme, groupVersion)
	return scheme
}

// crds leaves the fields to the Go types. A real operator generates its schemas.
func crds() (all []*apiextensionsv1.CustomResourceDefinition) {
	for _, kind := range []string{"Network", "Subnet", "Instance"} {
		plural := strings.ToLower(kind) + "s"
		all = append(all, &apiextensionsv1.CustomResourceDefinition{
			ObjectMeta: metav1.ObjectMeta{Name: plural + "." + groupVersion.Group},
			Spec: apiextensionsv1.CustomResourceDefinitionSpec{
				Group: groupVersion.Group, Scope: apiextensionsv1.NamespaceScoped,
				Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: kind, Plural: plural},
				Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
					Name: groupVersion.Version, Served: true, Storage: true,
					Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
					Schema: &apiextensionsv1.CustomResourceValidation{
						OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: new(true)},
					},
				}},
			},
		})
	}
	return all
}
