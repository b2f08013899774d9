package ctrlkit

import (
	"context"
	"slices"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/limiter"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// This file charges a pass's writes to the limiter.

// Wait implements link.Pass.
func (p *pass[T]) Wait(key limiter.Key, cost limiter.Cost) time.Duration {
	if p.turn.IsEdit {
		return 0
	}
	return p.engine.limiter.Wait(key, cost)
}

// Charge implements link.Pass.
func (p *pass[T]) Charge(ctx context.Context, key limiter.Key, cost limiter.Cost, report func() limiter.Report) {
	if !p.turn.IsEdit && p.engine.limiter.Charge(key, cost) {
		p.engine.reportContest(ctx, p.object, report())
	}
}

func (e *engine[T]) reportContest(ctx context.Context, about client.Object, report limiter.Report) {
	e.metrics.CountDamped()
	if record := e.records.Get(about.GetUID()); record != nil {
		object.Remember(record, func(c *contest) {
			if !c.isOn() {
				c.since = time.Now()
			}
			c.last, c.report = time.Now(), report.String()
		})
	}
	logr.FromContextOrDiscard(ctx).Info("Slowing down because of another writer", "cause", report.String())
	e.recorder.Eventf(about, nil, corev1.EventTypeWarning, "Contested", "Damp", "%s, which this controller keeps answering; slowing down", report)
}

// chargeOwnWrites pays for a pass that only someone else's write to the object has asked for. It
// returns how long the next such pass has to wait.
func (p *pass[T]) chargeOwnWrites(ctx context.Context, failed bool, meant status.Tree) time.Duration {
	key := limiter.Key{Kind: p.engine.kind.GVK.GroupKind(), ObjectKey: client.ObjectKeyFromObject(p.object)}
	if handled := p.record.Handled(); p.turn.Limited && handled != nil && (failed || p.redidFinalizers || meant != nil) {
		found, _ := status.Of(p.object) // these were decoded from JSON
		left := p.history.meant
		if left == nil {
			left, _ = status.Of(handled)
		}
		var ours []status.Change
		if meant != nil {
			ours = status.Diff(found, meant)
		}
		theirs := status.Diff(left, found)
		undone := slices.DeleteFunc(slices.Clone(theirs), func(c status.Change) bool { return !slices.ContainsFunc(ours, c.Overlaps) })
		switch {
		case p.redidFinalizers:
			p.Charge(ctx, key, limiter.Undo, func() limiter.Report { return limiter.Report{Fields: []string{"metadata.finalizers"}} })
		case len(undone) > 0:
			p.Charge(ctx, key, limiter.Undo, p.blame(undone))
		case failed:
			p.Charge(ctx, key, limiter.Undo, p.blame(theirs))
		case len(ours) > 0:
			p.Charge(ctx, key, limiter.Answer, p.blame(theirs))
		}
	}
	return p.engine.limiter.WaitToRepeat(key)
}

func (p *pass[T]) blame(changes []status.Change) func() limiter.Report {
	return func() (report limiter.Report) {
		var paths []object.Path
		for _, change := range changes {
			report.Fields, paths = append(report.Fields, change.String()), append(paths, change.Field())
		}
		if report.Managers = object.Managers(p.object, paths); len(changes) == 0 {
			report.Object = "this object"
		}
		return report
	}
}
