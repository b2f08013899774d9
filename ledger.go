package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file reads and writes the ledger of a pass's object.

// reasonBadLedger stops an object whose ledger cannot be read.
const reasonBadLedger = "BadLedger"

// origin says where the ledger of a pass has come from.
type origin int

const (
	// blank is the ledger of an object that has nothing to record yet.
	blank origin = iota
	// stored is what the object has.
	stored
	// erased is this process's last copy of what the object has lost.
	erased
	// begun is made from what is true now, for an object that has our finalizer and no ledger.
	begun
)

// keepsLedgers reports whether every object gets a ledger with its finalizer, even an empty one. That
// tells it from an object which has never had one, and may use, have created or have children of anything.
func (e *engine[T]) keepsLedgers() bool {
	return len(e.cfg.Uses)+len(e.setting.Creates) > 0 || len(e.setting.Sets) > 0 && e.cfg.Finalizer != ""
}

// openLedger finds the ledger of the pass's copy.
func (p *pass[T]) openLedger(ctx context.Context) (l ledger.Ledger, from origin, err error) {
	e := p.engine
	l, found, err := e.book.Read(p.object)
	switch {
	case err != nil:
		return l, blank, reconcile.TerminalError(&Failure{Err: err, Reason: reasonBadLedger})
	case found:
		from = stored
	case p.lastLedger() != nil:
		l, from, p.redidFinalizers = p.lastLedger().Carry(), erased, true
	case e.keepsLedgers() && p.hasBeenOurs():
		for _, step := range e.setting.Creates {
			l.SetCreate(step, ledger.Create{})
		}
		if from = begun; e.keeper != nil {
			l.Uses, err = e.keeper.Carried(ctx, p.object)
		}
	}
	if from != blank && err == nil {
		p.ledger = new(l.Clone())
	}
	return l, from, err
}

func (p *pass[T]) hasBeenOurs() bool {
	finalizers, handled := p.engine.setting.Finalizers, p.record.Handled()
	return object.HasFinalizer(p.object, finalizers...) || handled != nil && object.HasFinalizer(handled, finalizers...)
}

// lastLedger returns the newest ledger that this process knows the object to have had, or nil.
func (p *pass[T]) lastLedger() *ledger.Ledger {
	if p.ledger != nil || p.closedLedger {
		return p.ledger
	}
	if handled := p.record.Handled(); handled != nil {
		if l, found, _ := p.engine.book.Read(handled); found {
			return &l
		}
	}
	return p.history.erased
}

// erasedFrom returns the ledger that last, with which the pass ends, should have and lacks.
func (p *pass[T]) erasedFrom(last client.Object) *ledger.Ledger {
	known := p.lastLedger()
	if known == nil || p.releasedAs != nil {
		return nil
	}
	if _, found, _ := p.engine.book.Read(last); found {
		return nil
	}
	return known
}

// changesFor returns the annotations that make l the ledger of obj.
func (p *pass[T]) changesFor(obj client.Object, l ledger.Ledger) (ledger.Changes, error) {
	keep := &l
	l.Dropped = p.engine.keeper.Dropped(obj, l)
	if l.IsEmpty() && !p.engine.keepsLedgers() {
		keep = nil
	}
	changes, err := p.engine.book.Changes(obj, keep)
	if err != nil {
		return nil, reconcile.TerminalError(err)
	}
	return changes, nil
}

// annotate makes changes at exactly the version of obj, and adds the finalizer in the same write if it is to.
func (p *pass[T]) annotate(ctx context.Context, obj client.Object, changes ledger.Changes, addFinalizer bool) (client.Object, error) {
	reply, err := p.engine.finalizers.Annotate(ctx, p.record, obj, changes, p.engine.setting.Finalizers[0], addFinalizer)
	if err != nil {
		return nil, fmt.Errorf("write the ledger: %w", err)
	}
	l, found, _ := p.engine.book.Read(reply)
	if p.ledger, p.closedLedger = &l, !found; !found {
		p.ledger = nil
	}
	return reply, nil
}

// writeLedger changes the ledger before any function runs, and returns the copy to go on from. If the
// object has changed meanwhile, nothing is written, and that is the object as it is now.
func (p *pass[T]) writeLedger(ctx context.Context, changes ledger.Changes, addFinalizer bool) (client.Object, error) {
	reply, err := p.annotate(ctx, p.object, changes, addFinalizer)
	if apierrors.IsConflict(err) {
		return p.engine.finalizers.Read(ctx, p.record, p.object)
	}
	return reply, err
}

func (p *pass[T]) storeAndDecide(ctx context.Context, changes ledger.Changes) (Action, error) {
	reply, err := p.writeLedger(ctx, changes, false)
	if err != nil {
		return Done(), err
	}
	return p.decide(ctx, reply)
}

