package webhook

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const conversionTimeout = 30 * time.Second

// Target returns where a conversion webhook is, in the form that admission webhooks use.
func Target(config *apiextensionsv1.WebhookClientConfig) admissionregistrationv1.WebhookClientConfig {
	return admissionregistrationv1.WebhookClientConfig{URL: config.URL, Service: (*admissionregistrationv1.ServiceReference)(config.Service), CABundle: config.CABundle}
}

// Convert returns the objects in another version, by one call. It does not change its arguments.
func (c *Client) Convert(ctx context.Context, hook *apiextensionsv1.WebhookConversion, to schema.GroupVersionKind, objects []*Object) ([]*Object, error) {
	converted, err := c.convert(ctx, hook, to, objects)
	if err != nil {
		return nil, fmt.Errorf("conversion webhook for %s failed: %w", objects[0].GroupVersionKind(), err)
	}
	return converted, nil
}

func (c *Client) convert(ctx context.Context, hook *apiextensionsv1.WebhookConversion, to schema.GroupVersionKind, objects []*Object) ([]*Object, error) {
	known := slices.IndexFunc(hook.ConversionReviewVersions, func(v string) bool { return v == "v1" || v == "v1beta1" })
	if known < 0 {
		return nil, errors.New("it accepts no known version of ConversionReview")
	}
	review := &apiextensionsv1.ConversionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: apiextensionsv1.GroupName + "/" + hook.ConversionReviewVersions[known], Kind: "ConversionReview"},
		Request:  &apiextensionsv1.ConversionRequest{UID: uuid.NewUUID(), DesiredAPIVersion: to.GroupVersion().String()},
	}
	for _, obj := range objects {
		review.Request.Objects = append(review.Request.Objects, runtime.RawExtension{Object: obj})
	}
	var answer apiextensionsv1.ConversionReview
	if err := c.post(ctx, Target(hook.ClientConfig), conversionTimeout, review, &answer); err != nil {
		return nil, err
	}
	switch response := answer.Response; {
	case response == nil:
		return nil, errors.New("the review has no response")
	case hook.ConversionReviewVersions[known] == "v1" && (answer.TypeMeta != review.TypeMeta || response.UID != review.Request.UID):
		return nil, errors.New("the answer lacks the apiVersion, kind or uid of the request")
	case response.Result.Status != metav1.StatusSuccess:
		return nil, errors.New(response.Result.Message)
	case len(response.ConvertedObjects) != len(objects):
		return nil, fmt.Errorf("it returned %d objects for %d", len(response.ConvertedObjects), len(objects))
	}
	converted := make([]*Object, len(objects))
	for i, raw := range answer.Response.ConvertedObjects {
		converted[i] = &Object{}
		if err := converted[i].UnmarshalJSON(raw.Raw); err != nil {
			return nil, err
		}
		if got := converted[i].GroupVersionKind(); got != to {
			return nil, fmt.Errorf("it returned %s, not %s", got, to)
		}
		if err := restoreMetadata(converted[i], objects[i]); err != nil {
			return nil, err
		}
	}
	return converted, nil
}

// restoreMetadata lets a conversion change only labels and annotations.
func restoreMetadata(converted, original *Object) error {
	if converted.GetName() != original.GetName() || converted.GetNamespace() != original.GetNamespace() || converted.GetUID() != original.GetUID() {
		return errors.New("it changed an object's name, namespace or UID")
	}
	labels, annotations := converted.GetLabels(), converted.GetAnnotations()
	path := field.NewPath("metadata")
	if errs := append(metavalidation.ValidateLabels(labels, path.Child("labels")), apivalidation.ValidateAnnotations(annotations, path.Child("annotations"))...); len(errs) > 0 {
		return errs.ToAggregate()
	}
	delete(converted.Object, "metadata")
	if meta, ok := original.Object["metadata"]; ok {
		converted.Object["metadata"] = runtime.DeepCopyJSONValue(meta)
	}
	converted.SetLabels(labels)
	converted.SetAnnotations(annotations)
	return nil
}
