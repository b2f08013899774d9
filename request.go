package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/fights"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/watches"
)

// This file is what stands behind a Request in a running controller.

// request returns what the author gets, made from the pass's copy.
func (p *pass[T]) request() *Request[T] {
	if p.writer != nil {
		return &p.req
	}
	e := p.engine
	p.writer = status.NewWriter(e.status, p.record, p.object)
	p.client = telemetry.Client{Client: e.mgr.GetClient(), Around: p.aroundWrite}
	p.req = Request[T]{
		Object:   e.kind.Copy(p.object).(T),
		Client:   passClient[T]{Client: &p.client, pass: p},
		Reader:   e.reader,
		Recorder: e.recorder,
		Attempt:  p.turn.Attempt,
	}
	p.writer.Replay(p.req.Object)
	link.SetPass(&p.req, p)
	link.SetSaver(&p.req, p.writer.SaveInCall)
	return &p.req
}

// passClient is Request.Client. It differs from the manager's in how it treats
// objects of the controller's own kind.
type passClient[T client.Object] struct {
	client.Client
	pass *pass[T]
}

// Get never returns the pass's object older than the pass knows it: read into
// Request.Object, what it lacks would look like a change to the status.
func (c passClient[T]) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := c.Client.Get(ctx, key, obj, opts...)
	if err != nil || obj.GetUID() != c.pass.turn.UID {
		return err
	}
	known := c.pass.writer.Progress().Last.GetResourceVersion()
	if object.Covers(obj.GetResourceVersion(), known) {
		return nil
	}
	if newest, _ := c.pass.record.Newest(); reflect.TypeOf(newest) == reflect.TypeOf(obj) && object.Covers(newest.GetResourceVersion(), known) {
		object.Assign(obj, c.pass.engine.kind.Copy(newest))
		return nil
	}
	return c.pass.engine.reader.Get(ctx, key, obj, opts...)
}

// aroundWrite reports the author's writes to objects of the controller's kind to
// their records, so that no later pass starts from an older copy.
func (p *pass[T]) aroundWrite(write telemetry.Write, send func() error) error {
	e := p.engine
	gvk, err := apiutil.GVKForObject(write.Object, e.mgr.GetScheme())
	if err != nil || gvk.GroupKind() != e.kind.GVK.GroupKind() || write.DryRun && !write.Refills {
		return send()
	}
	key := client.ObjectKeyFromObject(write.Object)
	if !e.namespaced {
		key.Namespace = ""
	}
	own, record := key == client.ObjectKeyFromObject(p.object), p.record
	if !own {
		record = e.records.Get(e.queue.UID(key))
	}
	recorded := func() error {
		if record == nil || write.DryRun {
			return send()
		}
		_, err := record.Exchange(func() (client.Object, error) {
			err := send()
			if own && err != nil {
				p.ownWriteFailed.Store(true)
			}
			if err != nil || !write.Refills || gvk != e.kind.GVK {
				return nil, err
			}
			return write.Object.DeepCopyObject().(client.Object), nil
		})
		return err
	}
	if _, typed := write.Object.(T); !own || !typed || !write.Refills {
		return recorded()
	}
	_, isStepObject := p.stepObjects.Load(write.Object)
	return p.writer.Around(status.AuthorWrite{
		Object: write.Object, IsRequestObject: write.Object == client.Object(p.req.Object), IsStepObject: isStepObject,
		ToSubresource: write.Subresource != "", DryRun: write.DryRun,
	}, recorded)
}

