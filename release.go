package ctrlkit

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/finalizer"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/uses"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Release takes a finalizer off the objects of a kind without any cleanup, for uninstalling, and counts
// them. It also takes the holds off what they [Use], unless an object that opts leave out uses that too.
// Stop the controller first, or it adds the finalizer again. To rename a finalizer, use Config.FormerFinalizers
// instead, which keeps the holds. Release reads metadata only, so it also frees objects that do not decode. It
// goes on past an object that fails, and joins the errors.
func Release(ctx context.Context, c client.Client, kind client.Object, finalizer string, opts ...client.ListOption) (released int, err error) {
	editor, err := releaseEditor(c, kind, finalizer)
	if err != nil {
		return 0, err
	}
	groupKind, finalizers := editor.Kind.GVK.GroupKind(), []string{finalizer}
	r := &uninstall{
		editor: editor, finalizer: finalizer, book: ledger.NewBook(groupKind, finalizers), opts: opts,
		lifter: uses.Lifter{Client: c, Reader: c, Holds: uses.HoldNames(groupKind, finalizers)}, lifted: map[ledger.Ref]error{},
	}
	var failures []error
	var releasable []client.Object
	fail := func(obj client.Object, err error) {
		if !errors.Is(err, object.ErrGone) {
			failures = append(failures, fmt.Errorf("release %s: %w", ledger.RefTo(groupKind, obj), err))
		}
	}
	for obj, err := range r.objects(ctx, opts...) {
		if err != nil {
			return 0, err
		}
		if err = r.try(ctx, obj); err != nil {
			fail(obj, err)
		} else {
			releasable = append(releasable, obj)
		}
	}
	for i := 0; i < len(releasable) && ctx.Err() == nil; i++ {
		if err = r.release(ctx, releasable[i]); err != nil {
			fail(releasable[i], err)
		} else {
			released++
		}
	}
	return released, errors.Join(append(failures, ctx.Err())...)
}

// uninstall is one call of Release.
type uninstall struct {
	editor    *finalizer.Editor
	finalizer string
	book      ledger.Book
	opts      []client.ListOption
	lifter    uses.Lifter
	// lifted holds the result for each used object that has been dealt with.
	lifted map[ledger.Ref]error
	// knowsWhatStays is set once lifted has what the objects use that are not released.
	knowsWhatStays bool
}

// objects lists those that have the finalizer.
func (r *uninstall) objects(ctx context.Context, opts ...client.ListOption) iter.Seq2[client.Object, error] {
	return func(yield func(client.Object, error) bool) {
		for page, err := range view.MetadataPages(ctx, r.editor.Reader, r.editor.Kind.GVK, opts...) {
			if err != nil {
				yield(nil, err)
				return
			}
			for i := range page.Items {
				if obj := &page.Items[i]; object.HasFinalizer(obj, r.finalizer) && (ctx.Err() != nil || !yield(obj, nil)) {
					return
				}
			}
		}
	}
}

// try asks the server whether it would let a user go. One that stays, as behind a webhook that is down, keeps all its holds.
func (r *uninstall) try(ctx context.Context, obj client.Object) error {
	l, _, _ := r.book.Read(obj)
	if len(l.Uses) == 0 {
		return nil
	}
	dry := &finalizer.Editor{Kind: r.editor.Kind, Writer: client.NewDryRunClient(r.lifter.Client), Reader: r.editor.Reader}
	_, err := dry.Remove(ctx, object.NewRecord(obj), obj, nil, r.finalizer)
	for _, claim := range l.Uses {
		if object.IgnoreGone(err) != nil {
			r.lifted[claim.Ref] = nil
		}
	}
	return err
}

// release takes the holds off first, so that after a failure the ledger is still there for the next try.
func (r *uninstall) release(ctx context.Context, obj client.Object) error {
	l, _, _ := r.book.Read(obj) // one that cannot be read must not keep its object
	for _, ref := range l.MayHold() {
		if err := r.findWhatStays(ctx); err != nil {
			return err
		}
		if _, done := r.lifted[ref]; !done {
			r.lifted[ref] = r.lifter.Lift(ctx, ref)
		}
		if err := r.lifted[ref]; err != nil {
			return err
		}
	}
	_, err := r.editor.Remove(ctx, object.NewRecord(obj), obj, func(obj client.Object) ([]string, error) { return r.book.KeysOn(obj), nil }, r.finalizer)
	return err
}

// findWhatStays exempts what is used by the objects that the options leave out.
func (r *uninstall) findWhatStays(ctx context.Context) error {
	if r.knowsWhatStays || len(r.opts) == 0 {
		return nil
	}
	selected, namespaces := sets.New[types.UID](), sets.New[string]()
	for obj, err := range r.objects(ctx, r.opts...) {
		if err != nil {
			return err
		}
		selected.Insert(obj.GetUID())
		namespaces.Insert(obj.GetNamespace())
	}
	err := view.Everywhere(namespaces.UnsortedList, func(namespace string) error {
		for obj, err := range r.objects(ctx, client.InNamespace(namespace)) {
			if err != nil {
				return err
			}
			if selected.Has(obj.GetUID()) {
				continue
			}
			l, found, _ := r.book.Read(obj)
			// Another installation, whose objects may have no ledger, must not keep this one from going.
			if !found && namespaces.Has(obj.GetNamespace()) {
				return fmt.Errorf("%s stays, and has no ledger that tells what it uses: release it too, or let its controller give it one", object.Name(client.ObjectKeyFromObject(obj)))
			}
			for _, claim := range l.Uses {
				r.lifted[claim.Ref] = nil
			}
		}
		return ctx.Err()
	})
	r.knowsWhatStays = err == nil
	return err
}

func releaseEditor(c client.Client, example client.Object, name string) (*finalizer.Editor, error) {
	editor := &finalizer.Editor{Writer: c, Reader: c}
	var found problems
	if name == "" {
		found.add("finalizer", "is empty: name the one to remove")
	}
	switch {
	case object.IsNil(c):
		found.add("client", "is nil: make one with client.New")
	case object.IsNil(example):
		found.add("kind", "is nil: pass an empty object of the kind")
	default:
		gvk, err := object.KindOf(example, c.Scheme())
		if err != nil {
			found.add("kind", "%w", err)
		}
		editor.Kind = object.MetadataOf(gvk)
	}
	return editor, found.err()
}
