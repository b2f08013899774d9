package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cluster is a connection, with what one discovery has found.
type cluster struct {
	client client.Client
	// kinds has each kind once, at its preferred version, in the server's order of groups.
	kinds []*kind
	// silent has the APIs that do not answer, sorted.
	silent []schema.GroupVersion
}

func connect(config *rest.Config) (*cluster, error) {
	config = rest.CopyConfig(config)
	config.UserAgent = "kubectl-stuck"
	config.QPS = -1                           // parallelLists bounds the load
	config.WarningHandler = rest.NoWarnings{} // a list of every kind draws one for each that is deprecated
	api, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("use the kubeconfig: %w", err)
	}
	c := &cluster{}
	groups, lists, err := discovery.ServerGroupsAndResources(api)
	if failed, partly := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); partly {
		for version := range failed.Groups {
			c.silent = append(c.silent, version)
		}
		slices.SortFunc(c.silent, func(a, b schema.GroupVersion) int { return strings.Compare(a.String(), b.String()) })
	} else if err != nil {
		return nil, fmt.Errorf("ask %s for its kinds: %w; check the context and the credentials with kubectl version", config.Host, err)
	}
	mapper := c.learn(groups, lists)
	c.client, err = client.New(config, client.Options{Scheme: runtime.NewScheme(), Mapper: mapper})
	return c, err
}

// learn fills in the kinds, and returns a mapper of them that sends no request.
func (c *cluster) learn(groups []*metav1.APIGroup, lists []*metav1.APIResourceList) meta.RESTMapper {
	resources := map[string][]metav1.APIResource{}
	for _, list := range lists {
		resources[list.GroupVersion] = list.APIResources
	}
	var versions []schema.GroupVersion
	known := map[schema.GroupKind]*kind{}
	for _, group := range groups {
		for _, served := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
			version := schema.GroupVersion{Group: group.Name, Version: served.Version}
			versions = append(versions, version)
			for _, resource := range resources[served.GroupVersion] {
				if strings.Contains(resource.Name, "/") {
					continue
				}
				gvk := version.WithKind(resource.Kind)
				if known[gvk.GroupKind()] == nil {
					known[gvk.GroupKind()] = &kind{gvk: gvk, resource: resource}
					c.kinds = append(c.kinds, known[gvk.GroupKind()])
				}
				known[gvk.GroupKind()].versions = append(known[gvk.GroupKind()].versions, served.Version)
			}
		}
	}
	mapper := meta.NewDefaultRESTMapper(versions)
	for _, k := range c.kinds {
		scope := meta.RESTScopeRoot
		if k.resource.Namespaced {
			scope = meta.RESTScopeNamespace
		}
		mapper.AddSpecific(k.gvk, k.gvk.GroupVersion().WithResource(k.resource.Name), k.gvk.GroupVersion().WithResource(k.resource.SingularName), scope)
	}
	return mapper
}

// kindsWhere returns the kinds that can be stuck and pass a test.
func (c *cluster) kindsWhere(ok func(*kind) bool) []*kind {
	return slices.DeleteFunc(slices.Clone(c.kinds), func(k *kind) bool { return !k.canBeStuck() || k.is(eventAlias) || !ok(k) })
}

// isSilent reports whether some version of a group does not answer.
func (c *cluster) isSilent(group string) bool {
	return slices.ContainsFunc(c.silent, func(version schema.GroupVersion) bool { return version.Group == group })
}
