package memcluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func (c *Cluster) handle(req *http.Request, r *request) (answer reply, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return reply{}, errClosed
	}
	defer c.settle()

	if len(r.body) > maxBodyBytes {
		return reply{}, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBodyBytes))
	}
	if r.user, err = c.identify(r.user, req.Header); err != nil {
		return reply{}, err
	}
	if err := c.policy().CheckRequest(r.user, req); err != nil {
		return reply{}, err
	}
	var gv schema.GroupVersion
	segments := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	switch {
	case segments[0] == "api" && len(segments) > 2:
		gv, segments = schema.GroupVersion{Version: segments[1]}, segments[2:]
	case segments[0] == "apis" && len(segments) > 3:
		gv, segments = schema.GroupVersion{Group: segments[1], Version: segments[2]}, segments[3:]
	case req.Method == http.MethodGet && segments[0] == "openapi":
		body, err := c.describeSchemas(strings.Join(segments[1:], "/"), req.Header.Get("Accept"))
		return reply{http.StatusOK, body}, err
	case req.Method == http.MethodGet:
		body, err := c.describe(req.Host, segments)
		return reply{http.StatusOK, body}, err
	default:
		return reply{}, errNoSuchMethod
	}
	if err := c.route(r, gv, segments); err != nil {
		return reply{}, err
	}
	if err := r.negotiate(req.Header.Get("Accept")); err != nil {
		return reply{}, err
	}
	return c.dispatch(r)
}

// route finds what the segments of a path after the group and version refer to.
func (c *Cluster) route(r *request, gv schema.GroupVersion, segments []string) error {
	if segments[0] == "watch" {
		return c.routeWatch(r, gv, segments[1:])
	}
	if len(segments) > 2 && segments[0] == "namespaces" && segments[2] != "status" && segments[2] != "finalize" {
		r.namespace, segments = segments[1], segments[2:]
	}
	if r.kind = c.kinds[gv.WithResource(segments[0])]; r.kind == nil {
		return c.unknownResource(gv, segments[0])
	}
	if len(segments) > 1 {
		r.name = segments[1]
		r.subresource = strings.Join(segments[2:], "/")
	}
	k := r.kind
	switch {
	case k.clusterScoped && r.namespace != "", !k.clusterScoped && r.namespace == "" && r.name != "":
		return errNoSuchPath
	case k.conversion != nil && k != k.stored && c.webhooks == nil:
		return errNoWebhooks(k)
	case r.subresource == "" || slices.Contains(k.subresources(), r.subresource):
		return nil
	case k.custom != nil:
		return r.notFound()
	case r.subresource == "status" || r.subresource == "scale":
		return errNoSuchPath
	}
	return unsupported("the subresource %s/%s", k.plural, r.subresource)
}

// routeWatch takes the old form of a watch, which clients in other languages still use.
func (c *Cluster) routeWatch(r *request, gv schema.GroupVersion, segments []string) error {
	if len(segments) == 0 || segments[0] == "watch" {
		return errNoSuchPath
	}
	switch err := c.route(r, gv, segments); {
	case err != nil:
		return err
	case r.subresource != "":
		return errNoSuchPath
	case r.method != http.MethodGet:
		return errNoSuchMethod
	case r.name != "":
		r.query.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", r.name).String())
	}
	r.name = ""
	r.query.Set("watch", "true")
	return nil
}

func (k *kind) subresources() []string {
	names := slices.Clone(k.further)
	if k.scale != nil {
		names = append(names, "scale")
	}
	if k.hasStatus {
		names = append(names, "status")
	}
	return names
}

func (c *Cluster) dispatch(r *request) (reply, error) {
	method, collection := r.method, r.name == ""
	placed := r.kind.clusterScoped || r.namespace != ""
	switch {
	case !placed && method != http.MethodGet && r.kind.custom != nil:
		return reply{}, errNoSuchPath
	case r.bodyKind().action && placed:
		return c.serveAction(r)
	case r.kind.action:
		return reply{}, errNoSuchMethod
	case r.subresource == "scale":
		return c.serveScale(r)
	case r.subresource == "finalize" && method != http.MethodPut:
		return reply{}, errNoSuchMethod
	case method == http.MethodGet && collection:
		return c.serveList(r)
	case method == http.MethodGet:
		return c.serveGet(r)
	case method == http.MethodPost && collection && placed:
		return c.serveCreate(r)
	case method == http.MethodPut && !collection:
		return c.serveUpdate(r)
	case method == http.MethodPatch && !collection:
		return c.servePatch(r)
	case method == http.MethodDelete && !collection && r.subresource == "":
		return c.serveDelete(r)
	case method == http.MethodDelete && collection && placed && r.kind.resource() != namespaces:
		return c.serveDeleteCollection(r)
	}
	return reply{}, errNoSuchMethod
}
