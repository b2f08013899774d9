package kittest

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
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
	Code        int             // the HTTP status; 0 while in flight, or if none came

	record
}

type record = wire.Record

func newRequest(r wire.Request) Request {
	return Request{
		Verb: r.Verb, Group: r.Group, Resource: r.Resource, Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name,
		PatchType: r.PatchType, DryRun: r.DryRun, Code: r.Code, record: wire.Keep(r),
	}
}

// onWire goes by the exported fields, so that a literal works too.
func (r Request) onWire() wire.Request {
	w := wire.Behind(r)
	w.Verb, w.Group, w.Resource, w.Subresource, w.Namespace, w.Name = r.Verb, r.Group, r.Resource, r.Subresource, r.Namespace, r.Name
	w.PatchType, w.DryRun, w.Code = r.PatchType, r.DryRun, r.Code
	return w
}

// IsWrite reports whether r creates, changes or deletes something other than an
// Event, a Lease or an access review. Dry runs and failed attempts count.
func (r Request) IsWrite() bool { return r.onWire().IsWrite() }

// String gives r in one line for a log, such as "patch widgets/status default/a: 200". The wording may change.
func (r Request) String() string { return r.onWire().String() }

// Requests returns the operator's requests so far, in the order in which it sent them.
func (c *Cluster) Requests() []Request {
	var requests []Request
	for _, r := range c.tap.Requests(0) {
		requests = append(requests, newRequest(r))
	}
	return requests
}

// Writes returns the requests for which IsWrite is true.
func (c *Cluster) Writes() []Request {
	return slices.DeleteFunc(c.Requests(), func(r Request) bool { return !r.IsWrite() })
}
