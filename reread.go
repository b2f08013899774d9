package ctrlkit

import (
	"context"
	"fmt"
	"maps"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// This file shows a pass what has become of its object since it began.

// Reread implements link.Pass.
func (p *pass[T]) Reread(ctx context.Context) (newest client.Object, isLeaving bool, err error) {
	if newest, err = p.engine.finalizers.Read(ctx, p.record, p.object); err != nil {
		return nil, false, fmt.Errorf("read the parent: %w", err)
	}
	return newest.DeepCopyObject().(client.Object), p.engine.leaving(newest), nil
}

// CarryEdits implements link.Pass.
func (p *pass[T]) CarryEdits(obj, newest client.Object) {
	obj.SetLabels(withEdits(obj.GetLabels(), p.object.GetLabels(), newest.GetLabels()))
	obj.SetAnnotations(withEdits(obj.GetAnnotations(), p.object.GetAnnotations(), newest.GetAnnotations()))
}

// withEdits keeps what own has beyond before, such as a default that the author has set in memory.
func withEdits(own, before, after map[string]string) map[string]string {
	edited := map[string]string{}
	maps.Copy(edited, own)
	for key := range before {
		if _, stays := after[key]; !stays {
			delete(edited, key)
		}
	}
	for key, value := range after {
		if old, had := before[key]; !had || old != value {
			edited[key] = value
		}
	}
	return edited
}
