// Package children keeps the objects that a parent should have: it applies them,
// repairs drift, waits until they are ready, and removes what is no longer wanted.
//
// A [Set] promises that a child which is as desired costs no request, that
// Desired always sees the set's own writes, and that nothing is changed or
// deleted unless it provably belongs to this parent and this set.
//
// The author owes it a Desired that has no side effects and returns the same children for the
// same input, apart from a value that it generates once and then reads from have.
//
// A set stays pending while a child is not ready or, in Delete, not yet gone. It
// fails when the server refuses a child, when a child has failed, and when a
// name is taken by an object that is not its own.
package children

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Set is a [ctrlkit.Reconciler] for a group of children. It holds no state, and
// starts its watches on first use. On a Request literal it reads from the server.
type Set[T client.Object] struct {
	// Name tells this set's children from those of the parent's other sets, in any controller.
	// If the controller has a finalizer, a set of a new name takes over the children that it desires.
	Name string
	// Kinds gives kinds their options and their Go types. If the controller has a finalizer, any
	// other kind is handled unstructured, with the defaults. Without one it must list every kind
	// that Desired returns, until its last child is pruned.
	Kinds []Kind
	// Desired returns the children that should exist: typed, unstructured or from
	// [FromApply]. An empty namespace means the parent's. While its action is
	// pending, what it returns is applied and nothing is pruned. It is called again
	// within a pass after each stage that wrote, and if have turns out to be out of date.
	// Delete calls it only to learn whether it still has a kind that the role may not list.
	Desired func(ctx context.Context, req *ctrlkit.Request[T], have Observed) ([]client.Object, ctrlkit.Action, error)
	// Status, if set, is called after applying, also when some child was refused.
	Status func(req *ctrlkit.Request[T], have Observed)
	// Retain, if set, picks children that are never deleted and get no owner
	// reference. It is asked about the desired child and about the live one, and
	// true for either counts. A set needs one for kinds that hold data: claims,
	// volumes, Namespaces and CustomResourceDefinitions.
	Retain func(parent T, child client.Object) bool
	// Cluster, if set, says where the children live; a nil result means the parent's own cluster. It is asked
	// in every call, so new credentials take effect at once. Children elsewhere have no owner reference, and
	// the controller needs a finalizer. [Kubeconfig] makes such a config from a tenant's input.
	Cluster func(context.Context, *ctrlkit.Request[T]) (*rest.Config, error)
}

// Kind says how a [Set] treats the children of one kind.
type Kind struct {
	// Object is an empty object of the kind, typed or unstructured. Observed, Ready
	// and Retain get children of this type. Desired may use any served version; if
	// a kind is listed at several, the first entry counts.
	Object client.Object
	// Update says what happens to a child that differs from the desired one.
	Update Strategy
	// Adopt takes over an ownerless object that has a desired child's name.
	// Without it such an object is an error.
	Adopt bool
	// Ready reports whether a child is ready, or with an error that it has failed.
	// It is not asked while status.observedGeneration is behind. The default is
	// kstatus, but waits for a Job to complete, a LoadBalancer's address and a custom
	// resource's first status, and a Job or a Pod that has failed is an error.
	Ready func(client.Object) (bool, error)
	// Propagation is for the delete of a child that is being replaced. The default is
	// Background; Orphan keeps the Pods of a StatefulSet.
	Propagation metav1.DeletionPropagation
	// MaxUnavailable, unless it is 0, rolls changes out. Existing children are changed
	// in the order in which Desired lists them, and a ready one only while fewer than
	// so many of this kind are missing or not ready. One that is not ready anyway may
	// always be changed, so that a bad rollout can be undone.
	MaxUnavailable int
}

// Strategy is a way to bring a child up to date.
type Strategy int

const (
	// InPlace applies the desired child to the live one. It is the default.
	InPlace Strategy = iota
	// Recreate deletes the child and creates it again, once a dry run has shown
	// that the server accepts the new one. A retained child is updated in place.
	Recreate
	// OnDelete creates the child when it is missing and never changes it.
	OnDelete
	// RecreateIfImmutable is InPlace where the server allows that, and else Recreate.
	RecreateIfImmutable
)

// CreateOrUpdate applies the desired children and prunes the rest. It is pending
// until every desired child is ready on its current generation.
func (s Set[T]) CreateOrUpdate(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	return s.call(ctx, req, false, func(ctx context.Context, r *run) (ctrlkit.Action, error) {
		action, err := r.converge(ctx, func(have Observed) ([]client.Object, ctrlkit.Action, error) {
			return s.Desired(ctx, req, have)
		})
		r.inventory.announceData()
		if _, pending := action.Pending(); err == nil && !pending && len(r.kept) > 0 {
			err = s.pruneLast(ctx, req, r, false)
		}
		if s.Status != nil && r.applied {
			have, decodeErr := r.observed()
			if decodeErr == nil {
				s.Status(req, have)
			}
			err = errors.Join(err, decodeErr)
		}
		if timers := ctrlkit.Merge(r.asked, r.retry); err != nil && timers != ctrlkit.Done() {
			return timers, errkit.Partial{Err: err} // a child that fails must not cost Desired its timer
		}
		return action, err
	})
}

