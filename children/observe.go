package children

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// observe fills live with the children of every kind that is listed or recorded.
func (in *inventory) observe(ctx context.Context, listed []Kind, deleting bool) error {
	kinds := in.resolve(listed)
	in.lookAtAll(kinds, len(in.memory.records) == 0, func(k *kind) { in.lookIfInstalled(ctx, k, deleting) })
	var errs []error
	for _, k := range kinds {
		switch {
		case k.isUninstalled, !deleting && errors.Is(k.lookErr, errOtherVersion): // a CRD among the children may be about to add it
		// Elsewhere the cause is likelier to be new credentials, and a person can give that cluster up.
		case !k.listed && apierrors.IsForbidden(k.lookErr) && (!deleting || in.family.Server == ""):
			if in.forbidden = append(in.forbidden, k); !deleting {
				in.warnOfForbidden(ctx, k)
			}
		default:
			errs = append(errs, k.lookErr)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if deleting {
		if err := in.confirm(ctx); err != nil {
			return err
		}
	}
	err := in.take(ctx, kinds)
	if in.postponed == 0 {
		// The last pass may have cut off as many writes as it had in flight, and each then needs a read.
		// Those reads are no progress: a set whose writes always hang must fail, and not spin.
		in.completed = max(0, in.completed-maxRequests)
	}
	return err
}

// take adds to live what the looks at some kinds have shown, and asks the server where those cannot tell.
func (in *inventory) take(ctx context.Context, kinds []*kind) error {
	if len(kinds) == 0 {
		return nil
	}
	shown := map[childKey]*unstructured.Unstructured{}
	for _, k := range kinds {
		for _, obj := range k.Objects {
			shown[keyOf(k.gvk.GroupKind(), obj)] = obj
		}
		for _, name := range k.Unread {
			in.doubt(childKey{k.gvk.GroupKind(), name.Namespace, name.Name})
		}
	}
	var reads []task
	for key, known := range in.memory.records {
		obj := shown[key]
		switch {
		case !slices.Contains(kinds, in.kinds[key.kind]):
			continue
		case known.unsure:
		case known.gone && obj == nil:
			in.saw(known.uid, object.Gone)
			continue
		case obj != nil && object.Covers(obj.GetResourceVersion(), known.version) && (!known.gone || obj.GetUID() != known.uid):
			continue
		}
		// The child has lost its label, or it is gone; or the view disagrees with a reply, as after a restore of etcd.
		delete(shown, key)
		reads = append(reads, task{key, func(ctx context.Context) outcome { return read(ctx, in.server, in.kinds[key.kind], key) }})
	}
	for key, obj := range shown {
		in.note(key, obj)
	}
	in.perform(ctx, reads)
	return in.failures()
}

// confirm asks the server, once, for the children of a parent that has come from another shard. A watch that
// lags would otherwise let Delete finish without them, or a kind be forgotten.
func (in *inventory) confirm(ctx context.Context) error {
	if in.memory.confirmed || in.pass == nil || !bool(object.Recall[object.Arrived](in.pass.Record())) {
		return nil
	}
	for name, k := range in.kinds {
		shown := map[client.ObjectKey]bool{}
		for _, obj := range k.Objects {
			shown[client.ObjectKeyFromObject(obj)] = true
		}
		namespaces := []string{metav1.NamespaceAll}
		if confined := in.source.confinedTo(); k.namespaced && len(confined) > 0 {
			namespaces = confined
		} else if k.Window.Narrow {
			namespaces = []string{in.family.Key.Namespace}
		}
		for _, namespace := range namespaces {
			for page, err := range view.MetadataPages(ctx, in.server.Reader, k.gvk, client.InNamespace(namespace), client.MatchingLabels{child.UIDLabel: string(in.family.UID)}) {
				if err != nil {
					return err
				}
				for i := range page.Items {
					if key := keyOf(name, &page.Items[i]); !shown[key.objectKey()] {
						in.doubt(key)
					}
				}
			}
		}
	}
	in.memory.confirmed = true
	return nil
}

func read(ctx context.Context, server apply.Writer, k *kind, key childKey) outcome {
	live, err := server.Get(ctx, apply.Named(k.gvk, key.objectKey()))
	if err != nil {
		return outcome{err: fmt.Errorf("read %s: %w", key, err), untouched: true}
	}
	return outcome{live: live}
}

// forget drops the records that no later run needs: those of names that are not wanted, unless the child may still be there.
func (in *inventory) forget(wanted map[childKey]bool) {
	maps.DeleteFunc(in.memory.records, func(key childKey, known record) bool {
		return in.kinds[key.kind] != nil && !wanted[key] && !known.unsure && !in.owns(key)
	})
}
