package rights

import (
	"bytes"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlkit/ctrlkit/internal/testing/rbac"
)

// everyones is what the standard roles give to all who have signed in.
var everyones = []rbacv1.PolicyRule{
	{Verbs: []string{"get"}, NonResourceURLs: strings.Fields("/api /api/* /apis /apis/* /healthz /livez /readyz /openapi /openapi/* /version /version/")},
	{Verbs: []string{"create"}, APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"selfsubjectaccessreviews", "selfsubjectrulesreviews"}},
	{Verbs: []string{"create"}, APIGroups: []string{"authentication.k8s.io"}, Resources: []string{"selfsubjectreviews"}},
}

var paths = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// call is one request on its way to the server.
type call struct {
	*request.RequestInfo
	req  *http.Request
	next http.RoundTripper
}

func (c call) need(verb string) need {
	if !c.IsResourceRequest {
		return need{Right: rbac.Right{Verb: verb, URL: c.Path}}
	}
	return need{rbac.Right{Verb: verb, Group: c.APIGroup, Resource: path.Join(c.Resource, c.Subresource), Name: c.Name}, c.Namespace}
}

// plainNeeds are those that the URL tells.
func (c call) plainNeeds() []need {
	switch own := c.need(c.Verb); {
	case own.HeldIn(everyones):
		return nil
	case c.Verb == "watch" && c.req.URL.Query().Get("sendInitialEvents") == "true":
		return []need{own, c.need("list")} // which is what the client does on a server that streams no list
	default:
		return []need{own}
	}
}

func (c call) mayCreate() bool {
	return c.Subresource == "" && (c.Verb == "update" || c.Verb == "patch" && strings.HasPrefix(c.req.Header.Get("Content-Type"), "application/apply-patch"))
}

func (c call) writes() bool {
	return c.IsResourceRequest && c.Subresource == "" && slices.Contains([]string{"create", "update", "patch"}, c.Verb)
}

func (c call) grants() bool { return c.APIGroup == rbacv1.GroupName && c.writes() }

// get reads an object with the rights of the test. It returns nil unless that is there and built in.
func (c call) get(path string) (obj runtime.Object, code int) {
	req := c.req.Clone(c.req.Context())
	req.Method, req.Body, req.GetBody, req.ContentLength = http.MethodGet, nil, nil, 0
	req.URL.Path, req.URL.RawPath, req.URL.RawQuery = path, "", ""
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	resp, err := c.next.RoundTrip(req)
	if err != nil {
		return nil, 0 // the request itself will meet that error
	}
	defer resp.Body.Close()
	return decode(peek(&resp.Body)), resp.StatusCode
}

// peek returns all of a body, and leaves it to be read again, with any error that it had.
func peek(body *io.ReadCloser) []byte {
	if *body == nil {
		return nil
	}
	data, err := io.ReadAll(*body)
	_ = (*body).Close() // it has been read
	var again io.Reader = bytes.NewReader(data)
	if err != nil {
		again = io.MultiReader(again, failing{err})
	}
	*body = io.NopCloser(again)
	return data
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

func decode(data []byte) runtime.Object {
	obj, _, _ := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil) // nil for a custom kind
	return obj
}

// A handOut is what a role or binding gives to others. Its writer must hold all that, or else the waiver.
type handOut struct {
	rights []need
	waiver need
}

// handOut returns nothing if the write changes only what the collector may. before is nil for a new object.
func (c call) handOut(before, after runtime.Object) handOut {
	if after == nil || before != nil && equality.Semantic.DeepEqual(essence(before), essence(after)) {
		return handOut{}
	}
	h := handOut{waiver: c.need("escalate")}
	var ref *rbacv1.RoleRef
	switch o := after.(type) {
	case *rbacv1.RoleBinding:
		ref = &o.RoleRef
	case *rbacv1.ClusterRoleBinding:
		ref = &o.RoleRef
	}
	if ref != nil {
		h.waiver = need{rbac.Right{Verb: "bind", Group: rbacv1.GroupName, Resource: strings.ToLower(ref.Kind) + "s", Name: ref.Name}, c.Namespace}
		root, _, _ := strings.Cut(c.req.URL.Path, rbacv1.GroupName)
		scope := ""
		if ref.Kind == "Role" {
			scope = path.Join("namespaces", c.Namespace)
		}
		after, _ = c.get(path.Join(root, rbacv1.SchemeGroupVersion.String(), scope, h.waiver.Resource, ref.Name))
	}
	var rules []rbacv1.PolicyRule
	switch o := after.(type) {
	case *rbacv1.Role:
		rules = o.Rules
	case *rbacv1.ClusterRole:
		if rules = o.Rules; o.AggregationRule != nil && ref == nil { // it could gather any rule
			return handOut{rights: []need{h.waiver}, waiver: h.waiver}
		}
	default:
		if ref != nil { // nobody can hold the rules of a role that does not exist yet
			h.rights = []need{h.waiver}
		}
	}
	for _, rule := range rules {
		for _, right := range rbac.RightsOf(rule) {
			if !right.HeldIn(everyones) {
				h.rights = append(h.rights, need{right, c.Namespace})
			}
		}
	}
	return h
}

func essence(obj runtime.Object) runtime.Object {
	obj = obj.DeepCopyObject()
	obj.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	if m, ok := obj.(metav1.Object); ok {
		m.SetOwnerReferences(nil)
		m.SetFinalizers(nil)
		m.SetManagedFields(nil)
		m.SetResourceVersion("")
	}
	return obj
}

// blocking returns the rights to put a finalizer on each owner whose deletion the object blocks.
func (c call) blocking(owners []metav1.OwnerReference) (needs []need) {
	for _, owner := range owners {
		if owner.BlockOwnerDeletion != nil && *owner.BlockOwnerDeletion {
			resource, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind))
			needs = append(needs, need{rbac.Right{Verb: "update", Group: resource.Group, Resource: resource.Resource + "/finalizers", Name: owner.Name}, c.Namespace})
		}
	}
	return needs
}
