package children

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// observe fills r.live: from the cache where it has caught up with the set's
// memory, and from the server where it has not.
func (r *run) observe(ctx context.Context, listed []Kind, deleting bool) error {
	kinds, err := r.resolve(listed)
	if err != nil {
		return err
	}
	cached := map[childKey]*unstructured.Unstructured{}
	var errs []error
	for _, k := range kinds {
		if err := r.look(ctx, k); err != nil {
			if !deleting || !r.uninstalled(ctx, k, err) {
				errs = append(errs, err)
			}
			delete(r.kinds, k.gvk.GroupKind())
		}
		for _, v := range k.views {
			for _, obj := range v.objects {
				cached[keyOf(k.gvk.GroupKind(), obj)] = obj
			}
		}
	}
	if len(errs) > 0 {
		return errors.Join(errs...)
	}

	var reads []task
	for key, known := range r.memory.records {
		obj := cached[key]
		switch {
		case r.kinds[key.kind] == nil:
			continue
		case known.unsure:
		case known.gone && (obj == nil || obj.GetUID() == known.uid || object.Covers(known.version, obj.GetResourceVersion())):
			r.saw(known.uid, object.Gone)
			delete(cached, key)
			continue
		case obj != nil && object.Covers(obj.GetResourceVersion(), known.version):
			continue
		}
		// The cache is behind, or the child has lost its label, or it is gone.
		delete(cached, key)
		reads = append(reads, task{key, func(ctx context.Context) outcome { return r.read(ctx, key) }})
	}
	for key, obj := range cached {
		r.learn(key, obj)
	}
	r.perform(ctx, reads)
	return r.failures()
}

func (r *run) read(ctx context.Context, key childKey) outcome {
	live, err := r.writer.Get(ctx, apply.Named(r.kinds[key.kind].gvk, key.objectKey()))
	if err != nil {
		return outcome{err: fmt.Errorf("read %s: %w", key, err), untouched: true}
	}
	return outcome{live: live}
}

// forget drops the records that no later run needs: those of names that are not
// wanted, unless the child is still there or the cache may yet show it.
func (r *run) forget(wanted map[childKey]bool) {
	for key, known := range r.memory.records {
		k := r.kinds[key.kind]
		needed := k == nil || wanted[key] || known.unsure || r.owns(key) || known.gone && k.mayShow(key, known)
		if !needed {
			delete(r.memory.records, key)
		}
	}
}

// mayShow reports whether the cache may still hold, or come to hold, a child that is gone.
func (k *kind) mayShow(key childKey, known record) bool {
	v, _ := k.viewOf(key.namespace)
	if !object.Covers(v.version, known.version) {
		return true
	}
	for _, obj := range v.objects {
		if obj.GetUID() == known.uid {
			return true
		}
	}
	return false
}
