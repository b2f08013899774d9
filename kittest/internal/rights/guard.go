package rights

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// Guard follows one operator on one cluster. The zero value only takes notes. Set its fields before use.
type Guard struct {
	Role *Role
	// Lenient lets through what the role lacks, so that one run shows all of it. The caller must then ask Missing.
	Lenient bool

	mu      sync.Mutex
	needed  map[need]bool
	missing map[need]string // to the first request that needed it
}

// Wrap returns a copy of cfg whose requests pass the guard.
func (g *Guard) Wrap(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return gate{g, next} })
	return cfg
}

// Note counts a request that never got as far as the guard.
func (g *Guard) Note(r wire.Request) {
	info := &request.RequestInfo{IsResourceRequest: true, Verb: r.Verb, APIGroup: r.Group, Resource: r.Resource, Subresource: r.Subresource, Namespace: r.Namespace, Name: r.Name}
	g.note(call{RequestInfo: info, req: &http.Request{URL: &r.URL}}.plainNeeds())
}

func (g *Guard) note(needs []need) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.needed == nil {
		g.needed, g.missing = map[need]bool{}, map[need]string{}
	}
	for _, n := range needs {
		g.needed[n] = true
	}
}

// Rules returns the least rules that allow all the requests so far, for any name and namespace.
func (g *Guard) Rules() []rbacv1.PolicyRule {
	g.mu.Lock()
	defer g.mu.Unlock()
	return forAnyName(slices.Collect(maps.Keys(g.needed)))
}

// Missing returns an error with the rules that the role has lacked, or nil. A list or watch
// of all namespaces does not count if the operator made do with one of a single namespace.
func (g *Guard) Missing() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	madeDo := map[need]bool{}
	for n := range g.needed {
		if _, lacked := g.missing[n]; !lacked && n.namespace != "" && (n.Verb == "list" || n.Verb == "watch") {
			madeDo[need{Right: rbac.Right{Verb: n.Verb, Group: n.Group, Resource: n.Resource}}] = true
		}
	}
	var lacking []need
	first := map[string]string{}
	for n, request := range g.missing {
		if madeDo[need{rbac.Right{Verb: n.Verb, Group: n.Group, Resource: n.Resource}, n.namespace}] {
			continue
		}
		switch {
		case !g.Role.allowsSomewhere(n.Right):
		case n.namespace == "":
			request += ", which takes a ClusterRole and a ClusterRoleBinding"
		default:
			request += ", which the role allows only in another namespace"
		}
		lacking, first[n.String()] = append(lacking, n), min(cmp.Or(first[n.String()], request), request)
	}
	if len(lacking) == 0 {
		return nil
	}
	names, rules := slices.Sorted(maps.Keys(first)), forAnyName(lacking)
	var b strings.Builder
	fmt.Fprintf(&b, "the role does not allow the operator to %s\n", strings.Join(names, ", "))
	for _, name := range names {
		fmt.Fprintf(&b, "  %s: for %s\n", name, first[name])
	}
	fmt.Fprintf(&b, "add to %s:\n%sor, with kubebuilder:\n%s", g.Role.source, asYAML(rules), asMarkers(rules))
	return errors.New(b.String())
}

// judge notes the needs of a call, and returns the error with which it is refused, or nil.
func (g *Guard) judge(c call, needs []need) *apierrors.StatusError {
	g.note(needs)
	var refusal *apierrors.StatusError
	for _, n := range needs {
		if g.Role == nil || g.Role.use(n) {
			continue
		}
		g.mu.Lock()
		g.missing[n] = cmp.Or(g.missing[n], c.req.Method+" "+c.req.URL.Path)
		g.mu.Unlock()
		// An operator may try all namespaces first, and must be told no in order to go on with one.
		tries := n.namespace == "" && (c.Verb == "list" || c.Verb == "watch") && g.Role.allowsSomewhere(n.Right)
		if refusal == nil && (!g.Lenient || tries) {
			refusal = rbac.Forbidden("operator", n.Right, n.namespace)
		}
	}
	return refusal
}

