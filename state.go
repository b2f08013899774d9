package ctrlkit

import (
	"cmp"
	"fmt"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/decode"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/queue"
	"github.com/ctrlkit/ctrlkit/internal/status"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// This file says how each object stands, for the page and the gauges.

const (
	// overdueAfter is how long a pass runs before it needs attention, unless its timeout is shorter.
	overdueAfter = time.Minute
	// A fight is over once the limiter has not been empty for over two of its rounds.
	contestLasts = 25 * time.Second

	maxStandingMessage = 1024
)

// contest is remembered of an object over which, or over whose children, there is a fight.
type contest struct {
	since, last time.Time
	report      string
}

func (c contest) isOn() bool { return c.report != "" && time.Since(c.last) < contestLasts }

// WaitsOn implements link.Pass.
func (p *pass[T]) WaitsOn(refs ...ledger.Ref) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waitsOn = append(p.waitsOn, refs...)
}

// standingAfter returns what a pass leaves of an object that is not healthy, or else nil. last is its newest copy.
func (p *pass[T]) standingAfter(result outcome, last client.Object) *telemetry.Standing {
	if result.err == nil && !result.pending {
		return nil
	}
	s := &telemetry.Standing{State: telemetry.Pending, Reason: result.reason, Message: errkit.Cut(result.message, maxStandingMessage), WaitsOn: p.waitsOn}
	if result.err != nil {
		s.State, s.Message = telemetry.Failing, errkit.Cut(result.err.Error(), maxStandingMessage)
	} else if p.pauseNote != "" {
		s.State = telemetry.Paused
	}
	if s.Since = p.turn.Began; s.State == telemetry.Paused {
		s.Since = earliest(s.Since, status.Since(last, status.TypePaused, "True"))
	} else {
		s.Since = earliest(s.Since, p.engine.unreadySince(last))
	}
	if before := p.history.standing; before != nil && before.State.IsUnready() == s.State.IsUnready() {
		s.Since = earliest(s.Since, before.Since)
	}
	return s
}

// unreadySince is the object's own word on that, which outlasts this process. It may be zero.
func (e *engine[T]) unreadySince(obj client.Object) time.Time {
	since := status.Since(obj, e.cfg.Condition, "False")
	if object.Terminating(obj) {
		return earliest(object.DeletedAt(obj), since)
	}
	return since
}

// earliest ignores a second time that is zero.
func earliest(one, other time.Time) time.Time {
	if !other.IsZero() && other.Before(one) {
		return other
	}
	return one
}

// states implements telemetry.Objects.
type states[T client.Object] struct{ *engine[T] }

// outlook is what holds for all objects of a controller at one moment.
type outlook struct {
	now     time.Time
	leading bool
	outage  *decode.Outage
}

func (s states[T]) outlook() outlook {
	return outlook{now: time.Now(), leading: s.queue.IsOpen(), outage: s.informers.Outage(s.kind)}
}

func (s states[T]) Kind() schema.GroupKind { return s.kind.GVK.GroupKind() }

func (s states[T]) HealthySince(obj client.Object) time.Time {
	return status.Since(obj, s.cfg.Condition, "True")
}

func (s states[T]) Caveat() string {
	switch at := s.outlook(); {
	case at.outage != nil:
		return fmt.Sprintf("its watch has been down since %s, so what is shown may be out of date: %s", at.outage.Since.UTC().Format(time.DateTime+" UTC"), at.outage.Err)
	case !at.leading:
		return "it is starting, or another process leads it, whose page then has the passes"
	}
	return ""
}

func (s states[T]) All() iter.Seq[telemetry.Object] {
	return func(yield func(telemetry.Object) bool) {
		at, activities, broken := s.outlook(), s.queue.Activities(), s.undecodable()
		for _, obj := range broken {
			if !yield(obj) {
				return
			}
		}
		for _, record := range s.records.Records() {
			newest, _ := record.Newest()
			if _, isBroken := broken[newest.GetUID()]; isBroken {
				continue
			}
			if obj, ours := s.describe(at, record, newest, activities[newest.GetUID()]); ours && !yield(obj) {
				return
			}
		}
	}
}

func (s states[T]) Find(uid types.UID) (telemetry.Object, bool) {
	obj, isBroken := s.undecodable()[uid]
	activity, record := s.queue.ActivityOf(uid), s.records.Get(uid)
	if isBroken || record == nil {
		return obj, isBroken
	}
	newest, _ := record.Newest()
	return s.describe(s.outlook(), record, newest, activity)
}

func (s states[T]) undecodable() map[types.UID]telemetry.Object {
	all := map[types.UID]telemetry.Object{}
	for _, broken := range s.informers.Broken() {
		if broken.Type == s.kind.Type {
			all[broken.Meta.UID] = telemetry.Object{
				Newest:   broken.Meta,
				Standing: telemetry.Standing{State: telemetry.Undecodable, Since: broken.Since, Reason: "DecodeFailed", Message: broken.Err.Error()},
			}
		}
	}
	return all
}

// describe picks the most pressing state that applies. An object that has been torn down is not ours.
func (s states[T]) describe(at outlook, record *object.Record, newest client.Object, activity queue.Activity) (o telemetry.Object, ours bool) {
	o = telemetry.Object{Newest: newest, Due: activity.Due, Began: activity.Began, Function: activity.Function}
	last, fight := object.Recall[history](record).standing, object.Recall[contest](record)
	held := object.HasFinalizer(newest, s.setting.Finalizers...)
	running, waiting := !o.Began.IsZero(), cmp.Or(o.Began, o.Due)
	// A pass that waits or hangs must not reset the clock of an object that is stuck, as after a restart.
	stuckSince := func() time.Time {
		switch since := earliest(waiting, at.now); {
		case last != nil && last.State.IsUnready():
			return earliest(since, last.Since)
		case last == nil && record.Handled() == nil && (held || s.cfg.Finalizer == "") && status.Since(newest, status.TypePaused, "True").IsZero():
			return earliest(since, s.unreadySince(newest))
		default:
			return since
		}
	}
	switch {
	case !at.leading:
		o.State = telemetry.Standby
	case running && at.now.Sub(o.Began) > min(overdueAfter, s.cfg.Timeout):
		o.State, o.Since = telemetry.Overdue, stuckSince()
	case object.Terminating(newest) && !running && (record.Released() || !held):
		o.State, o.Since = telemetry.Released, object.DeletedAt(newest)
	case fight.isOn() && (last == nil || last.State != telemetry.Failing):
		o.State, o.Since, o.Reason, o.Message = telemetry.Contested, fight.since, "Contested", fight.report
		if last != nil && last.State.IsUnready() {
			o.Since = earliest(o.Since, last.Since)
		}
	case last != nil:
		o.Standing = *last
	case !activity.Busy.IsZero() && (held || s.cfg.Finalizer == "") && (waiting.IsZero() || at.now.Sub(waiting) < time.Second):
		o.State, o.Since = telemetry.Busy, activity.Busy
	case !waiting.IsZero():
		if o.State, o.Since = telemetry.Queued, stuckSince(); running {
			o.State = telemetry.Running
		}
	case s.cfg.Finalizer != "" && !held, s.cfg.Finalizer == "" && record.Handled() == nil:
		return o, false
	case at.outage != nil:
		o.State, o.Since = telemetry.Unknown, at.outage.Since
	default:
		o.State = telemetry.Healthy
	}
	return o, true
}
