package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// Request is one call to the API. kittest.Request documents the fields that it shares.
type Request struct {
	Verb        string
	Group       string
	Resource    string
	Subresource string
	Namespace   string
	Name        string
	PatchType   types.PatchType
	DryRun      bool
	Code        int

	URL   url.URL
	Body  string // as sent: JSON, or protobuf for some built-in kinds
	Fault string // what was done to it, such as "refused"
}

// Record is embedded in a kittest.Request under an unexported name, so that this
// module's tests can reach what users cannot.
type Record struct{ request Request }

// Keep returns the Record of r.
func Keep(r Request) Record { return Record{r} }

func (r Record) whole() Request { return r.request }

// Behind returns all that was recorded of a kittest.Request.
func Behind(r interface{ whole() Request }) Request { return r.whole() }

// Query returns the parameters, such as selectors.
func (r Request) Query() url.Values { return r.URL.Query() }

// Mutates reports whether the verb is one that changes objects.
func (r Request) Mutates() bool {
	return slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection", verbCall}, r.Verb)
}

// IsWrite is Mutates, without the housekeeping that every operator does.
func (r Request) IsWrite() bool { return r.Mutates() && !Housekeeping(r.Group, r.Resource) }

// Housekeeping reports whether a resource is Events, Leases or an access review.
func Housekeeping(group, resource string) bool {
	switch group {
	case "", "events.k8s.io":
		return resource == "events"
	case "coordination.k8s.io", "authorization.k8s.io", "authentication.k8s.io":
		return true
	}
	return false
}

// Target names the verb and the object, as in "patch widgets/status default/a".
func (r Request) Target() string {
	if r.Verb == verbCall {
		return r.Verb + " " + r.Name
	}
	if r.Resource == "" {
		return r.Verb + " " + r.URL.Path
	}
	verb := r.Verb
	if r.PatchType == types.ApplyYAMLPatchType {
		verb = "apply"
	}
	return strings.TrimSpace(verb + " " + path.Join(r.Resource, r.Subresource) + " " + path.Join(r.Namespace, r.Name))
}

func (r Request) String() string {
	s := r.Target()
	if r.DryRun {
		s += " (dry run)"
	}
	if r.Code != 0 {
		s += fmt.Sprintf(": %d", r.Code)
	}
	if r.Fault != "" {
		s += " [" + r.Fault + "]"
	}
	return s
}

// GenerateName returns the prefix of the name that a create leaves to the server, or "".
func (r Request) GenerateName() string {
	var object metav1.PartialObjectMetadata
	if r.Verb != "create" || r.Name != "" || !decode([]byte(r.Body), &object) {
		return ""
	}
	return object.GenerateName
}

var paths = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// describe consumes the body of req, and returns a copy of req that can be sent.
func describe(req *http.Request) (Request, *http.Request, error) {
	var body []byte
	out := req.Clone(req.Context())
	if req.Body != nil && req.Body != http.NoBody {
		defer req.Body.Close()
		var err error
		if body, err = io.ReadAll(req.Body); err != nil {
			return Request{}, nil, err
		}
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
	// The log and a server in memory outlive the request, and must not keep the sender's memory: a test of leaks would count that against the sender.
	out.URL, _ = url.Parse(req.URL.String()) // it came from a URL
	info, _ := paths.NewRequestInfo(out)     // on an error, info holds what could be read, and the server will object
	r := Request{
		Verb: info.Verb, Group: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource,
		Namespace: info.Namespace, Name: info.Name,
		DryRun: req.URL.Query().Has("dryRun"), URL: *out.URL, Body: string(body),
	}
	if r.Group == "" && r.Resource == "namespaces" {
		r.Namespace = ""
	}
	switch r.Verb {
	case "create":
		var object metav1.PartialObjectMetadata
		if r.Name == "" && decode(body, &object) {
			r.Name = object.Name
		}
	case "delete", "deletecollection":
		var options metav1.DeleteOptions
		if decode(body, &options) && len(options.DryRun) > 0 {
			r.DryRun = true
		}
	case "patch":
		r.PatchType = types.PatchType(req.Header.Get("Content-Type"))
	}
	return r, out, nil
}

// decode reads JSON or protobuf without a scheme. In protobuf, every kind has its metadata as field 1.
func decode(body []byte, into interface{ Unmarshal([]byte) error }) bool {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte("k8s\x00"))
	if !isProtobuf {
		return json.Unmarshal(body, into) == nil
	}
	var unknown runtime.Unknown
	return unknown.Unmarshal(envelope) == nil && into.Unmarshal(unknown.Raw) == nil
}
