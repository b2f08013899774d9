package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/informers"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/nils"
	"github.com/ctrlkit/ctrlkit/internal/schedule"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/track"
)

// This file is what stands behind a Request in a running controller.

// request returns what the author gets, made from the pass's copy.
func (p *pass[T]) request() *Request[T] {
	if p.req == nil {
		p.saver = newStatusSaver(p)
		p.req = &Request[T]{
			Object:   p.kind.copy(p.object),
			Client:   newPassClient(p),
			Reader:   p.reader,
			Recorder: p.recorder,
			Attempt:  p.turn.Attempt,
		}
		if unsaved := p.turn.Unsaved; len(unsaved.Changes) > 0 {
			p.saver.err = errors.Join(p.saver.err, status.Edit(p.req.Object, unsaved.Redo))
		}
		link.SetPass(p.req, p)
		link.SetSaver(p.req, p.saver.save)
	}
	return p.req
}

// Track implements link.Pass.
func (p *pass[T]) Track(ctx context.Context, key client.ObjectKey, obj client.Object) error {
	if nils.Is(obj) {
		return errors.New("track: the object to read into is nil: pass an empty one, such as &corev1.Secret{}")
	}
	gvk, err := kindOf(obj, p.mgr.GetScheme())
	if err != nil {
		return fmt.Errorf("track: %w", err)
	}
	ref, err := p.tracker.Get(ctx, p.object.GetUID(), track.Ref{Kind: gvk, Key: key}, obj)
	p.trackedMu.Lock()
	p.tracked = append(p.tracked, ref)
	p.trackedMu.Unlock()
	switch {
	case err == nil:
		p.turn.Read(ref.String(), obj.GetResourceVersion())
		return nil
	case apierrors.IsNotFound(err):
		p.turn.Read(ref.String(), "")
		return err
	default:
		p.turn.Read(ref.String(), "")
		return fmt.Errorf("track %s %s: %w", gvk.Kind, nameOf(key), err)
	}
}

// untrackRest stops tracking what this pass did not read.
func (p *pass[T]) untrackRest() {
	p.trackedMu.Lock()
	defer p.trackedMu.Unlock()
	p.tracker.Retain(p.object.GetUID(), p.tracked...)
}

// Children implements link.Pass.
func (p *pass[T]) Children(ctx context.Context, spec informers.Spec, family link.Family) (toolscache.Indexer, error) {
	turns := p.schedule // the informer outlives the pass
	return p.pool.Get(ctx, spec, func(informer toolscache.SharedIndexInformer) error {
		_, err := informer.AddEventHandler(informers.Handler(func(e informers.Event) {
			if e.Initial {
				return // every read of this store comes later
			}
			var parents []types.UID
			for _, child := range e.States() {
				if parent, ok := family.Parent(child); ok && !slices.Contains(parents, parent) {
					parents = append(parents, parent)
					turns.WakeUID(parent, schedule.Cause{Trigger: schedule.Child, Subject: string(child.GetUID()), Version: e.Version()})
				}
			}
		}))
		return errors.Join(err, informer.AddIndexers(family.Indexers), informer.SetTransform(family.Transform))
	})
}

// Saw implements link.Pass.
func (p *pass[T]) Saw(child types.UID, resourceVersion string) {
	p.turn.Saw(string(child), resourceVersion)
}

// Memory implements link.Pass.
func (p *pass[T]) Memory() *sync.Map { return p.turn.Memory() }

// Shared implements link.Pass.
func (p *pass[T]) Shared() *sync.Map { return &p.shared }

// Namespaces implements link.Pass.
func (p *pass[T]) Namespaces() []string { return p.cfg.Namespaces }

// HasFinalizer implements link.Pass.
func (p *pass[T]) HasFinalizer() bool { return p.Holds(p.object) }

// Holds implements link.Pass.
func (p *pass[T]) Holds(obj client.Object) bool { return holdsAny(obj, p.ownFinalizers...) }
