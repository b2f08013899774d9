package child

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Sight is what one look at a kind has shown of a parent's children.
type Sight struct {
	Objects []*unstructured.Unstructured
	// Unread names those of which the view has no copy, as the parent was another shard's or had another UID.
	Unread []client.ObjectKey
	// Window is to be told what the server says.
	Window view.Window
}

// Look returns the objects of a kind that are filed under the parent. Where all namespaces
// are forbidden it looks in fallback alone, unless that is empty.
func (p Parent) Look(ctx context.Context, visit *view.Visit, kind schema.GroupVersionKind, fallback string) (s Sight, err error) {
	s.Window, err = visit.Select("children", kind, func() view.Query {
		return view.Query{Labels: KindLabel + "=" + p.Label(), Namespaces: visit.Namespaces, ParentOf: filedUnder}
	}).Open(ctx, visit.Reader, fallback)
	if err != nil {
		return s, err
	}
	if s.Objects, s.Unread = s.Window.Children(p.UID); p.RestoredFrom != "" {
		objects, unread := s.Window.Children(p.RestoredFrom)
		s.Objects, s.Unread = append(s.Objects, objects...), append(s.Unread, unread...)
	}
	return s, nil
}

// filedUnder names the parent that a child is filed under, and that it wakes.
func filedUnder(child client.Object) types.UID {
	uid := child.GetLabels()[UIDLabel]
	if uid == "" {
		uid, _, _ = strings.Cut(child.GetAnnotations()[ProofAnnotation], "/")
	}
	return types.UID(uid)
}

// Found is a child of one of a parent's sets.
type Found struct {
	*unstructured.Unstructured
	Set string
}

// Recorded returns the children of some of the sets in a ledger, and the refusals of the kinds that may not be listed.
func (p Parent) Recorded(ctx context.Context, visit *view.Visit, sets map[string]ledger.Set) (children []Found, forbidden, err error) {
	var all ledger.Set
	for _, name := range slices.Sorted(maps.Keys(sets)) {
		all = all.With(sets[name].GVKs()...)
	}
	for _, kind := range all.GVKs() {
		kind, s, err := p.lookAtAnyVersion(ctx, visit, kind)
		if apierrors.IsForbidden(err) {
			forbidden = errors.Join(forbidden, err)
		} else if err != nil {
			return nil, nil, err
		}
		for _, key := range s.Unread {
			live, err := apply.Writer{Reader: visit.Server}.Get(ctx, apply.Named(kind, key))
			if err != nil {
				return nil, nil, err
			} else if live != nil {
				s.Window.Learn(key, live)
				s.Objects = append(s.Objects, live)
			}
		}
		for _, live := range s.Objects {
			if set, ours := p.SetOf(live); ours && len(sets[set].Kinds) > 0 {
				children = append(children, Found{live, set})
			}
		}
	}
	slices.SortFunc(children, func(a, b Found) int { return strings.Compare(Name(a.Unstructured), Name(b.Unstructured)) })
	return children, forbidden, nil
}

// lookAtAnyVersion sees nothing of a kind that is served at none.
func (p Parent) lookAtAnyVersion(ctx context.Context, visit *view.Visit, kind schema.GroupVersionKind) (schema.GroupVersionKind, Sight, error) {
	s, err := p.Look(ctx, visit, kind, p.Key.Namespace)
	if !discovery.IsMissing(err) {
		return kind, s, err
	}
	versions, err := visit.Kinds.ServedAt(ctx, kind.GroupKind())
	if len(versions) > 0 {
		kind.Version = versions[0]
		s, err = p.Look(ctx, visit, kind, p.Key.Namespace)
	}
	return kind, s, err
}

// Search asks the server for the parent's children of every kind, and returns their kinds by set, also beside an error.
// What may not be listed, the controller has not made.
func (p Parent) Search(ctx context.Context, visit *view.Visit) (sets map[string]ledger.Set, err error) {
	kinds, err := visit.Kinds.Listable(ctx)
	sets = map[string]ledger.Set{}
	for _, kind := range kinds {
		listErr := view.Everywhere(func() []string { return append([]string{p.Key.Namespace}, visit.Namespaces...) }, func(namespace string) error {
			for page, err := range view.MetadataPages(ctx, visit.Server, kind, client.InNamespace(namespace), client.MatchingLabels{UIDLabel: string(p.UID)}) {
				if err != nil {
					return err
				}
				for _, item := range page.Items {
					live := apply.Named(kind, client.ObjectKeyFromObject(&item))
					live.SetAnnotations(item.Annotations)
					if set, ours := p.SetOf(live); ours {
						sets[set] = sets[set].With(kind)
					}
				}
			}
			return nil
		})
		if !apierrors.IsForbidden(listErr) && !discovery.IsMissing(listErr) {
			err = errors.Join(err, listErr)
		}
	}
	return sets, err
}
