// Package discovery knows which kinds and versions a server has, and whether they may be watched.
package discovery

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
)

// Timeout bounds one request for the kinds that a server has, or for access to one.
const Timeout = 20 * time.Second

// ErrNotServed is the error for a kind that the server had, and has no more.
var ErrNotServed = errors.New("the server does not serve it: install its CustomResourceDefinition")

// Client finds out at once what an informer would only retry without end.
//
// It does its own discovery. controller-runtime's mapper takes no context and holds
// one lock for all groups, so one API that hangs would stop every pass.
type Client struct {
	Metadata  metadata.Interface
	discovery *discovery.DiscoveryClient
	// groups holds a *groupVersion for each schema.GroupVersion.
	groups sync.Map
	// uninstalled holds when each schema.GroupKind was last found to be served at no version.
	uninstalled sync.Map
	// conditions holds the answer of HasConditions for each schema.GroupVersionKind.
	conditions sync.Map
}

type groupVersion struct {
	// asking lets one caller at a time ask the server.
	asking chan struct{}
	// mappings holds a *meta.RESTMapping for each kind.
	mappings sync.Map
}

// New returns a Client that asks the server of config.
func New(config *rest.Config, httpClient *http.Client) (*Client, error) {
	metadataClient, err := metadata.NewForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	discoveryClient, err := discovery.NewDiscoveryClientForConfigAndClient(config, httpClient)
	return &Client{Metadata: metadataClient, discovery: discoveryClient}, err
}

// Mapping resolves a kind, with an error that names the fix.
func (c *Client) Mapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	group := c.group(kind)
	if known, ok := group.mappings.Load(kind.Kind); ok {
		return known.(*meta.RESTMapping), nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	select {
	case group.asking <- struct{}{}:
		defer func() { <-group.asking }()
	case <-ctx.Done():
		return nil, explainMapping(kind, ctx.Err())
	}
	if known, ok := group.mappings.Load(kind.Kind); ok {
		return known.(*meta.RESTMapping), nil
	}
	mapping, _, err := c.discover(ctx, kind)
	return mapping, err
}

// KnownMappings returns a mapper for a client that is used only for kinds which Mapping has resolved. It sends no request.
func (c *Client) KnownMappings() meta.RESTMapper {
	return knownMappings{meta.NewDefaultRESTMapper(nil), c}
}

type knownMappings struct {
	meta.RESTMapper
	client *Client
}

func (k knownMappings) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	for _, version := range versions {
		if known, ok := k.client.group(kind.WithVersion(version)).mappings.Load(kind.Kind); ok {
			return known.(*meta.RESTMapping), nil
		}
	}
	return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
}

// HasStatus asks the server whether a kind has a status subresource.
func (c *Client) HasStatus(ctx context.Context, kind schema.GroupVersionKind) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	mapping, served, err := c.discover(ctx, kind)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(served, func(r metav1.APIResource) bool { return r.Name == mapping.Resource.Resource+"/status" }), nil
}

// ServedAt asks the server for the versions at which it serves a kind now, the preferred one first.
func (c *Client) ServedAt(ctx context.Context, kind schema.GroupKind) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	group := &metav1.APIGroup{}
	if kind.Group == "" {
		group.Versions = []metav1.GroupVersionForDiscovery{{Version: "v1"}}
	} else if err := c.discovery.RESTClient().Get().AbsPath("/apis", kind.Group).Do(ctx).Into(group); err != nil && !apierrors.IsNotFound(err) {
		return nil, explainMapping(kind.WithVersion(""), err)
	}
	var served []string
	for _, offered := range group.Versions {
		if _, _, err := c.discover(ctx, kind.WithVersion(offered.Version)); err == nil {
			served = append(served, offered.Version)
		} else if !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	if len(served) == 0 {
		c.uninstalled.Store(kind, time.Now())
	}
	return served, nil
}

// Listable returns every kind that can be watched and deleted, at the best version that has it. Beside an
// error it has those of the APIs that answer.
func (c *Client) Listable(ctx context.Context) (kinds []schema.GroupVersionKind, err error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	var all metav1.APIGroupList
	err = c.discovery.RESTClient().Get().AbsPath("/apis").Do(ctx).Into(&all)
	versions := []schema.GroupVersion{{Version: "v1"}}
	for _, group := range all.Groups {
		for _, offered := range group.Versions {
			versions = append(versions, schema.GroupVersion{Group: group.Name, Version: offered.Version})
		}
	}
	seen := map[schema.GroupKind]bool{}
	for _, version := range versions {
		served, askErr := c.resourcesAt(ctx, version)
		err = errors.Join(err, askErr)
		for _, resource := range served {
			if kind := version.WithKind(resource.Kind); !seen[kind.GroupKind()] && slices.Contains(resource.Verbs, "watch") && slices.Contains(resource.Verbs, "delete") {
				seen[kind.GroupKind()], kinds = true, append(kinds, kind)
			}
		}
	}
	return kinds, err
}

// resourcesAt returns none for a version that is not served. The discovery client's own method takes a context only from client-go v0.37.
func (c *Client) resourcesAt(ctx context.Context, version schema.GroupVersion) ([]metav1.APIResource, error) {
	root, list := "/apis", &metav1.APIResourceList{}
	if version.Group == "" {
		root = "/api"
	}
	err := c.discovery.RESTClient().Get().AbsPath(root, version.String()).Do(ctx).Into(list)
	return list.APIResources, client.IgnoreNotFound(err)
}