type gate struct {
	*Guard
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the transport below, to close its connections.
func (g gate) WrappedRoundTripper() http.RoundTripper { return g.next }

func (g gate) RoundTrip(req *http.Request) (*http.Response, error) {
	info, _ := paths.NewRequestInfo(req) // on an error, info holds what could be read, and the server will object
	c := call{RequestInfo: info, req: req.WithContext(req.Context()), next: g.next}
	needs := c.plainNeeds()
	parts := rbac.Impersonation(req.Header)
	if len(parts) > 0 { // the server holds the request itself to the roles of that user
		needs = nil
		for _, part := range parts {
			needs = append(needs, need{rbac.RightFor(part), part.Namespace})
		}
	}
	switch refusal := g.judge(c, needs); {
	case refusal != nil:
		return c.refuse(refusal)
	case len(parts) > 0 || !c.writes():
		return g.next.RoundTrip(req)
	case g.Role != nil && c.Resource == "selfsubjectaccessreviews":
		return g.review(c)
	}
	return g.write(c)
}

// write judges what only the outcome tells: whether the object is new, and which rights it gives to others.
func (g gate) write(c call) (*http.Response, error) {
	var before runtime.Object
	strict := g.Role != nil && !g.Lenient
	rehearse := strict && c.grants()
	if unsure := strict && c.mayCreate() && !g.Role.allows(c.need("create")); unsure || c.grants() && c.Verb != "create" {
		obj, code := c.get(c.req.URL.Path)
		if rehearse = rehearse || unsure && code == http.StatusNotFound; code == http.StatusOK {
			before = obj
		}
	}
	if g.Role != nil {
		if c.Resource == "events" {
			g.Role.use(c.need("patch")) // no run need have had an event that repeats
		}
		for _, n := range c.blocking(ownersIn(peek(&c.req.Body))) {
			g.Role.useIfEnforced(n)
		}
	}
	if rehearse {
		dry := c.req.Clone(c.req.Context())
		query := dry.URL.Query()
		query.Set("dryRun", metav1.DryRunAll)
		dry.URL.RawQuery, dry.Body = query.Encode(), io.NopCloser(bytes.NewReader(peek(&c.req.Body)))
		resp, err := g.next.RoundTrip(dry)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		if refusal := g.judge(c, g.needsFor(c, before, resp)); refusal != nil {
			return c.refuse(refusal)
		}
	}
	resp, err := g.next.RoundTrip(c.req)
	if err == nil && !rehearse {
		_ = g.judge(c, g.needsFor(c, before, resp)) // it is too late to refuse, but Missing will tell
	}
	return resp, err
}

func (g gate) needsFor(c call, before runtime.Object, outcome *http.Response) (needs []need) {
	if outcome.StatusCode == http.StatusCreated && c.mayCreate() {
		needs = append(needs, c.need("create"))
	}
	if !c.grants() || outcome.StatusCode >= http.StatusMultipleChoices {
		return needs
	}
	h := c.handOut(before, decode(peek(&outcome.Body)))
	if len(h.rights) > 0 && g.Role != nil && g.Role.allows(h.waiver) {
		return append(needs, h.waiver)
	}
	return append(needs, h.rights...)
}

func ownersIn(body []byte) []metav1.OwnerReference {
	if !bytes.HasPrefix(body, []byte("{")) { // protobuf
		if obj, ok := decode(body).(metav1.Object); ok {
			return obj.GetOwnerReferences()
		}
	}
	var partial metav1.PartialObjectMetadata
	if bytes.Contains(body, []byte("blockOwnerDeletion")) {
		_ = json.Unmarshal(body, &partial) // a JSON patch is no object, and tells nothing
	}
	return partial.OwnerReferences
}

// review answers an operator that asks what it may do, for the server would speak of the test's own rights.
func (g gate) review(c call) (*http.Response, error) {
	review, ok := decode(peek(&c.req.Body)).(*authorizationv1.SelfSubjectAccessReview)
	var asked need
	switch {
	case ok && review.Spec.ResourceAttributes != nil:
		a := review.Spec.ResourceAttributes
		asked = need{rbac.Right{Verb: a.Verb, Group: a.Group, Resource: path.Join(a.Resource, a.Subresource), Name: a.Name}, a.Namespace}
	case ok && review.Spec.NonResourceAttributes != nil:
		asked.Right = rbac.Right{Verb: review.Spec.NonResourceAttributes.Verb, URL: review.Spec.NonResourceAttributes.Path}
	default:
		return g.next.RoundTrip(c.req)
	}
	review.SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind("SelfSubjectAccessReview"))
	review.Status.Allowed = asked.HeldIn(everyones) || g.Role.use(asked)
	return c.answer(http.StatusCreated, review)
}

func (c call) refuse(refusal *apierrors.StatusError) (*http.Response, error) {
	status := refusal.Status()
	status.SetGroupVersionKind(schema.GroupVersionKind{Version: "v1", Kind: "Status"})
	return c.answer(http.StatusForbidden, &status)
}

func (c call) answer(code int, obj runtime.Object) (*http.Response, error) {
	if c.req.Body != nil {
		defer c.req.Body.Close()
	}
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	return &http.Response{
		StatusCode: code, Status: fmt.Sprint(code, " ", http.StatusText(code)), Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Request: c.req,
		Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: io.NopCloser(bytes.NewReader(data)), ContentLength: int64(len(data)),
	}, nil
}
