package kittest_test

import (
	"strings"
	"testing"
	"testing/synctest"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/conversion"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// A Gadget's value is in lower case in v1, and in upper case in v2.
type (
	gadgetV1 struct{ testapi.Widget }
	gadgetV2 struct{ testapi.Widget }
)

func (g *gadgetV1) DeepCopyObject() runtime.Object {
	return &gadgetV1{*g.Widget.DeepCopyObject().(*testapi.Widget)}
}

func (g *gadgetV2) DeepCopyObject() runtime.Object {
	return &gadgetV2{*g.Widget.DeepCopyObject().(*testapi.Widget)}
}

func (*gadgetV1) Hub() {}

func (g *gadgetV2) ConvertTo(hub conversion.Hub) error {
	v1 := hub.(*gadgetV1)
	v1.ObjectMeta, v1.Spec.Value = g.ObjectMeta, strings.ToLower(g.Spec.Value)
	return nil
}

func (g *gadgetV2) ConvertFrom(hub conversion.Hub) error {
	v1 := hub.(*gadgetV1)
	g.ObjectMeta, g.Spec.Value = v1.ObjectMeta, strings.ToUpper(v1.Spec.Value)
	return nil
}

func TestAManagerConvertsForACRDThatNamesNoWebhook(t *testing.T) {
	// Many suites add their kinds to client-go's scheme, which must not make them count as built in.
	clientgoscheme.Scheme.AddKnownTypeWithName(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Gadget"}, &gadgetV1{})
	t.Parallel()
	gadgets, crd := runtime.NewScheme(), testapi.CRD("example.com", "Gadget")
	gadgets.AddKnownTypeWithName(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Gadget"}, &gadgetV1{})
	gadgets.AddKnownTypeWithName(schema.GroupVersionKind{Group: "example.com", Version: "v2", Kind: "Gadget"}, &gadgetV2{})
	metav1.AddToGroupVersion(gadgets, schema.GroupVersion{Group: "example.com", Version: "v1"})
	v2 := crd.Spec.Versions[0]
	v2.Name, v2.Storage = "v2", false
	crd.Spec.Versions = append(crd.Spec.Versions, v2)

	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, kittest.Options{Scheme: gadgets, CRDs: []*apiextensionsv1.CustomResourceDefinition{crd}})
		c.Start(t, kittest.Manager(gadgets, func(mgr manager.Manager) error { return builder.WebhookManagedBy(mgr, &gadgetV1{}).Complete() }))
		synctest.Wait()
		expect.NoError(t, kittest.Apply("{apiVersion: example.com/v2, kind: Gadget, metadata: {name: a}, spec: {value: LOUD}}")(t.Context(), c.Client()))
		stored := &gadgetV1{}
		expect.NoError(t, c.Client().Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "a"}, stored))
		if stored.Spec.Value != "loud" {
			t.Errorf("v1 has the value %q", stored.Spec.Value)
		}
	})
}