// WasUninstalled reports whether ServedAt has found no version of a kind in the last minute. It
// spares a kind that nobody needs a request in every pass.
func (c *Client) WasUninstalled(kind schema.GroupKind) bool {
	at, known := c.uninstalled.Load(kind)
	return known && time.Since(at.(time.Time)) <= time.Minute
}

// MarkInstalled says that a kind has just been seen to be served.
func (c *Client) MarkInstalled(kind schema.GroupKind) { c.uninstalled.Delete(kind) }

func (c *Client) group(kind schema.GroupVersionKind) *groupVersion {
	group, ok := c.groups.Load(kind.GroupVersion())
	if !ok {
		group, _ = c.groups.LoadOrStore(kind.GroupVersion(), &groupVersion{asking: make(chan struct{}, 1)})
	}
	return group.(*groupVersion)
}

// discover asks for all the resources of kind's group and version, and remembers them.
func (c *Client) discover(ctx context.Context, kind schema.GroupVersionKind) (found *meta.RESTMapping, served []metav1.APIResource, err error) {
	if served, err = c.resourcesAt(ctx, kind.GroupVersion()); err != nil {
		return nil, nil, explainMapping(kind, err)
	}
	for _, resource := range served {
		if strings.Contains(resource.Name, "/") {
			continue
		}
		mapping := &meta.RESTMapping{
			Resource:         kind.GroupVersion().WithResource(resource.Name),
			GroupVersionKind: kind.GroupVersion().WithKind(resource.Kind),
			Scope:            meta.RESTScopeRoot,
		}
		if resource.Namespaced {
			mapping.Scope = meta.RESTScopeNamespace
		}
		c.group(kind).mappings.Store(resource.Kind, mapping)
		if resource.Kind == kind.Kind {
			found = mapping
		}
	}
	if found == nil {
		return nil, nil, explainMapping(kind, &meta.NoKindMatchError{GroupKind: kind.GroupKind(), SearchedVersions: []string{kind.Version}})
	}
	return found, served, nil
}

// Mapping is [Client.Mapping] for code that has only a client's mapper.
func Mapping(mapper meta.RESTMapper, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		return nil, explainMapping(kind, err)
	}
	return mapping, nil
}

func explainMapping(kind schema.GroupVersionKind, err error) error {
	if meta.IsNoMatchError(err) {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		return fmt.Errorf("cannot list %s: %w: install its CustomResourceDefinition", resource.GroupResource(), err)
	}
	return fmt.Errorf("discover kind %s: %w", kind.Kind, err)
}

// IsLasting reports whether an error says that a kind is missing or forbidden, which no retry cures.
func IsLasting(err error) bool {
	for _, status := range errkit.FindAll[*apierrors.StatusError](err) {
		if apierrors.IsForbidden(status) || apierrors.IsUnauthorized(status) {
			return true
		}
	}
	return meta.IsNoMatchError(err) || errors.Is(err, ErrNotServed)
}

// IsMissing reports whether the error of a look at a kind says that it is not served at that version.
func IsMissing(err error) bool {
	return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || errors.Is(err, ErrNotServed)
}

// Insist calls try until it succeeds, fails in a lasting way, or ctx ends.
func Insist(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil || IsLasting(err) || !backoff.Sleep(ctx, time.Second) {
			return err
		}
	}
}

// IsNamespaced reports whether the objects of a mapping live in namespaces.
func IsNamespaced(mapping *meta.RESTMapping) bool {
	return mapping.Scope.Name() == meta.RESTScopeNameNamespace
}

// Check tries a list and a watch of a resource, in one namespace or in all.
func (c *Client) Check(ctx context.Context, resource schema.GroupVersionResource, namespace, fieldSelector string) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	objects := c.Metadata.Resource(resource).Namespace(namespace)
	// A selector that matches nothing spares the watch its initial events.
	none := metav1.ListOptions{FieldSelector: fieldSelector, LabelSelector: "ctrlkit.dev/probe,!ctrlkit.dev/probe", ResourceVersion: "0"}
	var listErr error
	var wg sync.WaitGroup
	wg.Go(func() { _, listErr = objects.List(ctx, none) })
	stream, watchErr := objects.Watch(ctx, none)
	if watchErr == nil {
		stream.Stop()
	}
	wg.Wait()
	return errors.Join(Explain("list", resource, namespace, listErr), Explain("watch", resource, namespace, watchErr))
}

// Explain adds the fix to the error of a list or a watch.
func Explain(verb string, resource schema.GroupVersionResource, namespace string, err error) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("cannot %s %s", verb, resource.GroupResource())
	if namespace != "" {
		what += " in namespace " + namespace
	}
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%s: grant %q in the controller's role: %w", what, verb, err)
	case apierrors.IsNotFound(err):
		// Not wrapped: a missing kind must not pass for a missing object.
		return fmt.Errorf("%s: %w", what, ErrNotServed)
	default:
		return fmt.Errorf("%s: %w", what, err)
	}
}
