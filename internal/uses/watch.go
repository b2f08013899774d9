package uses

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// summary is all that is kept of a used object: its name, version, finalizers and owners,
// and in place of its annotations the verdict on each condition that is asked for.
type summary = metav1.PartialObjectMetadata

const (
	conditionMet   = "True"
	conditionInUse = status.ReasonInUse

	// newHoldGrace is how long a hold that another shard has added is left alone. That
	// shard adds its user's finalizer only afterwards.
	newHoldGrace = 30 * time.Second
)

func (k *Keeper) conditionsOf(kind schema.GroupVersionKind) (conditions []string) {
	for _, use := range k.opts.Uses {
		if use.Kind == kind && use.Condition != "" {
			conditions = append(conditions, use.Condition)
		}
	}
	return conditions
}

// blank returns an object for a request to fill, with a status only if that is needed.
func (k *Keeper) blank(ref view.Ref) client.Object {
	var obj client.Object = &summary{}
	if len(k.conditionsOf(ref.Kind)) > 0 {
		obj = &unstructured.Unstructured{}
	}
	obj.GetObjectKind().SetGroupVersionKind(ref.Kind)
	obj.SetNamespace(ref.Key.Namespace)
	obj.SetName(ref.Key.Name)
	return obj
}

func (k *Keeper) summarize(kind schema.GroupVersionKind, obj client.Object) *summary {
	conditions := k.conditionsOf(kind)
	if already, ok := obj.(*summary); ok && len(conditions) > 0 {
		return already // an informer may transform an object twice
	}
	s := &summary{ObjectMeta: metav1.ObjectMeta{
		Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(), ResourceVersion: obj.GetResourceVersion(),
		Finalizers: obj.GetFinalizers(), OwnerReferences: object.Owners(obj),
		ManagedFields:     object.BareManagedFields(obj),
		DeletionTimestamp: obj.GetDeletionTimestamp(), DeletionGracePeriodSeconds: obj.GetDeletionGracePeriodSeconds(),
	}}
	s.SetGroupVersionKind(kind)
	for _, name := range conditions {
		tree, _ := status.Of(obj) // it came from JSON
		switch {
		case tree.IsTrueOn(name, obj.GetGeneration()):
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, name, conditionMet)
		case tree.Condition(name)["reason"] == status.ReasonInUse:
			metav1.SetMetaDataAnnotation(&s.ObjectMeta, name, conditionInUse)
		}
	}
	return s
}

// isGone reports whether a reply shows an object that the write has let go.
func isGone(s *summary) bool {
	return s.UID == "" || object.Terminating(s) && len(s.Finalizers) == 0 && !object.InGracePeriod(s)
}

// Resolve finds the used kinds on the server. It comes before any other call.
func (k *Keeper) Resolve(ctx context.Context) error {
	for i, use := range k.opts.Uses {
		mapping, err := k.opts.View.Kinds.Mapping(ctx, use.Kind)
		if err != nil {
			return fmt.Errorf("resolve Uses[%d]: %w", i, err)
		}
		k.mu.Lock()
		k.namespaced[use.Kind] = discovery.IsNamespaced(mapping)
		k.mu.Unlock()
	}
	k.opts.Log.Info("What this controller's objects use is held by a finalizer", "finalizer", k.holds[0])
	return nil
}

// Watch starts the watches that find the holds which are already there. namespaces are
// those of the controller's cache: none for all, and nil if that is unknown.
func (k *Keeper) Watch(ctx context.Context, namespaces []string) error {
	k.namespaces = namespaces
	for i, use := range k.opts.Uses {
		places := namespaces
		if len(places) == 0 || !k.namespaced[use.Kind] {
			places = []string{metav1.NamespaceAll}
		}
		for _, namespace := range places {
			_, err := k.window(ctx, use.Kind, namespace)
			if err != nil && (namespaces != nil || !k.namespaced[use.Kind] || !apierrors.IsForbidden(err)) {
				return fmt.Errorf("start Uses[%d]: %w", i, err)
			}
		}
	}
	return nil
}

// window shows the summaries of a kind in a namespace.
func (k *Keeper) window(ctx context.Context, kind schema.GroupVersionKind, namespace string) (view.Window, error) {
	return k.opts.View.Select("uses", kind, func() view.Query {
		return view.Query{
			MetadataOnly: len(k.conditionsOf(kind)) == 0, Namespaces: k.namespaces,
			Summarize: func(obj client.Object) client.Object { return k.summarize(kind, obj) },
			OnEvent:   func(event view.Event) { k.onEvent(kind, event) },
		}
	}).Open(ctx, "uses", namespace)
}

// current returns the newest summary of ref, or nil if there is no such object.
func (k *Keeper) current(ctx context.Context, ref view.Ref) (*summary, error) {
	window, err := k.window(ctx, ref.Kind, ref.Key.Namespace)
	if err != nil {
		return nil, err
	}
	if newest, exists := window.Summary(ref.Key).(*summary); exists && !isGone(newest) {
		return newest, nil
	}
	return nil, nil
}

func (k *Keeper) isHeld(s *summary) bool { return s != nil && object.HasFinalizer(s, k.holds...) }

func (k *Keeper) onEvent(kind schema.GroupVersionKind, event view.Event) {
	ref := view.Ref{Kind: kind, Key: client.ObjectKeyFromObject(event.Object())}
	before, _ := event.Old.(*summary)
	after, _ := event.New.(*summary)
	changed := before == nil || after == nil || object.Terminating(before) != object.Terminating(after) ||
		!maps.Equal(before.Annotations, after.Annotations) || !slices.EqualFunc(before.OwnerReferences, after.OwnerReferences, sameOwner)
	lostHold := k.isHeld(before) && !k.isHeld(after)

	var wake []types.UID
	k.mu.Lock()
	t := k.targets[ref]
	if t != nil && (after == nil || event.Rewound || !object.Covers(t.doubted, after.ResourceVersion)) {
		t.doubted = ""
	}
	if t != nil && !event.Initial && (changed || lostHold) {
		wake = t.namers.UnsortedList()
	}
	switch {
	case after == nil:
	case changed && k.isHeld(after), (changed || lostHold) && t != nil && len(t.users) > 0:
		k.schedule(ref, 0)
	case k.isHeld(after) && !k.isHeld(before):
		k.schedule(ref, newHoldGrace)
	}
	k.dropIfUnused(ref)
	k.mu.Unlock()
	for _, uid := range wake {
		k.opts.Wake(uid, ref, event)
	}
}

func sameOwner(a, b metav1.OwnerReference) bool { return a.UID == b.UID }