// Delete removes the children that are not retained, and is done when they are gone.
func (s Set[T]) Delete(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	return s.call(ctx, req, true, func(ctx context.Context, r *run) (ctrlkit.Action, error) {
		action, err := r.removeAll(ctx)
		switch _, pending := action.Pending(); {
		case err != nil || pending:
		case len(r.kept) > 0:
			err = s.pruneLast(ctx, req, r, true)
		case r.inventory.pass != nil && s.Cluster != nil:
			link.NoteTornDown(r.inventory.pass, s.Name)
		}
		return action, err
	})
}

// work is what a call does once it knows what exists.
type work func(context.Context, *run) (ctrlkit.Action, error)

// call checks the set, and does the work in the cluster of its children.
func (s Set[T]) call(ctx context.Context, req *ctrlkit.Request[T], deleting bool, do work) (ctrlkit.Action, error) {
	f, err := s.check(ctx, req, deleting)
	if err != nil {
		return ctrlkit.Done(), err
	}
	if pass := link.PassOf(req); pass != nil {
		object.Remember(pass.Scratch(), func(called *child.Called) { *called = object.With(*called, s.Name, true) })
		if err := pass.Book().CheckSetName(req.Object, s.Name); err != nil && deleting {
			return ctrlkit.Done(), nil // the children are that controller's
		} else if err != nil {
			return ctrlkit.Done(), err
		}
	}
	return s.locate(ctx, req, f, deleting, do)
}

// callAt finds out what exists in one cluster, and then does the work.
func (s Set[T]) callAt(ctx context.Context, req *ctrlkit.Request[T], f family, at site, deleting bool, do work) (ctrlkit.Action, error) {
	in := openInventory(f, req, at)
	defer in.close()
	in.mayMove = s.Cluster != nil
	// When the parent goes, all children do, so a name that two sets share is no reason to keep it.
	if err := in.checkSoleStep(ctx); err != nil && !object.Terminating(req.Object) {
		return ctrlkit.Done(), err
	}
	if err := in.observe(ctx, s.Kinds, deleting); err != nil {
		return ctrlkit.Done(), err
	}
	r := newRun(in)
	if in.postponed > 0 {
		return r.outOfTime()
	}
	if s.Retain != nil {
		r.retain = func(obj client.Object) bool { return s.Retain(req.Object, obj) }
	}
	if in.pass != nil && (s.Retain != nil || !object.Terminating(req.Object)) {
		r.reread = sync.OnceValues(func() (edit, error) { return s.readEdit(ctx, req) })
	}
	if deleting {
		if err := s.checkForbidden(ctx, req, r); err != nil {
			return ctrlkit.Done(), err
		}
	}
	return do(ctx, r)
}

// check makes the checks of the start, and those of the request.
func (s Set[T]) check(ctx context.Context, req *ctrlkit.Request[T], deleting bool) (f family, err error) {
	if err := link.SettingOf(req, req.Object, req.Client).Refusal(ctx, func(in *link.Setting, at link.Step) link.Description {
		if deleting && s.Retain == nil {
			s.Retain = func(T, client.Object) bool { return true } // what holds data stays, and keeps no parent
		}
		description := s.describe(in, at)
		if !object.IsNil(req.Object) && object.Terminating(req.Object) {
			description[0].Claims = nil
		}
		return description
	}); err != nil {
		return f, err
	}
	if req.Client == nil {
		return f, errors.New("the Request has no Client: set one in the literal")
	}
	if object.IsNil(req.Object) || req.Object.GetUID() == "" {
		return f, errors.New("the Request's Object has no UID: read it from the server, or set one in the literal")
	}
	f = family{set: s.Name, Order: link.StepOf(ctx).Order, Parent: child.Parent{Key: client.ObjectKeyFromObject(req.Object), UID: req.Object.GetUID()}}
	if pass := link.PassOf(req); pass != nil {
		f.RestoredFrom, f.guardsData = pass.Ledger().RestoredFrom, pass.Setting().Holds(req.Object)
		f.Kind, _ = pass.Client().GroupVersionKindFor(req.Object) // the controller has been checked
		return f, checkSameCluster(ctx, req.Client, pass.Client(), f.Parent)
	}
	if f.Kind, err = req.Client.GroupVersionKindFor(req.Object); err != nil {
		return f, fmt.Errorf("add the parent's type to the client's scheme: %w", err)
	}
	return f, nil
}

// checkSameCluster refuses a Request that was given another cluster's client. A client that wraps the pass's own has its mapper.
func checkSameCluster(ctx context.Context, given, own client.Client, parent child.Parent) error {
	if mapper := own.RESTMapper(); given == own || reflect.ValueOf(mapper).Comparable() && given.RESTMapper() == mapper {
		return nil
	}
	found, err := apply.Writer{Reader: object.Uncached{Client: given}}.Get(ctx, apply.Named(parent.Kind, parent.Key))
	if found == nil || found.GetUID() != parent.UID {
		return errors.Join(errors.New("the Request's Client is not of the parent's cluster, whose watches would miss the children: "+
			"keep the Client, and set Set.Cluster for children elsewhere"), err)
	}
	return nil
}
