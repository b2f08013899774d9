package ctrlkit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/redact"
	"github.com/ctrlkit/ctrlkit/internal/schedule"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

const (
	statusManager = client.FieldOwner("ctrlkit.dev/status")

	// A hiccup of the server is ridden out within the pass. After a longer outage
	// the next pass gets the changes, which may be the only record of an external ID.
	hiccupRetries = 2
	hiccupDelay   = 100 * time.Millisecond
)

// statusSaver stores the changes that one pass makes to the status.
type statusSaver[T client.Object] struct {
	*pass[T]
	// lock guards the rest. It is held across requests, where a contended mutex
	// would stop the clock of testing/synctest.
	lock chan struct{}

	// live is the newest copy known; of one that was read again, only the metadata
	// and status. outdated means that there is a newer.
	live     T
	outdated bool
	// covered is the version up to which every change is this pass's input or the
	// kit's own write.
	covered string
	// baseline is the status that the pass's changes are measured against, and
	// mine the one that its last write left.
	baseline, mine status.Tree
	unsaved        status.Unsaved
	err            error
}

func newStatusSaver[T client.Object](p *pass[T]) *statusSaver[T] {
	s := &statusSaver[T]{pass: p, lock: make(chan struct{}, 1), live: p.object, covered: p.object.GetResourceVersion()}
	s.baseline, s.err = status.Of(p.object)
	s.mine = s.baseline
	return s
}

func (s *statusSaver[T]) acquire() (release func()) {
	s.lock <- struct{}{}
	return func() { <-s.lock }
}

func (s *statusSaver[T]) latest() T {
	defer s.acquire()()
	return s.live
}

// advance takes the reply to another of the kit's writes.
func (s *statusSaver[T]) advance(reply T) {
	defer s.acquire()()
	s.live, s.outdated = reply, false
}

// carryOver leaves to the next pass what this one could not save.
func (s *statusSaver[T]) carryOver() {
	defer s.acquire()()
	s.turn.Carry(s.unsaved)
}

// discard drops the unsaved changes to obj's status.
func (s *statusSaver[T]) discard(obj T) error {
	defer s.acquire()()
	return status.Set(obj, s.baseline)
}

// lostFields is the Conflict that save returns when it had to leave changes out.
type lostFields struct{ *apierrors.StatusError }

func (l lostFields) Unwrap() error { return l.StatusError }

// save stores obj's status, if it has changed.
func (s *statusSaver[T]) save(ctx context.Context, obj client.Object) error {
	defer s.acquire()()
	want, err := status.Of(obj)
	if err = errors.Join(s.err, err); err != nil {
		return fmt.Errorf("save status: %w", err)
	}
	changes := status.Diff(s.baseline, want)
	if s.unsaved = (status.Unsaved{}); len(changes) == 0 {
		return nil
	}
	ctx, cancel := closingContext(ctx)
	defer cancel()
	ctx, span := telemetry.Start(ctx, saveStatusSpan)
	lost, err := s.store(ctx, obj, changes)
	telemetry.End(span, unlessGone(err))
	if err != nil {
		if !invalid(err) {
			s.unsaved = status.Unsaved{Baseline: s.baseline, Changes: changes}
		}
		return fmt.Errorf("save status: %w", err)
	}
	s.baseline = want
	if len(lost) > 0 {
		return lostFields{&apierrors.StatusError{ErrStatus: metav1.Status{
			Reason: metav1.StatusReasonConflict, Code: http.StatusConflict,
			Message: fmt.Sprintf("save status: someone else changed %v meanwhile", lost),
		}}}
	}
	return nil
}

// store writes changes on top of whatever the server has, until that works.
func (s *statusSaver[T]) store(ctx context.Context, obj client.Object, changes []status.Change) (lost []status.Change, err error) {
	for races, hiccups := 0, 0; races < maxRaces; {
		if err = s.refresh(ctx); err == nil {
			if lost, err = s.write(ctx, obj, changes); err == nil {
				return lost, nil
			}
		}
		switch {
		case errors.Is(err, errGone), refused(err):
			return nil, err
		case apierrors.IsConflict(err):
			races++
		case apierrors.IsNotFound(err):
			races++
			// Either the object is gone or its CRD has lost its status subresource.
			if again := s.refresh(ctx); again != nil {
				return nil, again
			}
			if again := s.discoverStatus(ctx); again != nil {
				return nil, again
			}
		default:
			s.schedule.Reached(s.key, "") // the write may have landed all the same
			// A controller that is stopping has no next pass, and tries for as long as it may.
			if hiccups++; hiccups > hiccupRetries && !s.schedule.Closed() {
				return nil, err
			}
			select {
			case <-ctx.Done():
				return nil, err
			case <-time.After(time.Duration(hiccups) * hiccupDelay):
			}
		}
	}
	return nil, err
}

