// Package children keeps the objects that a parent should have: it applies them,
// repairs drift, waits until they are ready, and removes what is no longer wanted.
//
// A [Set] promises that a child which is as desired costs no request, that
// Desired always sees the set's own writes, and that nothing is changed or
// deleted unless it provably belongs to this parent and this set.
//
// The author owes it a Name that never changes, every kind in Kinds, and a
// Desired that has no side effects and returns the same children for the same
// input, apart from a value that it generates once and then reads from have.
//
// A set stays pending while a child is not ready or, in Delete, not yet gone. It
// fails when the server refuses a child, when a child has failed, and when a
// name is taken by an object that is not its own.
package children

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Set is a [ctrlkit.Reconciler] for a group of children. It holds no state, and
// starts its watches on first use. On a Request literal it reads from the server.
type Set[T client.Object] struct {
	// Name tells this set's children from those of the parent's other sets, in any
	// controller. It is stored on each child, so it must not change.
	Name string
	// Kinds lists every kind that Desired returns. Keep a kind listed until its
	// last child is pruned.
	Kinds []Kind
	// Desired returns the children that should exist: typed, unstructured or from
	// [FromApply]. An empty namespace means the parent's. While its action is
	// pending, what it returns is applied and nothing is pruned. It is called again
	// within a pass if have turns out to be incomplete or out of date.
	Desired func(ctx context.Context, req *ctrlkit.Request[T], have Observed) ([]client.Object, ctrlkit.Action, error)
	// Status, if set, is called after applying, also when some child was refused.
	Status func(req *ctrlkit.Request[T], have Observed)
	// Retain, if set, picks children that are never deleted and get no owner
	// reference. It is asked about the desired child and about the live one, and
	// true for either counts.
	Retain func(parent T, child client.Object) bool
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
	r, err := s.begin(ctx, req)
	if err != nil {
		return ctrlkit.Done(), err
	}
	defer r.inventory.close()
	if err := r.inventory.observe(ctx, s.Kinds, false); err != nil {
		return ctrlkit.Done(), err
	}
	if r.inventory.postponed > 0 {
		return r.outOfTime()
	}
	action, err := r.converge(ctx, func(have Observed) ([]client.Object, ctrlkit.Action, error) {
		return s.Desired(ctx, req, have)
	})
	if s.Status != nil && r.applied {
		have, decodeErr := r.inventory.observed()
		if decodeErr == nil {
			s.Status(req, have)
		}
		err = errors.Join(err, decodeErr)
	}
	if timers := ctrlkit.Merge(r.asked, r.retry); err != nil && timers != ctrlkit.Done() {
		return timers, errkit.Partial{Err: err} // a child that fails must not cost Desired its timer
	}
	return action, err
}

// Delete removes the children that are not retained, and is done when they are gone.
func (s Set[T]) Delete(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	r, err := s.begin(ctx, req)
	if err != nil {
		return ctrlkit.Done(), err
	}
	defer r.inventory.close()
	if err := r.inventory.observe(ctx, s.Kinds, true); err != nil {
		return ctrlkit.Done(), err
	}
	if r.inventory.postponed > 0 {
		return r.outOfTime()
	}
	return r.removeAll(ctx)
}

func (s Set[T]) begin(ctx context.Context, req *ctrlkit.Request[T]) (*run, error) {
	// When the parent goes, all children do, so a name that two sets share is no reason to keep it.
	allGo := !object.IsNil(req.Object) && object.Terminating(req.Object)
	if err := link.SettingOf(req, req.Object, req.Client).Refusal(ctx, func(in *link.Setting, at link.Step) link.Description {
		description := s.describe(in, at)
		if allGo {
			description[0].Claims = nil
		}
		return description
	}); err != nil {
		return nil, err
	}
	if req.Client == nil {
		return nil, errors.New("the Request has no Client: set one in the literal")
	}
	f, err := familyOf(s.Name, req.Object, req.Client)
	if err != nil {
		return nil, err
	}
	writer := apply.Writer{Client: req.Client, Reader: cmp.Or[client.Reader](req.Reader, req.Client), Manager: f.manager()}
	if req.Recorder != nil {
		writer.OnRemoved = func(child *unstructured.Unstructured, fields []string) {
			req.Recorder.Eventf(req.Object, child, corev1.EventTypeNormal, "FieldsRemoved", "Apply", "Removed %s from %s, since the server would not take it beside what is desired",
				strings.Join(fields, ", "), keyOf(child.GroupVersionKind().GroupKind(), child))
		}
	}
	r := &run{
		inventory: openInventory(f, req, writer), executor: executor{family: f, writer: writer},
		parent: req.Object, refusedInPlace: map[childKey]bool{}, races: map[childKey]race{},
	}
	if err := r.inventory.checkSoleStep(ctx); err != nil && !allGo {
		r.inventory.close()
		return nil, err
	}
	if s.Retain != nil {
		r.retain = func(child client.Object) bool { return s.Retain(req.Object, child) }
	}
	return r, nil
}

func familyOf(set string, parent client.Object, c client.Client) (family, error) {
	if object.IsNil(parent) || parent.GetUID() == "" {
		return family{}, errors.New("the Request's Object has no UID: read it from the server, or set one in the literal")
	}
	kind, err := c.GroupVersionKindFor(parent)
	if err != nil {
		return family{}, fmt.Errorf("add the parent's type to the client's scheme: %w", err)
	}
	return family{set: set, parent: keyOf(kind.GroupKind(), parent), parentKind: kind, uid: parent.GetUID()}, nil
}
