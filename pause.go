package ctrlkit

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// pause calls no function. The outcome of the last pass before it stands.
func (p *pass[T]) pause(context.Context) (Action, error) {
	paused, holdingUpDeletion := status.PauseMessages(p.engine.cfg.Name)
	p.keepsOutcome, p.pauseNote = true, paused
	if object.Terminating(p.object) {
		p.pauseNote = holdingUpDeletion
		p.engine.recorder.Eventf(p.object, nil, corev1.EventTypeWarning, status.ReasonPaused, "Pause", "%s", p.pauseNote)
	}
	return Action{pending: true, reason: status.ReasonPaused, message: p.pauseNote}, nil
}

// endPause takes the Paused condition off an object that has ceased to be ours meanwhile.
func (p *pass[T]) endPause(context.Context) (Action, error) {
	p.keepsOutcome = true
	return Done(), nil
}

func (p *pass[T]) showsPause() bool {
	if p.engine.cfg.PauseIf == nil || p.engine.cfg.Condition == "" {
		return false
	}
	tree, _ := status.Of(p.object) // it was decoded from JSON
	return tree.IsPausedBy(p.engine.cfg.Name)
}
