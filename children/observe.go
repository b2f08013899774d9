package children

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// observe fills live: from the cache where it has caught up with the set's
// memory, and from the server where it has not.
func (in *inventory) observe(ctx context.Context, listed []Kind, deleting bool) error {
	cached := map[childKey]*unstructured.Unstructured{}
	unread := map[childKey]*watches.Families{}
	var errs []error
	for _, k := range in.resolve(listed) {
		errs = append(errs, in.lookIfInstalled(ctx, k, deleting))
		for _, v := range k.views {
			for _, obj := range v.objects {
				cached[keyOf(k.gvk.GroupKind(), obj)] = obj
			}
			for _, name := range v.unread {
				key := childKey{k.gvk.GroupKind(), name.Namespace, name.Name}
				unread[key] = v.store
				in.doubt(key)
			}
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}

	var reads []task
	for key, known := range in.memory.records {
		obj := cached[key]
		switch {
		case in.kinds[key.kind] == nil:
			continue
		case known.unsure:
		case known.gone && (obj == nil || obj.GetUID() == known.uid || object.Covers(known.version, obj.GetResourceVersion())):
			in.source.Saw(known.uid, object.Gone)
			delete(cached, key)
			continue
		case obj != nil && object.Covers(obj.GetResourceVersion(), known.version):
			continue
		}
		// The cache is behind, or the child has lost its label, or it is gone.
		delete(cached, key)
		reads = append(reads, task{key, func(ctx context.Context) outcome { return read(ctx, in.server, in.kinds[key.kind], key) }})
	}
	for key, obj := range cached {
		in.learn(key, obj)
	}
	in.perform(ctx, reads)
	for key, store := range unread {
		if live := in.live[key]; live != nil {
			store.Fill(live)
		}
	}
	if in.postponed == 0 {
		// So many may only make up for the writes that the last pass had to cut off.
		in.completed = max(0, in.completed-maxRequests)
	}
	return in.failures()
}

func read(ctx context.Context, server apply.Writer, k *kind, key childKey) outcome {
	live, err := server.Get(ctx, apply.Named(k.gvk, key.objectKey()))
	if err != nil {
		return outcome{err: fmt.Errorf("read %s: %w", key, err), untouched: true}
	}
	return outcome{live: live}
}

// forget drops the records that no later run needs: those of names that are not
// wanted, unless the child is still there or the cache may yet show it.
func (in *inventory) forget(wanted map[childKey]bool) {
	var cached sets.Set[types.UID]
	for key, known := range in.memory.records {
		k := in.kinds[key.kind]
		if known.gone && cached == nil {
			cached = in.cachedUIDs()
		}
		needed := k == nil || wanted[key] || known.unsure || in.owns(key) || known.gone && (cached.Has(known.uid) || k.isBehind(key, known))
		if !needed {
			delete(in.memory.records, key)
		}
	}
}

// isBehind reports whether the cache may yet come to hold a child that is gone.
func (k *kind) isBehind(key childKey, known record) bool {
	v, _ := k.viewOf(key.namespace)
	return !object.Covers(v.version, known.version)
}

func (in *inventory) cachedUIDs() sets.Set[types.UID] {
	uids := sets.New[types.UID]()
	for _, k := range in.kinds {
		for _, v := range k.views {
			for _, obj := range v.objects {
				uids.Insert(obj.GetUID())
			}
		}
	}
	return uids
}
