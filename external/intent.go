package external

// The numbered steps in this package are those of "Intents" in hack/models/README.md.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// entry is what the ledger says of one resource, as one call has found it.
type entry struct {
	pass   link.Pass
	record *object.Record
	object client.Object
	step   string

	// stored means nothing unless isStored is set.
	stored    ledger.Create
	isStored  bool
	formerUID types.UID
	// restored is set if the resource may be one from before a restore that has not been found since.
	restored bool
	// wait is how long a miss still means "not yet", and formerWait what a condition of format 1 adds to that.
	wait, formerWait time.Duration
	// mine is the create that this call has begun.
	mine ledger.Create
}

// memory is what the resources of one object remember, by their steps.
type memory struct{ steps map[string]stepMemory }

type stepMemory struct {
	// looks counts those for a resource that has yet to show.
	looks int
	// mine is this process's last create. It outranks the stored one of the same pass, whose last write may have failed.
	mine ledger.Create
	// seenIn is the last pass that has run a resource here.
	seenIn types.UID
}

// openEntry is step 1. It comes before Find, which says nothing of the time after it began.
func openEntry[T client.Object](ctx context.Context, req *ctrlkit.Request[T], lag time.Duration) *entry {
	e := &entry{pass: link.PassOf(req), record: link.RecordOf(req), object: req.Object, step: link.StepOf(ctx).Path}
	l := ledgerOf(e.pass, req.Object)
	e.stored, e.isStored = l.Creates[e.step]
	e.formerUID, e.formerWait = l.FormerUID, e.honourConditions(lag)
	// An older ledger may have been applied over our intent, as with an exported manifest.
	e.wait = max(time.Until(e.known().Until), time.Until(object.Recall[memory](e.record).steps[e.step].mine.Until), e.formerWait)
	e.restored = e.stored.Restored
	for step, create := range l.Creates {
		// A step that the code no longer has may be this one, under its name at the time of the backup.
		e.restored = e.restored || !e.isStored && create.Restored && e.pass != nil && !slices.Contains(e.pass.Setting().Creates, step)
	}
	return e
}

// known returns the last create, as well as this process knows it.
func (e *entry) known() ledger.Create {
	if mine := object.Recall[memory](e.record).steps[e.step].mine; mine.Pass != "" && mine.Pass == e.stored.Pass {
		return mine
	}
	return e.stored
}

func (e *entry) remember(edit func(*stepMemory)) {
	object.Remember(e.record, func(m *memory) {
		step := m.steps[e.step]
		edit(&step)
		m.steps = object.With(m.steps, e.step, step)
	})
}

// checkIsOnly refuses a second resource in one function, which would share the first one's entry.
func (e *entry) checkIsOnly(ctx context.Context) (err error) {
	pass := controller.ReconcileIDFromContext(ctx)
	e.remember(func(m *stepMemory) {
		if pass != "" && m.seenIn == pass {
			err = reconcile.TerminalError(errors.New("external.Resource: one function runs two of them, or one twice, and the ledger could not tell them apart: make each a step of a dag"))
		}
		m.seenIn = pass
	})
	return err
}

// looks spaces the looks for a new resource.
var looks = backoff.Range{Min: time.Second, Max: 30 * time.Second}

func (e *entry) lookAgain(atMost time.Duration) (action ctrlkit.Action) {
	e.remember(func(m *stepMemory) {
		action = ctrlkit.Pending("waiting for the resource to show after a create", min(looks.After(m.looks), atMost))
		m.looks++
	})
	return action
}

// errOvertaken says that the miss which a create rests on is out of date.
var errOvertaken = errors.New("the object or its ledger has changed during Find")

// begin is step 2. It returns nil only once the server has shown that it has the intent.
func (e *entry) begin(ctx context.Context, until time.Time) error {
	e.mine = ledger.Create{Pass: rand.Text()[:12], Until: roundUp(until)}
	err := e.edit(ctx, func(l *ledger.Ledger, undisturbed bool) error {
		if !undisturbed || !e.isUnchanged(l) {
			return errOvertaken
		}
		l.SetCreate(e.step, e.mine)
		return nil
	})
	if err != nil {
		// The write may have landed, but no create follows it.
		e.remember(func(m *stepMemory) { m.mine = ledger.Create{Pass: e.mine.Pass} })
		return fmt.Errorf("record that a create begins: %w", err)
	}
	return nil
}

