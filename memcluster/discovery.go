package memcluster

import (
	"cmp"
	"maps"
	"net/http"
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// describe answers the paths that name no resource.
func (c *Cluster) describe(host string, segments []string) (any, error) {
	switch root, rest := segments[0], segments[1:]; {
	case root == "version":
		// The release that the conformance tests compare this server with.
		return version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0+memcluster", GoVersion: goruntime.Version(),
			Compiler: goruntime.Compiler, Platform: goruntime.GOOS + "/" + goruntime.GOARCH}, nil
	case root == "healthz" || root == "livez" || root == "readyz":
		return "ok", nil
	case root == "api" && len(rest) == 0:
		return metav1.APIVersions{TypeMeta: metav1.TypeMeta{Kind: "APIVersions"}, Versions: []string{"v1"},
			ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: host}}}, nil
	case root == "api":
		return c.resources(schema.GroupVersion{Version: rest[0]})
	case root == "apis" && len(rest) == 0:
		return metav1.APIGroupList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroupList"}, Groups: c.groups()}, nil
	case root == "apis" && len(rest) == 1:
		for _, group := range c.groups() {
			if group.Name == rest[0] {
				group.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroup"}
				return group, nil
			}
		}
		return nil, errNoSuchPath
	case root == "apis":
		return c.resources(schema.GroupVersion{Group: rest[0], Version: rest[1]})
	}
	return nil, unsupported("the path /%s", strings.Join(segments, "/"))
}

func (c *Cluster) groups() []metav1.APIGroup {
	versions := map[string][]string{}
	for gvr := range c.kinds {
		if gvr.Group != "" && !slices.Contains(versions[gvr.Group], gvr.Version) {
			versions[gvr.Group] = append(versions[gvr.Group], gvr.Version)
		}
	}
	var groups []metav1.APIGroup
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		group := metav1.APIGroup{Name: name}
		slices.SortFunc(versions[name], func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
		for _, v := range versions[name] {
			group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + v, Version: v})
		}
		group.PreferredVersion = group.Versions[0]
		groups = append(groups, group)
	}
	return groups
}

func (c *Cluster) resources(gv schema.GroupVersion) (any, error) {
	list := metav1.APIResourceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: gv.String()}
	for gvr, k := range c.kinds {
		if gvr.GroupVersion() == gv {
			list.APIResources = append(list.APIResources, k.describe()...)
		}
	}
	if len(list.APIResources) == 0 {
		return nil, c.missingDefinition(gv)
	}
	slices.SortFunc(list.APIResources, func(a, b metav1.APIResource) int { return cmp.Compare(a.Name, b.Name) })
	return list, nil
}

func (k *kind) describe() []metav1.APIResource {
	verbs := []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	if k.resource() == namespaces {
		verbs = slices.DeleteFunc(verbs, func(verb string) bool { return verb == "deletecollection" })
	}
	if k.action {
		verbs = []string{"create"}
	}
	resources := []metav1.APIResource{{Name: k.plural, SingularName: k.singular, Namespaced: !k.clusterScoped, Kind: k.gvk.Kind,
		Verbs: verbs, ShortNames: k.shortNames, Categories: k.categories}}
	for _, name := range k.subresources() {
		sub := metav1.APIResource{Name: k.plural + "/" + name, Namespaced: !k.clusterScoped, Kind: k.gvk.Kind, Verbs: []string{"get", "patch", "update"}}
		body := k.bodyKind(name)
		if sub.Kind = body.gvk.Kind; body.gvk.Group != k.gvk.Group {
			sub.Group, sub.Version = body.gvk.Group, body.gvk.Version
		}
		switch {
		case body.action:
			sub.Verbs = []string{"create"}
		case name == "finalize":
			sub.Verbs = []string{"update"}
		}
		resources = append(resources, sub)
	}
	return resources
}

// unknownResource tells a resource that no cluster would have from one that only this cluster lacks.
func (c *Cluster) unknownResource(gv schema.GroupVersion, resource string) error {
	for name := range builtinScheme().KnownTypes(gv) {
		if pluralOf(gv.WithKind(name)) == resource {
			return unsupported("the built-in resource %s in %s", resource, gv)
		}
	}
	return c.missingDefinition(gv)
}

// missingDefinition is a 404 that names the caller's kinds in gv that have no CRD.
func (c *Cluster) missingDefinition(gv schema.GroupVersion) error {
	if c.scheme == nil || builtinScheme().IsGroupRegistered(gv.Group) {
		return errNoSuchPath
	}
	var missing []string
	for name, goType := range c.scheme.KnownTypes(gv) {
		if _, isObject := reflect.New(goType).Interface().(metav1.Object); isObject && c.kindFor(gv.WithKind(name)) == nil {
			missing = append(missing, name)
		}
	}
	if len(missing) == 0 {
		return errNoSuchPath
	}
	slices.Sort(missing)
	return failure(http.StatusNotFound, metav1.StatusReasonNotFound, "%v: no CRD serves %s in %s; add one to Options.CRDs", errNoSuchPath, strings.Join(missing, ", "), gv)
}

func (c *Cluster) kindFor(gvk schema.GroupVersionKind) *kind {
	for _, k := range c.kinds {
		if k.gvk == gvk && !k.action {
			return k
		}
	}
	return nil
}
