package controlplane

import (
	"context"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// InstallCRDs creates the CRDs, or replaces their specs, and returns once a new
// client can discover and list every served version. A collector that already
// runs takes up to 30 seconds to notice a new kind.
func InstallCRDs(ctx context.Context, cluster *rest.Config, crds ...*apiextensionsv1.CustomResourceDefinition) error {
	api, err := apiextensionsclient.NewForConfig(cluster)
	if err != nil {
		return err
	}
	for i, crd := range crds {
		if crd == nil {
			return fmt.Errorf("CRDs[%d] is nil", i)
		}
		if err := createOrReplace(ctx, api.CustomResourceDefinitions(), crd); err != nil {
			return fmt.Errorf("installing CRD %s: %w", crd.Name, err)
		}
	}
	for _, crd := range crds {
		if err := poll(ctx, "CRD "+crd.Name, func(ctx context.Context) error { return served(ctx, cluster, crd) }); err != nil {
			return err
		}
	}
	return nil
}

func createOrReplace(ctx context.Context, api apiextensionsclient.CustomResourceDefinitionInterface, crd *apiextensionsv1.CustomResourceDefinition) error {
	// Encoding writes the kind into the object, and tests share their CRDs.
	crd = crd.DeepCopy()
	crd.ResourceVersion = "" // it may have been read from another cluster
	_, err := api.Create(ctx, crd, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		live, err := api.Get(ctx, crd.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		live.Spec = crd.Spec
		_, err = api.Update(ctx, live, metav1.UpdateOptions{})
		return err
	})
}

func served(ctx context.Context, cluster *rest.Config, crd *apiextensionsv1.CustomResourceDefinition) error {
	httpClient, err := rest.HTTPClientFor(cluster)
	if err != nil {
		return err
	}
	mapper, err := apiutil.NewDynamicRESTMapper(cluster, httpClient)
	if err != nil {
		return err
	}
	objects, err := dynamic.NewForConfigAndClient(cluster, httpClient)
	if err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		mapping, err := mapper.RESTMapping(schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}, version.Name)
		if err != nil {
			return err
		}
		if _, err := objects.Resource(mapping.Resource).List(ctx, metav1.ListOptions{Limit: 1}); err != nil {
			return err
		}
	}
	return nil
}
