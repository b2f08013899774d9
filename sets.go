package ctrlkit

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// This file does for sets of children what no set can do itself: it records them in the write that adds the
// finalizer, and cleans up after those that the code no longer has.

// recordSets adds what is known of the sets at start. A set whose name is taken says so itself.
func (p *pass[T]) recordSets(l *ledger.Ledger) {
	for name, kinds := range p.engine.setting.Sets {
		if set := l.Sets[name].With(kinds...); !slices.Equal(set.Kinds, l.Sets[name].Kinds) && p.engine.book.CheckSetName(p.object, name) == nil {
			l.PutSet(name, set)
		}
	}
}

// noteDeletion remembers how an object is being deleted. Under orphan deletion it shows that for about 20 ms.
func noteDeletion(record *object.Record, obj client.Object) {
	if how := child.DeletionOf(obj); how != "" {
		object.Remember(record, func(known *child.Deletion) { *known = max(*known, child.Deletion(how)) }) // Orphan sorts last, and stays
	}
}

// recordDeletion writes down how the object was deleted, if children depend on that, and reports whether it is news.
func (p *pass[T]) recordDeletion(l *ledger.Ledger) bool {
	noteDeletion(p.record, p.object)
	before := l.Deletion
	l.Deletion = max(before, metav1.DeletionPropagation(object.Recall[child.Deletion](p.record)))
	return l.Deletion != before && len(l.Sets) > 0
}

func (p *pass[T]) asParent(l ledger.Ledger) child.Parent {
	return child.Parent{Kind: p.engine.kind.GVK, Key: client.ObjectKeyFromObject(p.object), UID: p.object.GetUID(), RestoredFrom: l.RestoredFrom}
}

// uncalledSets returns the recorded sets that have not been called in this pass.
func (p *pass[T]) uncalledSets(l ledger.Ledger) map[string]ledger.Set {
	called := object.Recall[child.Called](&p.scratch)
	maps.DeleteFunc(l.Sets, func(name string, _ ledger.Set) bool { return called[name] })
	return l.Sets
}

// forgetEmptySets follows a CreateOrUpdate that is done. It ends the entries of sets that have left the code and have no child.
func (p *pass[T]) forgetEmptySets(ctx context.Context) error {
	l := p.Ledger()
	former := p.uncalledSets(l)
	maps.DeleteFunc(former, func(name string, _ ledger.Set) bool { return p.engine.setting.Sets[name] != nil })
	if len(former) == 0 || object.Recall[object.Arrived](p.record) {
		return nil
	}
	children, forbidden, err := p.asParent(l).Recorded(ctx, &p.others, former)
	for _, c := range children {
		delete(former, c.Set)
	}
	if err != nil || forbidden != nil || len(former) == 0 {
		return nil //nolint:nilerr // The entries can stay, and the parent's deletion reports what is wrong.
	}
	return p.EditLedger(ctx, p.req.Object, func(l *ledger.Ledger, _ bool) error {
		maps.DeleteFunc(l.Sets, func(name string, set ledger.Set) bool { return slices.Equal(set.Kinds, former[name].Kinds) })
		return nil
	})
}

// sweepFormerSets follows a Delete that is done. It removes the recorded children of the sets that have had no Delete.
func (p *pass[T]) sweepFormerSets(ctx context.Context) (Action, error) {
	l := p.Ledger()
	all := maps.Clone(l.Sets)
	former := p.uncalledSets(l)
	maps.DeleteFunc(former, func(name string, _ ledger.Set) bool { return p.engine.book.CheckSetName(p.object, name) != nil })
	if len(former) == 0 {
		return Done(), nil
	}
	parent := p.asParent(l)
	children, forbidden, err := parent.Recorded(ctx, &p.others, all)
	if err != nil {
		return Done(), err
	}
	keep := object.Terminating(p.object) && parent.MayBeOrphaned(l.Deletion, children)
	writer := apply.Writer{Client: &telemetry.Client{Client: p.engine.mgr.GetClient()}, Reader: p.engine.reader, Manager: "ctrlkit.dev/children"}
	var waits, kept []string
	var errs []error
	for _, c := range children {
		if _, isFormer := former[c.Set]; !isFormer {
			continue
		}
		stays, err := parent.Sweep(ctx, writer, c, keep)
		if errs = append(errs, err); !stays {
			waits = append(waits, child.Name(c.Unstructured)+" is being deleted")
		} else if l.Deletion != metav1.DeletePropagationOrphan {
			kept = append(kept, child.Name(c.Unstructured))
		}
	}
	if err := errkit.Join(errs...); err != nil || len(waits) > 0 {
		return Pending(child.Few(waits), sweepAgain), err
	}
	if forbidden != nil {
		p.Warn(ctx, "ChildrenUnknown", "Children of a former set may be left: "+forbidden.Error())
	}
	if len(kept) > 0 {
		p.Warn(ctx, "ChildrenKept", "Kept, as their set has left the code and no Retain says that they may go: "+child.Few(kept))
	}
	return Done(), nil
}

// sweepAgain is for a child that bears the UID from before a restore, and so wakes nobody.
const sweepAgain = 5 * time.Second

// Warn implements link.Pass.
func (p *pass[T]) Warn(ctx context.Context, reason, message string) {
	var news bool
	object.Remember(p.record, func(said *warnings) {
		news, *said = !(*said)[message], object.With(*said, message, true)
	})
	if news {
		logr.FromContextOrDiscard(ctx).Info(message, "reason", reason)
		p.engine.recorder.Eventf(p.object, nil, corev1.EventTypeWarning, reason, p.path(), "%s", message)
	}
}

// warnings holds what Warn has said of an object.
type warnings map[string]bool
