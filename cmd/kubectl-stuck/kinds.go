package main

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	secretKind    = schema.GroupKind{Kind: "Secret"}
	configMapKind = schema.GroupKind{Kind: "ConfigMap"}
	podKind       = schema.GroupKind{Kind: "Pod"}
	// eventAlias serves the core group's Events a second time.
	eventAlias = schema.GroupKind{Group: "events.k8s.io", Kind: "Event"}
)

// kind is a resource of the server.
type kind struct {
	gvk      schema.GroupVersionKind
	resource metav1.APIResource
	versions []string
}

// String returns the name that kubectl takes for this kind and no other, such as "deployments.apps".
func (k *kind) String() string {
	return schema.GroupResource{Group: k.gvk.Group, Resource: k.resource.Name}.String()
}

func (k *kind) is(other schema.GroupKind) bool { return k.gvk.GroupKind() == other }

func (k *kind) canBeStuck() bool {
	return slices.Contains(k.resource.Verbs, "list") && slices.Contains(k.resource.Verbs, "delete")
}

// blank returns an object for a request to fill with metadata.
func (k *kind) blank() *metav1.PartialObjectMetadata {
	obj := &metav1.PartialObjectMetadata{}
	obj.SetGroupVersionKind(k.gvk)
	return obj
}

// resolve takes a plural, a singular, a kind or a short name, alone or followed by ".group" or ".version.group".
// As in kubectl, a full name goes before a short one, and the core group before others. Where kubectl would
// choose between other groups, this refuses, since a release of the wrong kind cannot be undone.
func (c *cluster) resolve(typed string) (*kind, error) {
	name, qualifier, _ := strings.Cut(strings.ToLower(typed), ".")
	version, group, _ := strings.Cut(qualifier, ".")
	fullName := func(k *kind) bool {
		return name == k.resource.Name || name == k.resource.SingularName || name == strings.ToLower(k.gvk.Kind)
	}
	shortName := func(k *kind) bool { return slices.Contains(k.resource.ShortNames, name) }
	inGroup := func(k *kind) bool {
		return qualifier == k.gvk.Group || group == k.gvk.Group && slices.Contains(k.versions, version)
	}
	inGroupThatBeginsSo := func(k *kind) bool { return strings.HasPrefix(k.gvk.Group, qualifier) }
	for _, named := range []func(*kind) bool{fullName, shortName} {
		for _, placed := range []func(*kind) bool{inGroup, inGroupThatBeginsSo} {
			switch found := slices.DeleteFunc(slices.Clone(c.kinds), func(k *kind) bool { return !named(k) || !placed(k) }); {
			case len(found) > 1:
				return nil, fmt.Errorf("%q could be any of %v: write one of those", typed, found)
			case len(found) == 1 && !found[0].canBeStuck():
				return nil, fmt.Errorf("%s cannot be listed and deleted, so none can be stuck: name another kind", found[0])
			case len(found) == 1:
				return found[0], nil
			}
		}
	}
	if len(c.silent) > 0 {
		return nil, fmt.Errorf("the server has no kind %q, unless it is in %v, which does not answer: see kubectl api-resources, and kubectl stuck with no kind", typed, c.silent)
	}
	return nil, fmt.Errorf("the server has no kind %q: kubectl api-resources lists them", typed)
}