// Track implements link.Pass.
func (p *pass[T]) Track(ctx context.Context, key client.ObjectKey, obj client.Object) error {
	if object.IsNil(obj) {
		return errors.New("track: the object to read into is nil: pass an empty one, such as &corev1.Secret{}")
	}
	gvk, err := object.KindOf(obj, p.engine.mgr.GetScheme())
	if err != nil {
		return fmt.Errorf("track: %w", err)
	}
	var seenAtGate map[watches.Ref]string
	if p.used != nil {
		seenAtGate = p.used.Versions
	}
	ref, err := p.engine.tracker.Get(ctx, p.turn.UID, watches.Ref{Kind: gvk, Key: key}, seenAtGate, obj)
	p.mu.Lock()
	if p.tracked == nil {
		p.tracked = sets.New[watches.Ref]()
	}
	p.tracked.Insert(ref)
	p.mu.Unlock()
	if err == nil {
		p.turn.MarkRead(ref.String(), obj.GetResourceVersion())
		return nil
	}
	p.turn.MarkRead(ref.String(), "")
	if apierrors.IsNotFound(err) {
		return err
	}
	return fmt.Errorf("track %s %s: %w", gvk.Kind, object.Name(key), err)
}

// letGo ends the pass's pins, and stops tracking what it did not read.
func (p *pass[T]) letGo() {
	if p.used != nil {
		p.used.End()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.engine.tracker.Retain(p.turn.UID, p.tracked)
}

// Children implements link.Pass.
func (p *pass[T]) Children(ctx context.Context, spec watches.Spec, parentOf link.ParentOf) (*watches.Families, string, error) {
	e := p.engine // the informer outlives the pass
	return watches.Get(ctx, e.pool, string(p.turn.UID), spec, func() (*watches.Families, func(watches.Event)) {
		store := &watches.Families{ParentOf: parentOf, IsOurs: func(parent types.UID) bool { return e.records.Get(parent) != nil }}
		return store, func(event watches.Event) { e.onChildEvent(spec.Kind.Kind, parentOf, event) }
	})
}

// Saw implements link.Pass.
func (p *pass[T]) Saw(child types.UID, resourceVersion string) {
	p.turn.MarkSeen(string(child), resourceVersion)
}

// Setting implements link.Pass.
func (p *pass[T]) Setting() *link.Setting { return p.engine.setting }

// AfterCall implements link.Pass.
func (p *pass[T]) AfterCall(edit func(client.Object) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.afterCall = append(p.afterCall, edit)
}

// PreviewStatus implements link.Pass.
func (p *pass[T]) PreviewStatus(ctx context.Context, obj client.Object) (client.Object, error) {
	return p.writer.Preview(ctx, obj)
}

// Stored implements link.Pass.
func (p *pass[T]) Stored() client.Object { return p.writer.Progress().Last }

// Mapping implements link.Pass.
func (p *pass[T]) Mapping(ctx context.Context, kind schema.GroupVersionKind) (*meta.RESTMapping, error) {
	return p.engine.pool.Mapping(ctx, kind)
}

// ServedAt implements link.Pass.
func (p *pass[T]) ServedAt(ctx context.Context, kind schema.GroupKind) ([]string, error) {
	return p.engine.pool.ServedAt(ctx, kind)
}

// Backoff implements link.Pass.
func (p *pass[T]) Backoff(earlier int) time.Duration { return p.engine.cfg.Backoff.after(earlier) }

// ReportFight implements link.Pass.
func (p *pass[T]) ReportFight(ctx context.Context, report fights.Report) {
	p.reportDamping(ctx, report, "which this controller then writes again")
}

// Rewinds implements link.Pass.
func (p *pass[T]) Rewinds() uint32 { return p.engine.childRewinds.Load() }

// Memory implements link.Pass.
func (p *pass[T]) Memory() *sync.Map { return p.record.Memory() }

// Shared implements link.Pass.
func (p *pass[T]) Shared() *sync.Map { return &p.engine.shared }

// Namespaces implements link.Pass.
func (p *pass[T]) Namespaces() []string { return p.engine.cfg.Namespaces }

// HasFinalizer implements link.Pass.
func (p *pass[T]) HasFinalizer() bool { return p.Holds(p.object) }

// Holds implements link.Pass.
func (p *pass[T]) Holds(obj client.Object) bool {
	return object.HasFinalizer(obj, p.engine.ownFinalizers...)
}
