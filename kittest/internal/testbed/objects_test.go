package testbed

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestAListingHoldsWhatTheDynamicClientReturns(t *testing.T) {
	server, err := memcluster.New(memcluster.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
	expect.NoError(t, err)
	defer server.Close()
	c := &Cluster{Footprint: &wire.Footprint{}}
	c.Client, err = client.NewWithWatch(c.Footprint.Wrap(server.Config()), client.Options{Scheme: testapi.Scheme()})
	expect.NoError(t, err)
	c.Raw, err = rest.UnversionedRESTClientFor(dynamic.ConfigFor(server.Config()))
	expect.NoError(t, err)
	expect.NoError(t, c.Client.Create(t.Context(), &testapi.Widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}))
	for _, place := range append(c.Footprint.Places(),
		wire.Place{Resource: corev1.SchemeGroupVersion.WithResource("services"), Namespace: "default"},
		wire.Place{Resource: corev1.SchemeGroupVersion.WithResource("namespaces")},
	) {
		want, err := dynamic.New(c.Raw).Resource(place.Resource).Namespace(place.Namespace).List(t.Context(), metav1.ListOptions{})
		expect.NoError(t, err)
		got, err := c.list(t.Context(), place)
		expect.NoError(t, err)
		if len(got) == 0 || !reflect.DeepEqual(got, want.Items) {
			t.Errorf("%s: got %v, want %v", place.Resource, got, want.Items)
		}
	}
}
