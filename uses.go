package ctrlkit

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Use names objects of one kind that an object needs, and that must outlive it.
//
// CreateOrUpdate is called only once each of them exists, meets Condition and has a
// finalizer that holds it. Until then the object is pending with the reason
// DependencyNotReady. The hold comes off once no object with [Config].Finalizer names
// it any more. Read a used object with [Request.Track].
type Use[T client.Object] struct {
	// Kind is an empty object of the used kind. The controller needs get, list, watch
	// and patch access to it. It cannot be Pod.
	Kind client.Object
	// Keys returns what an object uses. An empty namespace means the object's own. It
	// must be quick and depend on the object alone. If it is nil, earlier holds on
	// this kind are released and no new one is added.
	Keys func(T) []client.ObjectKey
	// Condition, if set, is a condition of the used object that must be True on its
	// current generation.
	Condition string
}

func (c Config[T]) checkUses(found *problems, scheme *runtime.Scheme) {
	if len(c.Uses) > 0 && c.Finalizer == "" {
		found.add("Uses", "needs a Finalizer, which tells that an object still uses what it names: set one")
	}
	for i, use := range c.Uses {
		if object.IsNil(use.Kind) {
			found.add(fmt.Sprintf("Uses[%d].Kind", i), "is nil: pass an empty object, such as &corev1.Secret{}")
		} else if kind, err := object.KindOf(use.Kind, scheme); err != nil {
			found.add(fmt.Sprintf("Uses[%d].Kind", i), "%w", err)
		} else if kind.Group == "" && kind.Kind == "Pod" && use.Keys != nil {
			found.add(fmt.Sprintf("Uses[%d].Kind", i), "is Pod, and from Kubernetes 1.33 a namespace deletes nothing else until its Pods have gone, so a held Pod "+
				"would keep it for ever: set Keys to nil, which takes earlier holds off, and read the Pod with Request.Track or use the workload that owns it")
		}
		if use.Condition != "" && len(validation.IsQualifiedName(use.Condition)) > 0 {
			found.add(fmt.Sprintf("Uses[%d].Condition", i), "%q is not a condition type: use a word such as \"Ready\"", use.Condition)
		}
	}
}

// newKeeper returns nil for a controller that has no Uses.
func (e *engine[T]) newKeeper(writer client.Writer) *uses.Keeper {
	if len(e.cfg.Uses) == 0 {
		return nil
	}
	opts := uses.Options{
		Kind: e.kind, Finalizers: e.setting.Finalizers, Records: e.records, Informers: e.informers, View: e.view,
		Writer: writer, Reader: e.reader, Recorder: e.recorder, Log: e.log, Wake: e.onUsedEvent,
	}
	for _, use := range e.cfg.Uses {
		untyped := uses.Use{Condition: use.Condition}
		untyped.Kind, _ = object.KindOf(use.Kind, e.mgr.GetScheme()) // the config has been checked
		if use.Keys != nil {
			untyped.Keys = func(obj client.Object) []client.ObjectKey { return use.Keys(e.kind.Copy(obj).(T)) }
		}
		opts.Uses = append(opts.Uses, untyped)
	}
	return uses.New(opts)
}

// usedSubject keeps what the gate has seen apart from what Track has.
func usedSubject(ref view.Ref) string { return "used " + ref.String() }

func (e *engine[T]) onUsedEvent(user types.UID, changed view.Ref, event view.Event) {
	e.wakeFor(user, queue.Used, usedSubject(changed), changed, event)
}

// passGate returns a pending action until all that the object uses is there and held.
func (p *pass[T]) passGate(ctx context.Context) (Action, error) {
	if p.engine.keeper == nil {
		return Done(), nil
	}
	waitsFor, err := p.visit().Pass(ctx, p.object)
	for ref, version := range p.visit().Versions {
		p.turn.MarkSeen(usedSubject(ref), version)
	}
	if waitsFor == "" {
		return Done(), err
	}
	return Pending(waitsFor, 0).WithReason(status.ReasonDependencyNotReady), nil
}

func (p *pass[T]) visit() *uses.Visit {
	if p.used == nil {
		p.used = p.engine.keeper.Visit(p.turn.UID)
	}
	return p.used
}

// pinWhatItUses keeps what obj names held for the rest of the pass. It returns the copy to work
// from: a newer one that came before the pin may already have cost that one its holds.
func (p *pass[T]) pinWhatItUses(ctx context.Context, obj client.Object) client.Object {
	if p.engine.keeper == nil {
		return obj
	}
	for {
		_ = p.visit().Pin(ctx, obj) // the step that needs the keys reports a panic
		newest, _ := p.record.Newest()
		if newest.GetResourceVersion() == obj.GetResourceVersion() || !object.Covers(newest.GetResourceVersion(), obj.GetResourceVersion()) {
			return obj
		}
		obj = newest
	}
}

// awaitUsers returns a pending action while anything holds a leaving object.
func (p *pass[T]) awaitUsers(ctx context.Context) (Action, error) {
	if p.engine.keeper != nil {
		if err := p.visit().Pin(ctx, p.object); err != nil {
			return Done(), err
		}
	}
	judged := client.Object(p.object)
	// A terminating object can get no new hold. One that is torn down can for as long as its
	// condition is True, so that goes first, and the holds are read from the reply.
	if !object.Terminating(p.object) && len(uses.HoldsOn(judged)) == 0 && p.conditionIsTrue() {
		if err := p.save(ctx, p.judge(ctx, Pending("", 0), nil)); err != nil {
			return Done(), err
		}
		judged = p.writer.Progress().Last
	}
	if holds := uses.HoldsOn(judged); len(holds) > 0 {
		return Pending("held by "+strings.Join(holds, ", ")+"; its events name the users", 0).WithReason(status.ReasonInUse), nil
	}
	return Done(), nil
}
