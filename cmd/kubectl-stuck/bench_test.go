package main

import (
	"context"
	"fmt"
	"io"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// canned answers at once, so that only the plugin's own work is measured.
type canned struct {
	client.Client
	items []metav1.PartialObjectMetadata
}

func (c canned) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*metav1.PartialObjectMetadataList).Items = c.items
	return nil
}

func (canned) Get(context.Context, client.ObjectKey, client.Object, ...client.GetOption) error {
	return nil
}

// BenchmarkEverythingShown explains a binary tree of holds, with no limit.
func BenchmarkEverythingShown(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			server := canned{items: make([]metav1.PartialObjectMetadata, size)}
			for i := range server.items {
				w := &server.items[i]
				w.ObjectMeta = metav1.ObjectMeta{
					Namespace: "shop", Name: fmt.Sprint(i + 1), UID: types.UID(fmt.Sprint(i)), DeletionTimestamp: new(metav1.Now()), Finalizers: []string{cleanup, widgetHold},
				}
				used := ledger.Ref{Kind: widgetKind.String(), Namespace: "shop", Name: fmt.Sprint((i + 1) / 2)}
				changes, err := ledger.NewBook(widgetKind, []string{cleanup}).Changes(w, &ledger.Ledger{Uses: []ledger.Claim{{Ref: used, State: ledger.Held}}})
				expect.NoError(b, err)
				changes.ApplyTo(w)
			}
			widgets := &kind{gvk: testapi.GroupVersion.WithKind("Widget"), resource: metav1.APIResource{Name: "widgets", Namespaced: true, Verbs: []string{"list", "delete"}}}
			for b.Loop() {
				s, err := newSurvey(&cluster{client: server, kinds: []*kind{widgets}}, &options{})
				expect.NoError(b, err)
				r, err := s.explain(b.Context())
				expect.NoError(b, err)
				expect.NoError(b, r.write(io.Discard, ""))
			}
		})
	}
}
