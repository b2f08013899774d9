package ctrlkit

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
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
// DependencyNotReady. What it uses is written down in an annotation of the object, and the
// hold comes off once every user has moved on or gone. Read a used object with [Request.Track].
//
// An object that has only ever waited holds nothing. Delete waits for nothing, and keeps what was held. An object that
// is being deleted or torn down takes no new user, and lets those that it has go on. A user's own owner is awaited but
// never held, and to name itself, what it owns or what uses it fails the pass. When a kind leaves Uses, keep its
// permissions for that release, in which each user lets go of it.
//
// A new user costs one write beside the finalizer's, and a changed reference three. Adding a hold costs one write, and
// so does removing it. With Namespaces, shards or a plain manager, a new user also reads each used object, and a
// removal takes two writes and two lists of the users' metadata. To let go of an object outside Namespaces costs the user one write more.
type Use[T client.Object] struct {
	// Kind is an empty object of the used kind. The controller needs get, list, watch
	// and patch access to it. It cannot be Pod.
	Kind client.Object
	// Keys returns what an object uses. An empty namespace means the object's own. It
	// must be quick and depend on the object alone. If it is nil, every hold on this
	// kind is released, also one that no object has a record of.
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
		Judged:  func(user types.UID) { e.queue.WakeUID(user, queue.Cause{Trigger: queue.Used}) },
		Limiter: &e.limiter, Contested: e.reportContest,
	}
	for _, use := range e.cfg.Uses {
		untyped := uses.Use{Condition: use.Condition, HasConditions: status.HoldsConditions(use.Kind)}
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
	e.wakeFor(user, queue.Used, usedSubject(changed), e.originOf(changed.Kind.Kind, event), event)
}

// passGate says what the object has to store, or to wait for, until all that it uses is there and held.
func (p *pass[T]) passGate(ctx context.Context, stored []ledger.Claim) uses.Verdict {
	if p.used == nil {
		return uses.Verdict{Claims: stored}
	}
	verdict := p.used.Pass(ctx, p.object, stored)
	for ref, version := range p.used.Versions {
		p.turn.MarkSeen(usedSubject(ref), version)
	}
	return verdict
}

func (p *pass[T]) waitAtGate(verdict uses.Verdict) (Action, error) {
	if p.WaitsOn(verdict.Awaited...); verdict.Err != nil {
		return Done(), verdict.Err
	}
	return Pending(verdict.WaitsFor, verdict.Recheck).WithReason(status.ReasonDependencyNotReady), nil
}
