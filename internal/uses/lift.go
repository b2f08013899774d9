package uses

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Lifter takes holds off with no regard for other users. It is for a kind that the code no
// longer uses, and for uninstalling.
type Lifter struct {
	Client client.Client
	// Reader reads from the server.
	Reader client.Reader
	Holds  []string
}

// Lift takes the holds off ref, if there is such an object.
func (l Lifter) Lift(ctx context.Context, ref ledger.Ref) error {
	mapping, err := l.Client.RESTMapper().RESTMapping(ref.GroupKind())
	if err == nil && discovery.IsNamespaced(mapping) == (ref.Namespace != "") {
		editor := finalizer.Editor{Kind: object.MetadataOf(mapping.GroupVersionKind), Writer: l.Client, Reader: l.Reader}
		used := editor.Kind.New()
		if err = l.Reader.Get(ctx, ref.Key(), used); err == nil {
			_, err = editor.Remove(ctx, object.NewRecord(used), used, func(client.Object) ([]string, error) { return l.Holds, nil }, l.Holds...)
		}
	}
	if err == nil || meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil
	}
	return fmt.Errorf("take the hold off %s: %w", ref, err)
}
