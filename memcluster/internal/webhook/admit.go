package webhook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/cel"
	webhookerrors "k8s.io/apiserver/pkg/admission/plugin/webhook/errors"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/predicates/rules"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/utils/ptr"
)

// Object is an object of any kind.
type Object = unstructured.Unstructured

// Version is a resource in one version, with the kind of the objects that are sent to it.
type Version struct {
	Resource schema.GroupVersionResource
	Kind     schema.GroupVersionKind
}

// Request is a write that awaits admission.
type Request struct {
	Version
	Equivalents []Version // the other versions that serve the same objects

	Namespace, Name, Subresource string
	NamespaceLabels              labels.Set
	Operation                    admission.Operation
	Options                      runtime.Object
	DryRun                       bool
	User                         user.Info
	Object, OldObject            *Object // nil where the operation has none

	// Convert returns an object in another of the versions.
	Convert func(*Object, schema.GroupVersionKind) (*Object, error)
	// Decode reads and defaults the result of a webhook's patch.
	Decode func([]byte, schema.GroupVersionKind) (*Object, error)
	// Warn passes a webhook's warning on to the client.
	Warn func(string)
	// Authorizer answers the questions of match conditions.
	Authorizer interface {
		Authorize(context.Context, authorizer.Attributes) (authorizer.Decision, string, error)
	}
}

func orNil(obj *Object) runtime.Object {
	if obj == nil {
		return nil
	}
	return obj
}

func (r *Request) attributes(v Version) admission.Attributes {
	return admission.NewAttributesRecord(orNil(r.Object), orNil(r.OldObject), v.Kind, r.Namespace, r.Name, v.Resource, r.Subresource, r.Operation, r.Options, r.DryRun, r.User)
}

func (r *Request) convert(obj *Object, to schema.GroupVersionKind) (*Object, error) {
	if obj == nil || obj.GroupVersionKind() == to {
		return obj, nil
	}
	converted, err := r.Convert(obj, to)
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return converted, nil
}

// exempt keeps a broken webhook from blocking its own repair.
func (r *Request) exempt() bool {
	return rules.IsExemptAdmissionConfigurationResource(r.attributes(r.Version))
}

// Mutate calls the hooks in order, and replaces r.Object with what they make of it. A hook
// that asks for it is called once more if a later one changed the object.
func (c *Client) Mutate(ctx context.Context, hooks []*Hook, r *Request) error {
	if r.exempt() {
		return nil
	}
	var called []*Hook
	again := map[*Hook]bool{}
	for round := range 2 {
		for _, h := range hooks {
			if round > 0 && !again[h] {
				continue
			}
			before := r.Object
			matched, err := c.mutate(ctx, h, r)
			if err != nil {
				return err
			}
			if !reflect.DeepEqual(before, r.Object) {
				for _, earlier := range called {
					again[earlier] = true
				}
			}
			if matched && h.reinvoke {
				called = append(called, h)
			}
		}
	}
	return nil
}

func (c *Client) mutate(ctx context.Context, h *Hook, r *Request) (matched bool, err error) {
	call, err := h.match(ctx, r)
	if call == nil {
		return false, err
	}
	response, err := c.call(ctx, h, r, call, true)
	if err != nil || response == nil || len(response.Patch) == 0 {
		return true, err
	}
	patch, err := jsonpatch.DecodePatch(response.Patch)
	if err != nil {
		return true, h.failure(fmt.Errorf("its patch does not decode: %w", err))
	}
	if len(patch) == 0 {
		return true, nil
	}
	if call.object == nil {
		return true, apierrors.NewInternalError(fmt.Errorf("admission webhook %q sent a patch for an operation that has no object", h.spec.Name))
	}
	data, err := json.Marshal(call.object)
	if err == nil {
		data, err = patch.Apply(data)
	}
	var patched *Object
	if err == nil {
		patched, err = r.Decode(data, call.version.Kind)
	}
	if err != nil {
		return true, apierrors.NewInternalError(err)
	}
	r.Object, err = r.convert(patched, r.Kind)
	return true, err
}

// Validate calls every hook that matches, and returns the first refusal.
func (c *Client) Validate(ctx context.Context, hooks []*Hook, r *Request) error {
	if r.exempt() {
		return nil
	}
	var refusal error
	for _, h := range hooks {
		call, err := h.match(ctx, r)
		if call != nil {
			_, err = c.call(ctx, h, r, call, false)
		}
		if refusal == nil {
			refusal = err
		}
	}
	return refusal
}

// failure is what the request gets when the hook gave no usable answer.
func (h *Hook) failure(err error) error {
	if h.failsOpen() {
		return nil
	}
	return apierrors.NewInternalError(fmt.Errorf("failed calling webhook %q: %w", h.spec.Name, err))
}

// call returns the answer of a hook that allows the request, or nil if its failure is ignored.
func (c *Client) call(ctx context.Context, h *Hook, r *Request, call *invocation, mutating bool) (*admissionv1.AdmissionResponse, error) {
	// The two versions of a review have the same fields.
	known := slices.IndexFunc(h.spec.AdmissionReviewVersions, func(v string) bool { return v == "v1" || v == "v1beta1" })
	if known < 0 {
		return nil, h.failure(errors.New("it accepts no known version of AdmissionReview"))
	}
	review := &admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.GroupName + "/" + h.spec.AdmissionReviewVersions[known], Kind: "AdmissionReview"},
		Request:  cel.CreateAdmissionRequest(r.attributes(r.Version), metav1.GroupVersionResource(call.version.Resource), metav1.GroupVersionKind(call.version.Kind)),
	}
	review.Request.UID = uuid.NewUUID()
	review.Request.Object.Object, review.Request.OldObject.Object = orNil(call.object), orNil(call.old)

	var answer admissionv1.AdmissionReview
	if err := c.post(ctx, h.spec.ClientConfig, h.timeout(), review, &answer); err != nil {
		return nil, h.failure(fmt.Errorf("failed to call webhook: %w", err))
	}
	if err := checkAnswer(review, &answer, mutating); err != nil {
		return nil, h.failure(fmt.Errorf("received invalid webhook response: %w", err))
	}
	for _, warning := range answer.Response.Warnings {
		r.Warn(warning)
	}
	if !answer.Response.Allowed {
		return nil, webhookerrors.ToStatusErr(h.spec.Name, answer.Response.Result)
	}
	return answer.Response, nil
}

func checkAnswer(sent, got *admissionv1.AdmissionReview, mutating bool) error {
	switch response := got.Response; {
	case response == nil:
		return errors.New("the review has no response")
	case sent.APIVersion != admissionv1.SchemeGroupVersion.String():
		return nil // v1beta1 asks for nothing more
	case got.TypeMeta != sent.TypeMeta:
		return fmt.Errorf("the answer is a %q of %q, not an AdmissionReview of %s", got.Kind, got.APIVersion, sent.APIVersion)
	case response.UID != sent.Request.UID:
		return fmt.Errorf("response.uid is %q, not that of the request", response.UID)
	case !mutating && (len(response.Patch) > 0 || response.PatchType != nil):
		return errors.New("a validating webhook may not send a patch")
	case (len(response.Patch) > 0) != (ptr.Deref(response.PatchType, "") == admissionv1.PatchTypeJSONPatch):
		return errors.New("response.patch and a response.patchType of JSONPatch must come together")
	}
	return nil
}