// closeLedger takes the ledger off a live object that has ceased to be ours by other hands.
func (p *pass[T]) closeLedger(ctx context.Context) (Action, error) {
	changes, _ := p.engine.book.Changes(p.object, nil) // only a new ledger can be too large
	return p.storeAndDecide(ctx, changes)
}

// Ledger implements link.Pass.
func (p *pass[T]) Ledger() ledger.Ledger {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inCall.Clone()
}

// IsLeaving implements link.Pass.
func (p *pass[T]) IsLeaving() bool { return p.leaving }

// EditLedger implements link.Pass. Like a save in a call it gives up once the lease is lost, also under a context that
// outlasts the pass's, so that the function does not run on beside the next leader's.
func (p *pass[T]) EditLedger(ctx context.Context, obj client.Object, edit func(l *ledger.Ledger, undisturbed bool) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.engine.deposed, cancel)()
	return p.editLedger(ctx, obj, func(l *ledger.Ledger, newest client.Object) error { return edit(l, p.isAsItBegan(newest)) })
}

// isAsItBegan reports whether the pass would take the same step for newest, with the same input.
func (p *pass[T]) isAsItBegan(newest client.Object) bool {
	e := p.engine
	return e.inScope(newest) && object.HasFinalizer(newest, e.setting.Finalizers...) && e.leaving(newest) == p.leaving && !object.SpecChanged(p.object, newest)
}

// editLedger changes the ledger during or after a call. Each try is judged from the newest copy, and guarded by its version.
func (p *pass[T]) editLedger(ctx context.Context, obj client.Object, edit func(l *ledger.Ledger, newest client.Object) error) error {
	return p.writer.Beside(func() (from, reply client.Object, err error) {
		from, _ = p.record.Newest()
		for range object.MaxRaces {
			var changes ledger.Changes
			if changes, err = p.editedLedger(from, edit); err != nil || len(changes) == 0 {
				return nil, nil, err
			}
			if reply, err = p.annotate(ctx, from, changes, false); err == nil {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.inCall, _, _ = p.engine.book.Read(reply)
				if obj.GetResourceVersion() == from.GetResourceVersion() { // so that the author can still update it
					changes.ApplyTo(obj)
					obj.SetResourceVersion(reply.GetResourceVersion())
				}
				return from, reply, nil
			}
			if !apierrors.IsConflict(err) {
				break
			}
			var readErr error
			if from, readErr = p.engine.finalizers.Read(ctx, p.record, p.object); readErr != nil {
				return nil, nil, readErr
			}
		}
		return nil, nil, err
	})
}

func (p *pass[T]) editedLedger(newest client.Object, edit func(*ledger.Ledger, client.Object) error) (ledger.Changes, error) {
	l, found, err := p.engine.book.Read(newest)
	switch {
	case err != nil:
		return nil, err
	case !found && !object.HasFinalizer(newest, p.engine.setting.Finalizers...):
		return nil, errors.New("write the ledger: the object has lost its finalizer")
	case !found:
		l = p.Ledger().Carry()
	}
	before := maps.Clone(l.Sets)
	if err := edit(&l, newest); err != nil {
		return nil, err
	}
	for name := range l.Sets {
		if _, had := before[name]; !had {
			if err := p.engine.book.CheckSetName(newest, name); err != nil {
				return nil, err
			}
		}
	}
	return p.changesFor(newest, l)
}

// ledgerAtRelease names the annotations that go with the finalizer. It refuses if the ledger is not the
// one that Delete has seen, since another process may have begun something meanwhile.
func (p *pass[T]) ledgerAtRelease(newest client.Object) ([]string, error) {
	book := p.engine.book
	if changes, _ := book.Changes(newest, new(p.Ledger())); len(book.KeysOn(newest)) > 0 && len(changes) > 0 && !book.Same(newest, p.object) {
		return nil, errors.New("the ledger has changed during Delete")
	}
	return book.KeysOn(newest), nil
}

// harmsLedger reports whether an update has done something to our ledger that a pass must see to, or has mended it.
func (e *engine[T]) harmsLedger(before, after client.Object) bool {
	if e.book.Same(before, after) {
		return false
	}
	was, had, oldErr := e.book.Read(before)
	is, has, newErr := e.book.Read(after)
	held := func(l ledger.Ledger) (count int) {
		for _, claim := range l.Uses {
			if claim.State == ledger.Held {
				count++
			}
		}
		return count
	}
	return oldErr != nil || newErr != nil || had && !has || held(is) < held(was)
}

// onlyBookkeeping reports whether an update has changed ledgers or the notes of holds, and nothing else.
func onlyBookkeeping(before, after client.Object) bool {
	old, fresh := before.GetAnnotations(), after.GetAnnotations()
	if maps.Equal(old, fresh) || !ledger.SameButForBookkeeping(old, fresh) {
		return false
	}
	return !slices.ContainsFunc(object.ChangedPaths(before, after), func(path object.Path) bool {
		return len(path) < 2 || path[0] != "metadata" || path[1] != "annotations"
	})
}