func (e *entry) isUnchanged(l *ledger.Ledger) bool {
	now, isStored := l.Creates[e.step]
	return isStored == e.isStored && now.Pass == e.stored.Pass && now.Until.Equal(e.stored.Until)
}

func roundUp(t time.Time) time.Time { return t.Add(time.Second - 1).Truncate(time.Second).UTC() }

// replace is step 4: it changes the intent only if that is still the one of that pass. A nil next removes the entry.
func (e *entry) replace(ctx context.Context, pass string, next *ledger.Create) error {
	e.remember(func(m *stepMemory) {
		if m.mine = (ledger.Create{Pass: pass}); next != nil && next.Pass == pass {
			m.mine = *next
		}
	})
	ctx, cancel := object.ClosingContext(ctx)
	defer cancel()
	return e.edit(ctx, func(l *ledger.Ledger, _ bool) error {
		if l.Creates[e.step].Pass == pass {
			if delete(l.Creates, e.step); next != nil {
				l.SetCreate(e.step, *next)
			}
		}
		return nil
	})
}

func (e *entry) shorten(ctx context.Context, until time.Time, returned bool) error {
	return e.replace(ctx, e.mine.Pass, &ledger.Create{Pass: e.mine.Pass, Until: roundUp(until), Returned: returned})
}

// undo follows a create that has made nothing.
func (e *entry) undo(ctx context.Context) error {
	if !e.isStored {
		return e.replace(ctx, e.mine.Pass, nil)
	}
	return e.replace(ctx, e.mine.Pass, &ledger.Create{Pass: e.mine.Pass, Failed: e.stored.Failed})
}

// failSearch returns the error of Find, and ends the wait if that says that the last create has failed.
// Until Create has returned and its status is saved, Find can only be speaking of an earlier one.
func (e *entry) failSearch(ctx context.Context, err error) error {
	if !endsCreate(err) || e.wait == 0 || !e.known().Returned {
		return err
	}
	return errors.Join(err, e.replace(ctx, e.stored.Pass, &ledger.Create{Pass: e.stored.Pass, Failed: true, Restored: e.stored.Restored}))
}

// noteSighting records that the resource exists. The intent stays: the next search may ask a replica that is behind.
func (e *entry) noteSighting(ctx context.Context) error {
	e.remember(func(m *stepMemory) { m.looks, m.mine.Failed = 0, false })
	if e.isStored && !e.stored.Restored && !e.stored.Failed || e.pass != nil && !e.pass.Setting().Holds(e.object) {
		return nil
	}
	return e.edit(ctx, func(l *ledger.Ledger, _ bool) error {
		create := l.Creates[e.step]
		create.Restored, create.Failed = false, false
		l.SetCreate(e.step, create)
		return nil
	})
}

// close ends the entry of a resource that is no more. For a leaving object, the write that releases it does that.
func (e *entry) close(ctx context.Context) error {
	e.remember(func(m *stepMemory) { *m = stepMemory{} })
	if !e.isStored || e.pass != nil && e.pass.IsLeaving() {
		return nil
	}
	return e.edit(ctx, func(l *ledger.Ledger, _ bool) error {
		if !e.isUnchanged(l) {
			return errOvertaken
		}
		delete(l.Creates, e.step)
		return nil
	})
}

// literalBook keeps the ledger of a Request that no controller has made, on its object and nowhere else.
var literalBook = ledger.NewBook(schema.GroupKind{Kind: "Literal"}, []string{""})

func ledgerOf(pass link.Pass, obj client.Object) ledger.Ledger {
	if pass != nil {
		return pass.Ledger()
	}
	l, _, _ := literalBook.Read(obj) // only edit has written it
	return l
}

func (e *entry) edit(ctx context.Context, edit func(l *ledger.Ledger, undisturbed bool) error) error {
	if e.pass != nil {
		return e.pass.EditLedger(ctx, e.object, edit)
	}
	l := ledgerOf(nil, e.object)
	if err := edit(&l, true); err != nil {
		return err
	}
	changes, err := literalBook.Changes(e.object, &l)
	changes.ApplyTo(e.object)
	return err
}
