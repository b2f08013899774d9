package watches

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestOnlyAViewOfMetadataAsksForAStreamingList(t *testing.T) {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()
	var tap wire.Tap
	config := tap.Wrap(cluster.Config())
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	access, err := NewAccess(config, httpClient)
	if err != nil {
		t.Fatal(err)
	}
	pool, err := NewPool(t.Context(), config, httpClient, access)
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()

	for metadataOnly, want := range map[bool]int{false: 0, true: 1} {
		asked := tap.Inject(wire.Fault{Times: -1, Match: func(r wire.Request) bool { return r.Query().Has("sendInitialEvents") }})
		spec := Spec{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), MetadataOnly: metadataOnly}
		if _, _, err := Get(t.Context(), pool, "user", spec, func() (*versionStore, func(Event)) {
			return newVersionStore(func(client.ObjectKey) bool { return false }), func(Event) {}
		}); err != nil {
			t.Fatal(err)
		}
		if got := asked.Fired(); got != want {
			t.Errorf("%+v asked for %d streaming lists, want %d", spec, got, want)
		}
	}
}
