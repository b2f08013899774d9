package memcluster

import (
	"cmp"
	"context"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/columns"
)

// request is a call on a resource, by a client or by one of the built-in controllers.
type request struct {
	kind                         *kind
	namespace, name, subresource string

	ctx          context.Context
	user         user.Info // nil for a built-in controller
	method       string
	query        url.Values
	body         []byte
	mediaType    string
	metadataOnly bool // the client asked for PartialObjectMetadata
	asTable      bool

	manager       string
	dryRun        bool
	writeOptions  metav1.UpdateOptions
	deleteOptions *metav1.DeleteOptions

	admitted bool // the webhooks have seen it, as a write to a subresource of another kind
	warnings []string
}

func newRequest(req *http.Request, body []byte) *request {
	r := &request{ctx: req.Context(), method: cmp.Or(req.Method, http.MethodGet), query: req.URL.Query(), body: body, manager: managerOf(req.UserAgent())}
	r.mediaType, _, _ = mime.ParseMediaType(req.Header.Get("Content-Type"))
	return r
}

// internal reports whether the cluster itself makes the request.
func (r *request) internal() bool { return r.user == nil }

func (r *request) bodyKind() *kind { return r.kind.bodyKind(r.subresource) }

func (r *request) locate(name string) location {
	return location{r.kind.stored.resource(), r.namespace, name}
}

func (r *request) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.warnings, text) {
		r.warnings = append(r.warnings, text)
	}
}

func (r *request) notFound() error { return apierrors.NewNotFound(r.kind.resource(), r.name) }

func (r *request) conflict(format string, args ...any) error {
	return apierrors.NewConflict(r.kind.resource(), r.name, fmt.Errorf(format, args...))
}

// negotiate picks the first form of answer that the client accepts. It is always JSON,
// which client-go decodes even when it prefers protobuf.
func (r *request) negotiate(accept string) error {
	for clause := range strings.SplitSeq(cmp.Or(accept, "*/*"), ",") {
		mediaType, params, err := mime.ParseMediaType(clause)
		if err != nil || !slices.Contains([]string{runtime.ContentTypeJSON, "application/*", "*/*"}, mediaType) {
			continue
		}
		switch params["as"] {
		case "":
			return nil
		case "PartialObjectMetadata", "PartialObjectMetadataList":
			r.metadataOnly = true
			return nil
		case "Table":
			// The columns of built-in kinds are not known here. kubectl then prints names and ages.
			if r.asTable = params["v"] == "v1" && r.bodyKind().custom != nil; r.asTable {
				return nil
			}
		}
	}
	return failure(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable, "memcluster does not support answers in %q; accept application/json", accept)
}

func (r *request) readQuery(into runtime.Object) error {
	if err := metascheme.ParameterCodec.DecodeParameters(r.query, metav1.SchemeGroupVersion, into); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func invalidOptions(name string, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: name}, "", errs)
}

// readWriteOptions reads the options that create, update and patch share.
func (r *request) readWriteOptions(name string) error {
	var opts metav1.UpdateOptions
	if err := r.readQuery(&opts); err != nil {
		return err
	}
	r.manager = cmp.Or(opts.FieldManager, r.manager)
	r.dryRun = len(opts.DryRun) > 0
	r.writeOptions = opts
	return invalidOptions(name, metavalidation.ValidateUpdateOptions(&opts))
}

// managerOf returns the field manager of a client that names none.
func managerOf(userAgent string) string {
	product, _, _ := strings.Cut(cmp.Or(userAgent, "Go-http-client"), "/")
	var name strings.Builder
	for _, letter := range product {
		if name.Len()+utf8.RuneLen(letter) > metavalidation.FieldManagerMaxLength {
			break
		}
		if unicode.IsPrint(letter) {
			name.WriteRune(letter)
		}
	}
	return name.String()
}

// jsonBody returns the body as JSON, in whichever encoding it came.
func (r *request) jsonBody() ([]byte, error) {
	switch {
	case r.mediaType == "" || r.mediaType == runtime.ContentTypeJSON:
		return r.body, nil
	case r.mediaType == runtime.ContentTypeYAML:
		data, err := yaml.YAMLToJSON(r.body)
		return data, badRequest(err)
	case r.mediaType == runtime.ContentTypeProtobuf && r.bodyKind().custom == nil:
		typed, gvk, err := protobuf.NewSerializer(builtinScheme(), builtinScheme()).Decode(r.body, nil, nil)
		if err != nil {
			return nil, badRequest(err)
		}
		typed.GetObjectKind().SetGroupVersionKind(*gvk)
		return marshal(typed)
	}
	return nil, r.unsupportedMediaType()
}

func (r *request) unsupportedMediaType() error {
	return failure(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType, "the body of the request was in an unknown format: %s is not accepted here", r.mediaType)
}

// readWrite decodes the options and the body of a create or an update.
func (r *request) readWrite(options string) (*object, error) {
	if err := r.readWriteOptions(options); err != nil {
		return nil, err
	}
	data, err := r.jsonBody()
	if err != nil {
		return nil, err
	}
	obj, err := r.decode(data)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %[1]s: %[3]v", r.bodyKind().gvk.Kind, r.bodyKind().gvk.Version, err))
	}
	return obj, r.place(obj)
}

// decode treats unknown fields as the request's fieldValidation says.
func (r *request) decode(data []byte) (*object, error) {
	obj, stray, err := r.bodyKind().decode(data)
	switch {
	case err != nil:
		return nil, err
	case len(stray) > 0 && r.writeOptions.FieldValidation == metav1.FieldValidationStrict:
		return nil, runtime.NewStrictDecodingError(stray)
	case r.writeOptions.FieldValidation != metav1.FieldValidationIgnore:
		for _, err := range stray {
			r.warn("%v", err)
		}
	}
	return obj, nil
}

// place checks that obj belongs where the URL puts it.
func (r *request) place(obj *object) error {
	if namespace := obj.GetNamespace(); namespace != "" && r.namespace != "" && namespace != r.namespace {
		return apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	obj.SetNamespace(r.namespace)
	if r.name != "" && obj.GetName() != r.name && r.method != http.MethodPost {
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", obj.GetName(), r.name))
	}
	return nil
}

// present returns obj in the form that the client asked for.
func (r *request) present(obj *object) any {
	if r.asTable {
		return r.table([]*object{obj}, metav1.ListMeta{ResourceVersion: obj.GetResourceVersion()})
	}
	if !r.metadataOnly {
		return obj.Object
	}
	return map[string]any{"apiVersion": metav1.SchemeGroupVersion.String(), "kind": "PartialObjectMetadata", "metadata": obj.Object["metadata"]}
}

func (r *request) table(objects []*object, meta metav1.ListMeta) *metav1.Table {
	t := columns.Table(r.kind.columns, objects, metav1.IncludeObjectPolicy(r.query.Get("includeObject")))
	t.ListMeta = meta
	return t
}
