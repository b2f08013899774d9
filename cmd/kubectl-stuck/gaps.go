package main

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// This file tells of what is out of sight: APIs that do not answer, and kinds that could not be listed.

func (s *survey) silentAPINodes(ctx context.Context) (nodes []*node) {
	versions, more := limited(s.silent, s.opts.limit)
	for _, version := range versions {
		nodes = append(nodes, s.silentAPINode(ctx, version))
	}
	return withMore(nodes, more)
}

func (s *survey) silentAPINode(ctx context.Context, version schema.GroupVersion) *node {
	name := version.Version + "." + version.Group
	n := &node{
		Type: typeAPI, Cause: causeAPIUnavailable, Text: fmt.Sprintf("API %s does not answer, and no namespace can go until it does", version),
		Object: &objectName{APIVersion: "apiregistration.k8s.io/v1", Kind: "APIService", Name: name},
	}
	apiService, asked := s.apiServices[version]
	if !asked {
		apiService = &unstructured.Unstructured{}
		apiService.SetAPIVersion(n.Object.APIVersion)
		apiService.SetKind(n.Object.Kind)
		if s.client.Get(ctx, client.ObjectKey{Name: name}, apiService) != nil {
			apiService = nil
		}
		s.apiServices[version] = apiService
	}
	var backend client.ObjectKey
	if apiService != nil {
		backend.Namespace, _, _ = unstructured.NestedString(apiService.Object, "spec", "service", "namespace")
		backend.Name, _, _ = unstructured.NestedString(apiService.Object, "spec", "service", "name")
	}
	if backend.Name == "" {
		return n.advise("Find what serves it, and bring that back:", s.kubectl("describe", "apiservice/"+name))
	}
	served := &node{Type: typeNote, Text: fmt.Sprintf("APIService %s sends it to the Service %s", name, backend)}
	n.Children = append(s.conditionNodes(status{conditions: conditionsOf(apiService)}), served)
	served.advise("Bring back that Service and its Pods.").
		advise("If the API has gone for good, remove it. Whatever it still stores is then never cleaned up:", s.kubectl("delete", "apiservice/"+name))
	return n
}

// unlisted returns the kinds for which a list has failed.
func (s *survey) unlisted() (gaps []gap) {
	for _, k := range s.kinds {
		if l := s.index.byKind[k]; l != nil && l.err != nil {
			g := gap{Resource: k.String(), Forbidden: apierrors.IsForbidden(l.err), Error: errkit.Cut(l.err.Error(), maxMessage)}
			if l.complete[s.index.fallback] {
				g.ListedIn = s.index.fallback
			}
			gaps = append(gaps, g)
		}
	}
	return gaps
}
