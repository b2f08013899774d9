package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/remote"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/view"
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
		Client:   p.Client(),
		Reader:   e.reader,
		Recorder: e.recorder,
		Attempt:  p.turn.Attempt,
	}
	p.replayed = p.writer.Replay(p.req.Object)
	link.SetPass(&p.req, p)
	link.SetSaver(&p.req, p.saveInCall)
	return &p.req
}

// saveInCall is Request.SaveStatus. It gives up once the lease is lost, or a server that does not answer
// would keep the function running beside the next leader's. The save that follows the call tries again.
func (p *pass[T]) saveInCall(ctx context.Context, obj client.Object) error {
	err := p.writer.Save(status.AbortingWith(ctx, p.engine.deposed), obj, status.Report{})
	if status.IsLost(err) {
		p.lostChanges.Store(true)
	}
	return err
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
	authored := status.AuthorWrite{
		Object: write.Object, IsRequestObject: write.Object == client.Object(p.req.Object),
		ToSubresource: write.Subresource != "", DryRun: write.DryRun, Replaces: write.Verb == "update",
	}
	if shown, isStepObject := p.stepObjects.Load(write.Object); isStepObject {
		authored.ShownToStep = shown.(status.Tree)
	}
	if authored.ToSubresource && (authored.IsRequestObject || authored.ShownToStep != nil) {
		p.noteMetadataBeforeReply(write.Object)
	}
	return p.writer.Around(authored, recorded)
}

// track is Request.Track.
func (p *pass[T]) track(ctx context.Context, key client.ObjectKey, obj client.Object) error {
	if object.IsNil(obj) {
		return errors.New("track: the object to read into is nil: pass an empty one, such as &corev1.Secret{}")
	}
	gvk, err := object.KindOf(obj, p.engine.mgr.GetScheme())
	if err != nil {
		return fmt.Errorf("track: %w", err)
	}
	var seenAtGate map[view.Ref]string
	if p.used != nil {
		seenAtGate = p.used.Versions
	}
	err = telemetry.RecordIfSlow(ctx, "track", gvk.Kind, key, func() error { return p.others.Track(ctx, view.Ref{Kind: gvk, Key: key}, seenAtGate, obj) })
	if err == nil || apierrors.IsNotFound(err) {
		return err
	}
	return fmt.Errorf("track %s %s: %w", gvk.Kind, object.Name(key), err)
}

// letGo ends the pass's dealings with what its object uses, and stops tracking what it did not read.
func (p *pass[T]) letGo() {
	if p.used != nil {
		unowned := !object.HasFinalizer(p.object, p.engine.setting.Finalizers...) && !object.Recall[history](p.record).stripped
		p.used.End(p.releasedAs != nil || unowned)
	}
	p.others.End()
}

// Setting implements link.Pass, as do those below.
func (p *pass[T]) Setting() *link.Setting { return p.engine.setting }
func (p *pass[T]) Record() *object.Record { return p.record }
func (p *pass[T]) View() *view.Visit      { return &p.others }
func (p *pass[T]) Status() *status.Writer { return p.writer }

func (p *pass[T]) Scratch() *object.Record { return &p.scratch }
func (p *pass[T]) Clusters() *remote.Pool  { return p.engine.clusters }
func (p *pass[T]) Book() ledger.Book       { return p.engine.book }
func (p *pass[T]) Client() client.Client   { return passClient[T]{Client: &p.client, pass: p} }

func (p *pass[T]) AfterCall(edit func(client.Object) error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.afterCall = append(p.afterCall, edit)
}