// refused reports whether sending the same again is pointless.
func refused(err error) bool { return invalid(err) || apierrors.IsForbidden(err) }

// invalid reports whether the server objects to what was sent.
func invalid(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}

// refresh reads the object again if live is outdated. It leaves the spec out: an
// edit that does not decode must not cost the status.
func (s *statusSaver[T]) refresh(ctx context.Context) error {
	if !s.outdated {
		return nil
	}
	raw := &unstructured.Unstructured{}
	raw.SetGroupVersionKind(s.kind.GroupVersionKind)
	if err := readSame(ctx, s.reader, s.object, raw); err != nil {
		return err
	}
	data, err := json.Marshal(map[string]any{
		"apiVersion": raw.GetAPIVersion(), "kind": raw.GetKind(), "metadata": raw.Object["metadata"], "status": raw.Object["status"],
	})
	live := s.kind.new()
	if err == nil {
		err = utiljson.Unmarshal(data, live)
	}
	if err != nil {
		return fmt.Errorf("the stored status does not decode: %s", redact.Quotes(err.Error()))
	}
	s.live, s.outdated = live, false
	s.schedule.Reached(s.key, live.GetResourceVersion())
	s.followUp()
	return nil
}

// followUp asks for a pass on live if it has changes that this pass has not seen.
// Their events would too, but a watch may lag.
func (s *statusSaver[T]) followUp() {
	s.schedule.WakeUID(s.object.GetUID(), schedule.Cause{
		Trigger: schedule.Update, Subject: string(s.object.GetUID()), Version: s.live.GetResourceVersion(),
	})
}

// write sends one patch with the changes whose fields nobody else has touched,
// and returns the others.
func (s *statusSaver[T]) write(ctx context.Context, obj client.Object, changes []status.Change) (lost []status.Change, err error) {
	stored, err := status.Of(s.live)
	if err != nil {
		return nil, err
	}
	target := stored.Clone()
	for _, change := range changes {
		if change.Agree(stored, s.baseline) || change.Agree(stored, s.mine) {
			target.Apply(change)
		} else if !change.Holds(stored) {
			lost = append(lost, change)
		}
	}
	guard, generation := s.live.GetResourceVersion(), s.live.GetGeneration()
	subresource, undisturbed := s.statusSubresource.Load(), guard == s.covered
	// Without a subresource each status write raises the generation, and an
	// observedGeneration that did not allow for that would never catch up.
	selfBumping := !subresource && undisturbed && generation > 0
	if selfBumping {
		target.Restamp(s.object.GetGeneration(), generation)
	}
	if len(status.Diff(stored, target)) == 0 {
		return lost, nil
	}
	if selfBumping {
		target.Restamp(s.object.GetGeneration(), generation+1)
	}

	// The version is the guard: a UID is not checked on the status of a custom resource.
	data, err := json.Marshal(map[string]any{"metadata": map[string]string{"resourceVersion": guard}, "status": target.MergePatch(stored)})
	if err != nil {
		return nil, err
	}
	reply, patch := s.kind.named(s.key), client.RawPatch(types.MergePatchType, data)
	if subresource {
		err = s.writer.Status().Patch(ctx, reply, patch, statusManager)
	} else {
		err = s.writer.Patch(ctx, reply, patch, statusManager)
	}
	if err != nil {
		s.outdated = !refused(err)
		return nil, redact.Reply(err)
	}
	if !subresource && reply.GetResourceVersion() == guard && s.discoverStatus(ctx) == nil && s.statusSubresource.Load() {
		return s.write(ctx, obj, changes) // the CRD has gained a subresource, so that write was ignored
	}

	s.live = reply
	s.turn.Keep(reply)
	if undisturbed {
		s.covered = reply.GetResourceVersion()
		s.turn.Saw(string(reply.GetUID()), s.covered)
	}
	if obj.GetResourceVersion() == guard {
		obj.SetResourceVersion(reply.GetResourceVersion()) // so that the author can still update it
	}
	s.mine, err = status.Of(reply)
	return lost, err
}
