package watches

import (
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestOnlyAViewOfMetadataAsksForAStreamingList(t *testing.T) {
	pool, tap := newTestPool(t, func(types.UID) {})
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

func newTestPool(t *testing.T, vanished func(types.UID)) (*Pool, *wire.Tap) {
	cluster, err := memcluster.New(memcluster.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	tap := &wire.Tap{}
	config := tap.Wrap(cluster.Config())
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	access, err := NewAccess(config, httpClient)
	if err != nil {
		t.Fatal(err)
	}
	pool, err := NewPool(t.Context(), config, httpClient, access, vanished)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool, tap
}

func TestOnlyAParentIsToldOnceEachTimeThatItsChildrensKindVanishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reports atomic.Int32
		pool, tap := newTestPool(t, func(types.UID) { reports.Add(1) })
		if _, _, err := Get(t.Context(), pool, "user", Spec{Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap")}, func() (*versionStore, func(Event)) {
			return newVersionStore(func(client.ObjectKey) bool { return false }), func(Event) {}
		}); err != nil {
			t.Fatal(err)
		}
		for parent, kind := range map[string]string{"parent": "ConfigMap", "bystander": "Secret"} {
			spec := Spec{Purpose: "children", Kind: corev1.SchemeGroupVersion.WithKind(kind)}
			if _, _, err := Get(t.Context(), pool, parent, spec, func() (*Families, func(Event)) { return &Families{}, func(Event) {} }); err != nil {
				t.Fatal(err)
			}
		}
		for _, outage := range []struct {
			name string
			code int
			want int32
		}{
			{"a refusal for want of rights", http.StatusForbidden, 0},
			{"the kind's removal", http.StatusNotFound, 1},
			{"its second removal", http.StatusNotFound, 1},
		} {
			time.Sleep(5 * time.Minute)
			refusal := tap.Inject(wire.Fault{Refuse: outage.code, Times: -1, Match: func(r wire.Request) bool { return r.Resource == "configmaps" }})
			tap.Expire("configmaps")
			time.Sleep(5 * time.Minute)
			refusal.Remove()
			if got := reports.Swap(0); got != outage.want || refusal.Fired() < 2 {
				t.Errorf("%s: %d reports after %d refusals, want %d", outage.name, got, refusal.Fired(), outage.want)
			}
		}
	})
}
