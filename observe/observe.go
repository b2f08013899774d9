package observe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
)

// Func returns one part of the configuration, in anything that encodes as JSON. A
// key that it stops returning, or returns as nil, is removed. previous is a private
// copy of the whole stored configuration, and never nil.
//
// The text of an error is reported without what it has in double quotes or
// backquotes, and without any string value of six or more bytes from the stored
// configuration or the result. The API server's own NotFound or Forbidden text stays
// whole. Of a panic only the type is reported, unless it is a runtime error. Put no
// value in an error by other means.
type Func[T client.Object] func(ctx context.Context, req *ctrlkit.Request[T], previous map[string]any) (map[string]any, error)

// Set is a [ctrlkit.Reconciler] that keeps Field equal to what its observers
// return, merged. Maps are merged key by key, and lists are compared whole.
//
// Two observers that disagree on a path are an error, and the stored value stays.
// A first configuration is stored whole or not at all, and until then an observer's
// failure is an error. From then on, what the observers return lands and no key is
// removed; the set is finished all the same, and asks for another pass. If T's status
// has conditions, ConfigObservationDegraded reports for all the sets of an object.
type Set[T client.Object] struct {
	// Field is a path under status or spec, such as "status.observedConfig". It must
	// hold any JSON object: a runtime.RawExtension does, with
	// x-kubernetes-preserve-unknown-fields in the CRD.
	Field string
	// Observers are called one at a time, in the order of their names.
	Observers map[string]Func[T]
}

// raceRetry covers a lost race with the controller's own write, which wakes nobody.
const raceRetry = 200 * time.Millisecond

// CreateOrUpdate calls the observers and leaves the result in req.Object.
func (s Set[T]) CreateOrUpdate(ctx context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	if err := link.SettingOf(req, req.Object, req.Client).Refusal(ctx, s.describe); err != nil {
		return ctrlkit.Done(), err
	}
	f := fieldAt(s.Field)
	stored, h := f.read(req.Object), healthOf(req, f)
	blank := f.isBlank(req.Object, stored)

	parts, failure := s.observe(ctx, req, stored)
	config, clash := merge(parts)
	switch {
	case clash != nil:
		err := errors.Join(clash, failure)
		return ctrlkit.Done(), errors.Join(err, h.degrade(reasonConflict, err))
	case failure != nil && (blank || h.incomplete()):
		return ctrlkit.Done(), errors.Join(failure, h.degrade(reasonIncomplete, failure))
	case failure != nil:
		config = overlay(stored, config)
	}

	switch err := store(ctx, req, f, stored, config); {
	case errors.Is(err, errRaced):
		return ctrlkit.Pending("the object changed while its configuration was observed", raceRetry), nil
	case err != nil:
		err = errors.Join(err, failure)
		return ctrlkit.Done(), errors.Join(err, h.degrade(reasonNotStored, err))
	case failure == nil:
		return ctrlkit.Done(), h.restore()
	}
	link.StepOf(ctx).MarkUnsure()
	// No error is returned, so nobody else would tell of it.
	logr.FromContextOrDiscard(ctx).Error(failure, "Going on with the stored configuration", "field", f.String())
	if req.Recorder != nil && !h.says(failure) {
		req.Recorder.Eventf(req.Object, nil, corev1.EventTypeWarning, conditionType, eventAction, "%s", failure)
	}
	return ctrlkit.RequeueAfter(h.retry()), h.degrade(reasonObserverFailed, failure)
}

// Delete calls no observer, and leaves the stored configuration for the cleanup of
// other steps. It is always Done.
func (s Set[T]) Delete(_ context.Context, req *ctrlkit.Request[T]) (ctrlkit.Action, error) {
	f := fieldAt(s.Field)
	healthOf(req, f).withdraw(f.isBlank(req.Object, f.read(req.Object)))
	return ctrlkit.Done(), nil
}

type describer interface {
	describe(*link.Setting, link.Step) link.Description
}

func init() { link.Describes(describer.describe) }

func (s Set[T]) describe(in *link.Setting, at link.Step) link.Description {
	part, f := link.Part{Step: at.Path}, fieldAt(s.Field)
	if err := f.check(in.Object); err != nil {
		part.Problems = append(part.Problems, fmt.Errorf("observe.Set: %w", err))
	} else {
		part.Claims = []link.Claim{{Field: "observe.Set.Field", Value: f.String(), IsPath: true}}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Observers)) {
		if s.Observers[name] == nil {
			part.Problems = append(part.Problems, fmt.Errorf("observe.Set: observer %q is nil: set a function, or remove it from Observers", name))
		}
	}
	return link.Description{part}
}
