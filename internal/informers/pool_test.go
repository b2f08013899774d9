package informers

import (
	"net/http"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/memcluster"
)

type streamCounter struct {
	http.RoundTripper
	asked *atomic.Int32
}

func (s streamCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Query().Has("sendInitialEvents") {
		s.asked.Add(1)
	}
	return s.RoundTripper.RoundTrip(req)
}

func TestOnlyAViewOfMetadataAsksForAStreamingList(t *testing.T) {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	var asked atomic.Int32
	config := cluster.Config()
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return streamCounter{next, &asked} })
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	mapper, err := apiutil.NewDynamicRESTMapper(config, httpClient)
	if err != nil {
		t.Fatal(err)
	}
	pool, err := New(t.Context(), config, httpClient, mapper)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()

	for metadataOnly, want := range map[bool]int32{false: 0, true: 1} {
		spec := Spec{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), MetadataOnly: metadataOnly}
		if _, err := pool.Get(t.Context(), spec, func(toolscache.SharedIndexInformer) error { return nil }); err != nil {
			t.Fatal(err)
		}
		if got := asked.Swap(0); got != want {
			t.Errorf("%+v asked for %d streaming lists, want %d", spec, got, want)
		}
	}
}
