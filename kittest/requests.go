package kittest

import (
	"net/url"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/wire"
)

// Request is one call that the operator made through Cluster.Config.
type Request struct {
	Verb        string          // as in RBAC: get, list, watch, create, update, patch, delete, deletecollection
	Group       string          // empty for the core group
	Resource    string          // the plural, such as "configmaps"; empty for discovery
	Subresource string          // such as "status"
	Namespace   string          // empty at cluster scope and across namespaces
	Name        string          // also set for a create, unless the server generates it
	PatchType   types.PatchType // of a patch; server-side apply is types.ApplyYAMLPatchType
	DryRun      bool            // whether the server was asked to store nothing
	URL         url.URL         // with the query: selectors, field manager and so on
	Body        string          // as sent: JSON, or protobuf for some built-in kinds
	Code        int             // the HTTP status; 0 while in flight, or if none came
	Fault       string          // what was done to it, such as "refused"; empty if nothing
}

// IsWrite reports whether r creates, changes or deletes something other than an
// Event, a Lease or an access review. Dry runs and failed attempts count.
func (r Request) IsWrite() bool { return wire.Request(r).IsWrite() }

// String gives r in one line, such as "patch widgets/status default/a: 200".
func (r Request) String() string { return wire.Request(r).String() }

// Requests returns the operator's requests so far, in the order in which it sent them.
func (c *Cluster) Requests() []Request {
	var requests []Request
	for _, r := range c.tap.Requests(0) {
		requests = append(requests, Request(r))
	}
	return requests
}

// Writes returns the requests for which IsWrite is true.
func (c *Cluster) Writes() []Request {
	return slices.DeleteFunc(c.Requests(), func(r Request) bool { return !r.IsWrite() })
}
