package kittest

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

func TestAListingHoldsWhatTheDynamicClientReturns(t *testing.T) {
	c := InMemory(t, Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
	expect.NoError(t, c.Client().Create(t.Context(), &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}))
	for _, place := range append(c.footprint.Places(),
		wire.Place{Resource: corev1.SchemeGroupVersion.WithResource("services"), Namespace: "default"},
		wire.Place{Resource: corev1.SchemeGroupVersion.WithResource("namespaces")},
	) {
		want, err := dynamic.New(c.raw).Resource(place.Resource).Namespace(place.Namespace).List(t.Context(), metav1.ListOptions{})
		expect.NoError(t, err)
		got, err := c.list(t.Context(), place)
		expect.NoError(t, err)
		if len(got) == 0 || !reflect.DeepEqual(got, want.Items) {
			t.Errorf("%s: got %v, want %v", place.Resource, got, want.Items)
		}
	}
}
