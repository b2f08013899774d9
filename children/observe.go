package children

import (
	"context"
	"errors"
	"fmt"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// observe fills live: from the source, and from the server where that cannot tell.
func (in *inventory) observe(ctx context.Context, listed []Kind, deleting bool) error {
	shown := map[childKey]*unstructured.Unstructured{}
	var errs []error
	for _, k := range in.resolve(listed) {
		errs = append(errs, in.lookIfInstalled(ctx, k, deleting))
		for _, obj := range k.objects {
			shown[keyOf(k.gvk.GroupKind(), obj)] = obj
		}
		for _, name := range k.unread {
			in.doubt(childKey{k.gvk.GroupKind(), name.Namespace, name.Name})
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	if deleting {
		if err := in.confirm(ctx, shown); err != nil {
			return err
		}
	}

	var reads []task
	for key, known := range in.memory.records {
		obj := shown[key]
		switch {
		case in.kinds[key.kind] == nil:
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
	if in.postponed == 0 {
		// The last pass may have cut off as many writes as it had in flight, and each then needs a read.
		// Those reads are no progress: a set whose writes always hang must fail, and not spin.
		in.completed = max(0, in.completed-maxRequests)
	}
	return in.failures()
}

// confirm asks the server, once, for the children of a parent that has come from another shard. A watch that
// lags would otherwise let Delete finish without them.
func (in *inventory) confirm(ctx context.Context, shown map[childKey]*unstructured.Unstructured) error {
	if in.memory.confirmed || in.pass == nil || !bool(object.Recall[object.Arrived](in.pass.Record())) {
		return nil
	}
	for name, k := range in.kinds {
		namespaces := []string{metav1.NamespaceAll}
		if confined := in.pass.View().Namespaces; k.namespaced && len(confined) > 0 {
			namespaces = confined
		} else if k.window.Narrow {
			namespaces = []string{in.family.parent.namespace}
		}
		for _, namespace := range namespaces {
			for page, err := range view.MetadataPages(ctx, in.server.Reader, k.gvk, client.InNamespace(namespace), client.MatchingLabels{parentUIDLabel: string(in.family.uid)}) {
				if err != nil {
					return err
				}
				for i := range page.Items {
					if key := keyOf(name, &page.Items[i]); shown[key] == nil {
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
