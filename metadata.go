package ctrlkit

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// checkMetadataSaved fails if a function has changed the metadata of obj, which was before's, and
// has not written it. The error is terminal: a retry would repeat whatever the function did and meant to note there.
func (p *pass[T]) checkMetadataSaved(ctx context.Context, before, obj client.Object, done bool) error {
	if object.IsNil(obj) {
		return nil
	}
	// Of an object that is let go for good, only a finalizer that was meant to go still matters.
	if done && object.Terminating(p.object) && !slices.ContainsFunc(before.GetFinalizers(), func(name string) bool {
		return !object.HasFinalizer(obj, name) && !slices.Contains(p.engine.setting.Finalizers, name)
	}) {
		return nil
	}
	if earlier, was := p.overwritten.Load(obj); was {
		if err := p.checkWritten(ctx, before, earlier.(client.Object)); err != nil {
			return err
		}
	}
	return p.checkWritten(ctx, before, obj)
}

// noteMetadataBeforeReply precedes a write of obj's status, which stores no metadata and whose reply replaces it.
func (p *pass[T]) noteMetadataBeforeReply(obj client.Object) {
	if newest, _ := p.record.Newest(); len(unsavedMetadata(p.object, obj, newest)) > 0 {
		p.overwritten.Store(obj, obj.DeepCopyObject())
	}
}

func (p *pass[T]) checkWritten(ctx context.Context, before, obj client.Object) error {
	if sameMetadata(before, obj) || p.ownWriteFailed.Load() {
		return nil
	}
	newest, _ := p.record.Newest()
	if len(unsavedMetadata(before, obj, newest)) == 0 {
		return nil
	}
	// The function may have read or written the object with a client of its own.
	live := object.MetadataOf(p.engine.kind.GVK).New()
	if err := object.Get(ctx, p.engine.reader, p.object, live); err != nil {
		return err
	}
	unsaved := unsavedMetadata(before, obj, live)
	if len(unsaved) == 0 {
		return nil
	}
	return reconcile.TerminalError(fmt.Errorf(
		"the function changed %s of req.Object, of which only the status is saved: write the change with req.Client.Patch(ctx, req.Object, client.MergeFrom(before)), "+
			"where before is a copy from before the change; or, if it is not meant to be saved, make it on a copy",
		strings.Join(unsaved, ", ")))
}

func sameMetadata(a, b client.Object) bool {
	return maps.Equal(a.GetLabels(), b.GetLabels()) && ledger.SameButForBookkeeping(a.GetAnnotations(), b.GetAnnotations()) &&
		slices.Equal(a.GetFinalizers(), b.GetFinalizers()) && reflect.DeepEqual(a.GetOwnerReferences(), b.GetOwnerReferences())
}

// unsavedMetadata names what was changed between before and after, and is otherwise in stored.
func unsavedMetadata(before, after, stored client.Object) (unsaved []string) {
	was, is, has := metadataEntries(before), metadataEntries(after), metadataEntries(stored)
	for _, name := range object.Keys(was, is) {
		if is[name] != was[name] && is[name] != has[name] {
			unsaved = append(unsaved, name)
		}
	}
	return unsaved
}

// metadataEntries returns each label, annotation, finalizer and owner of obj, under its name in a message.
func metadataEntries(obj client.Object) map[string]any {
	entries := map[string]any{}
	for key, value := range obj.GetLabels() {
		entries[fmt.Sprintf("the label %q", key)] = value
	}
	for key, value := range obj.GetAnnotations() {
		if !ledger.IsBookkeeping(key) {
			entries[fmt.Sprintf("the annotation %q", key)] = value
		}
	}
	for _, name := range obj.GetFinalizers() {
		entries[fmt.Sprintf("the finalizer %q", name)] = true
	}
	for _, owner := range obj.GetOwnerReferences() {
		entries[fmt.Sprintf("the owner reference to %s %q", owner.Kind, owner.Name)] = owner.UID
	}
	return entries
}
