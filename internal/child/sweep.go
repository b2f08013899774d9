package child

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Called is remembered for one pass: the names of the sets that have been called in it.
type Called map[string]bool

// Deletion is remembered of a parent whose event has told how it was deleted.
type Deletion metav1.DeletionPropagation

// MayBeOrphaned reports whether the children of a terminating parent are to be kept, given how it is known to have
// been deleted, if at all, and the children that are left.
func (p Parent) MayBeOrphaned(known metav1.DeletionPropagation, children []Found) bool {
	return known == metav1.DeletePropagationOrphan || known == "" && slices.ContainsFunc(children, func(c Found) bool { return p.HasLost(c.Unstructured) })
}

// Cluster is what [Parent.Recorded] has found in one cluster, with the means to change it.
type Cluster struct {
	Parent
	Visit     *view.Visit
	Writer    apply.Writer
	Children  []Found
	Forbidden error
}

// Sweep deals with children of sets that the code no longer has, so that no Retain can be asked. Each is deleted, unless
// keep is set or it holds data or is retained: then it loses its owner references instead.
func (c Cluster) Sweep(ctx context.Context, keep bool) (waits, kept []string, err error) {
	for _, found := range c.Children {
		stays, sweepErr := c.sweep(ctx, c.Writer, found, keep)
		if err = errors.Join(err, sweepErr); stays {
			kept = append(kept, Name(found.Unstructured))
		} else {
			waits = append(waits, Name(found.Unstructured)+" is being deleted")
		}
	}
	return waits, kept, err
}

func (p Parent) sweep(ctx context.Context, writer apply.Writer, c Found, keep bool) (stays bool, err error) {
	live := c.Unstructured
	for lost := 0; live != nil && lost < object.MaxRaces; lost++ {
		if set, ours := p.SetOf(live); !ours || set != c.Set || live.GetDeletionTimestamp() != nil {
			return false, nil
		}
		writer.Guard = apply.GuardAfter(lost)
		stays = keep || IsRetained(live) || apply.HoldsData(live.GroupVersionKind().GroupKind()) || p.HasLost(live) && !IsAnchored(live)
		switch others := p.OtherOwners(live); {
		case !stays:
			err = client.IgnoreNotFound(writer.Delete(ctx, live, ""))
		case len(others) < len(OwnersOf(live)):
			_, err = writer.PatchMetadata(ctx, live, map[string]any{"ownerReferences": others, "annotations": map[string]any{RetainedAnnotation: "true"}})
		default:
			return true, nil
		}
		if !apply.Raced(err) {
			break
		}
		live, err = writer.Get(ctx, live)
	}
	if err != nil {
		return false, fmt.Errorf("%s, of the former set %q: %w", Name(c.Unstructured), c.Set, err)
	}
	return stays && live != nil, nil
}

// maxNamed bounds how many children a message names.
const maxNamed = 5

// Few joins the first of some texts, and counts the rest.
func Few(texts []string) string {
	if len(texts) > maxNamed {
		texts = append(texts[:maxNamed:maxNamed], fmt.Sprintf("and %d more", len(texts)-maxNamed))
	}
	return strings.Join(texts, "; ")
}
