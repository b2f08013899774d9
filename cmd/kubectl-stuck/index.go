package main

import (
	"context"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

const parallelLists = 8

// index lists metadata when it is first needed, and no object twice. It begins in the home namespace, and lists
// the other namespaces for a kind only if a cause can lie there, as the user of a held object can.
type index struct {
	reader client.Reader
	// home is empty if the question is about all namespaces.
	home string
	// fallback is the namespace that is tried for a kind that may not be listed in all of them.
	fallback string
	byKind   map[*kind]*listing
}

// listing is what is known of one kind.
type listing struct {
	objects     []*object
	byNamespace map[string][]*object
	// blockers has the dependents that block the foreground deletion of each owner.
	blockers map[types.UID][]*object
	// claims has the users of each object.
	claims map[ledger.Ref][]claim
	// unknownUsers has, for each hold, the objects that may be its users but have no ledger to tell.
	unknownUsers map[string][]*object

	// tried and complete are keyed by namespace, with "" for all of them.
	tried, complete map[string]bool
	// err is the first failure.
	err error
}

// claim is an entry in the ledger of a user.
type claim struct {
	user *object
	hold string
}

// covers reports whether every object in a namespace is known, or with "" every object at all.
func (l *listing) covers(namespace string) bool { return l.complete[""] || l.complete[namespace] }

// in returns the objects in a namespace, or with "" all of them.
func (l *listing) in(namespace string) []*object {
	if namespace == "" {
		return l.objects
	}
	return l.byNamespace[namespace]
}

// list returns a listing for each kind, which covers the namespace unless a request has failed.
func (x *index) list(ctx context.Context, namespace string, kinds ...*kind) (listings []*listing) {
	var running sync.WaitGroup
	slots := make(chan struct{}, parallelLists)
	for _, k := range kinds {
		l := x.byKind[k]
		if l == nil {
			l = &listing{
				byNamespace: map[string][]*object{}, blockers: map[types.UID][]*object{}, claims: map[ledger.Ref][]claim{},
				unknownUsers: map[string][]*object{}, tried: map[string]bool{}, complete: map[string]bool{},
			}
			x.byKind[k] = l
		}
		listings = append(listings, l)
		scope := ""
		if k.resource.Namespaced && namespace == x.home {
			scope = x.home
		}
		if l.tried[scope] || l.tried[""] {
			continue
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			err := x.fill(ctx, k, l, scope)
			if apierrors.IsForbidden(err) && k.resource.Namespaced && !l.tried[x.fallback] {
				_ = x.fill(ctx, k, l, x.fallback) // the listing keeps the first failure
			}
		})
	}
	running.Wait()
	return listings
}

func (x *index) fill(ctx context.Context, k *kind, l *listing, namespace string) error {
	opts := &client.ListOptions{Namespace: namespace}
	if namespace == "" && l.complete[x.home] {
		opts.FieldSelector = fields.OneTermNotEqualSelector("metadata.namespace", x.home)
	}
	l.tried[namespace] = true
	var found []*object
	for page, err := range view.MetadataPages(ctx, x.reader, k.gvk, opts) {
		if err != nil {
			if l.err == nil {
				l.err = err
			}
			return err
		}
		for i := range page.Items {
			found = append(found, newObject(k, &page.Items[i]))
		}
	}
	l.complete[namespace] = true
	for _, o := range found {
		l.add(o)
	}
	return nil
}

func (l *listing) add(o *object) {
	l.objects = append(l.objects, o)
	l.byNamespace[o.Namespace] = append(l.byNamespace[o.Namespace], o)
	for _, owner := range o.OwnerReferences {
		if owner.BlockOwnerDeletion != nil && *owner.BlockOwnerDeletion {
			l.blockers[owner.UID] = append(l.blockers[owner.UID], o)
		}
	}
	for _, finalizer := range o.finalizers() {
		entries, found, unreadable := o.ledger(finalizer)
		hold := o.holdOf(finalizer)
		if unreadable != nil { // as that of a later release, whose claims can still be made out
			claimed, _ := ledger.OfAnyController(o)
			for _, used := range claimed {
				entries.Uses = append(entries.Uses, ledger.Claim{Ref: used})
			}
		}
		if !found {
			l.unknownUsers[hold] = append(l.unknownUsers[hold], o)
		}
		for _, used := range entries.Uses {
			l.claims[used.Ref] = append(l.claims[used.Ref], claim{user: o, hold: hold})
		}
	}
}
