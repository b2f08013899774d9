package uses

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Resolve finds the used kinds on the server. It comes before any other call.
func (k *Keeper) Resolve(ctx context.Context) error {
	for i, use := range k.opts.Uses {
		mapping, err := k.opts.View.Kinds.Mapping(ctx, use.Kind)
		if err != nil {
			return fmt.Errorf("resolve Uses[%d]: %w", i, err)
		}
		k.kinds[use.Kind.GroupKind().String()].namespaced = discovery.IsNamespaced(mapping)
	}
	k.opts.Log.Info("What this controller's objects use is held by a finalizer", "finalizer", k.holds[0])
	return nil
}

// Watch starts the watches that find the holds which are already there. namespaces are
// those of the controller's cache: none for all, and nil if that is unknown.
func (k *Keeper) Watch(ctx context.Context, namespaces []string) error {
	k.namespaces = namespaces
	for i, use := range k.opts.Uses {
		kind, places := k.kinds[use.Kind.GroupKind().String()], namespaces
		if len(places) == 0 || !kind.namespaced {
			places = []string{metav1.NamespaceAll}
		}
		for _, namespace := range places {
			_, err := k.selection(kind).Open(ctx, keeperItself, namespace)
			if err != nil && (namespaces != nil || !kind.namespaced || !apierrors.IsForbidden(err)) {
				return fmt.Errorf("start Uses[%d]: %w", i, err)
			}
			kind.seenEverywhere = err == nil && namespace == metav1.NamespaceAll
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.seesEveryUser() // which notes an object that has been undecodable from the start
	return nil
}

func (k *Keeper) cachesAll() bool {
	return slices.Equal(k.opts.Informers.Scopes(k.opts.Kind), []view.Scope{{}})
}

// keeperItself is the reader of the watches that last as long as the controller.
const keeperItself types.UID = "uses"

// readerFor is the reader of a watch that ends with the last interest in ref.
func readerFor(ref ledger.Ref) types.UID { return types.UID(fmt.Sprint("uses ", ref.Kind, ref.Key())) }

func (k *Keeper) watchesEverything() bool {
	for _, kind := range k.kinds {
		if !kind.seenEverywhere {
			return false
		}
	}
	return true
}

func (k *Keeper) isAlwaysWatched(ref ledger.Ref) bool {
	return k.kinds[ref.Kind].seenEverywhere || slices.Contains(k.namespaces, ref.Namespace)
}

func (k *Keeper) selection(kind *usedKind) *view.Selection {
	return k.opts.View.Select("uses", kind.gvk, func() view.Query {
		return view.Query{
			MetadataOnly: !kind.hasConditions, Namespaces: k.namespaces,
			Summarize: func(obj client.Object) client.Object { return k.summarize(kind, obj) },
			OnEvent:   func(event view.Event) { k.onEvent(kind, event) },
		}
	})
}

// window shows ref. The caller keeps its target in the index meanwhile.
func (k *Keeper) window(ctx context.Context, ref ledger.Ref) (view.Window, error) {
	reader := keeperItself
	if !k.isAlwaysWatched(ref) {
		reader = readerFor(ref)
	}
	return k.selection(k.kinds[ref.Kind]).Open(ctx, reader, ref.Namespace)
}

// current returns the newest summary of ref, or nil if there is no such object.
func (k *Keeper) current(ctx context.Context, ref ledger.Ref) (*summary, error) {
	window, err := k.window(ctx, ref)
	if err != nil {
		return nil, err
	}
	if newest, exists := window.Summary(ref.Key()).(*summary); exists && !newest.isGone() {
		return newest, nil
	}
	return nil, nil
}

// learn takes what the server has just said of ref, and returns that or something newer.
func (k *Keeper) learn(ctx context.Context, ref ledger.Ref, reply client.Object) *summary {
	said := k.summarize(k.kinds[ref.Kind], reply)
	window, err := k.window(ctx, ref)
	if err != nil {
		return said
	}
	if said.isGone() {
		window.Learn(ref.Key(), nil)
		return said
	}
	window.Learn(ref.Key(), said)
	if newest, exists := window.Summary(ref.Key()).(*summary); exists && object.Covers(newest.ResourceVersion, said.ResourceVersion) {
		return newest
	}
	return said
}

func (k *Keeper) onEvent(kind *usedKind, event view.Event) {
	ref := ledger.RefTo(kind.gvk.GroupKind(), event.Object())
	before, _ := event.Old.(*summary)
	after, _ := event.New.(*summary)
	changed := before == nil || after == nil || !after.meansTheSame(before)

	var wake []types.UID
	k.mu.Lock()
	t := k.targets[ref]
	if t != nil && changed && !event.Initial {
		wake = t.namers.UnsortedList()
	}
	if t != nil && event.Rewound {
		t.sure = false
	}
	switch claimed := t != nil && len(t.claimers) > 0; {
	case !k.isLeading():
		if delete(k.backlog, ref); after != nil && (after.held || after.note != "") {
			k.backlog[ref] = after
		}
	case after == nil:
	case claimed && !after.held, after.held && after.leaving && changed:
		k.judgeAfter(ref, 0)
	case after.held && (changed || !before.held), after.isMarked(), !after.held && after.note != "":
		// Step 8. Most likely another shard is at work, and a wait lets many such share one list.
		k.judgeAfter(ref, othersGrace)
	}
	k.mu.Unlock()
	for _, uid := range wake {
		k.opts.Wake(uid, k.viewRef(ref), event)
	}
}
