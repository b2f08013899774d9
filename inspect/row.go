package inspect

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/uses"
)

// row is what is true of one object now.
type row struct {
	identity
	State   telemetry.State `json:"state"`
	Since   time.Time       `json:"since,omitzero"`
	Reason  string          `json:"reason,omitempty"`
	Message string          `json:"message,omitempty"`
	// Activity tells of a pass that is running, or that waits for a worker.
	Activity    string    `json:"activity,omitempty"`
	Terminating *deletion `json:"terminating,omitempty"`
	// Depth is how many others stand between this object and the one that waits on it.
	Depth int `json:"depth,omitempty"`
	// More counts those that follow this one at its depth, and are not shown.
	More int `json:"more,omitempty"`
}

// deletion is a fact beside the state.
type deletion struct {
	Since      time.Time   `json:"since"`
	Finalizers []finalizer `json:"finalizers"`
	Users      string      `json:"users,omitempty"`
}

type finalizer struct {
	Name    string `json:"name"`
	Manager string `json:"manager,omitempty"`
}

// Identity is for the page, which cannot reach an embedded field that is not exported.
func (r row) Identity() identity { return r.identity }

func (in *Inspector) rowOf(s sighting) row {
	r := row{identity: s.identity, State: s.State, Since: s.Since, Reason: s.Reason, Message: s.Message}
	if s.of == nil {
		return r
	}
	switch s.State { //nolint:exhaustive // the others say it all
	case telemetry.Healthy:
		r.Since = s.of.Objects.HealthySince(s.Newest)
	case telemetry.Released:
		r.Message = "this controller has no finalizer on it"
	case telemetry.Busy:
		r.Message = "it gets passes very often"
		if told := in.storyOf(s.key()); told != nil {
			r.Message += ", last by " + told.last().wokenBy()
		}
	}
	if !s.Began.IsZero() {
		r.Activity = "a pass has run for " + age(s.Began) + in.whereabouts(s)
	} else if !s.Due.IsZero() && time.Since(s.Due) >= time.Second {
		r.Activity = "a pass has waited " + age(s.Due) + " for a worker"
	}
	if obj := s.Newest; object.Terminating(obj) {
		r.Terminating = &deletion{Since: object.DeletedAt(obj), Users: uses.UsersOf(obj)}
		managers := object.FinalizerManagers(obj)
		for _, name := range obj.GetFinalizers() {
			r.Terminating.Finalizers = append(r.Terminating.Finalizers, finalizer{name, strings.Join(managers[name], ", ")})
		}
	}
	return r
}

func (p *pass) wokenBy() string {
	who := cmp.Or(p.TriggerManager, p.TriggerObject, p.Trigger)
	if fields := p.Fields(); len(fields) > 0 {
		who += ": " + strings.Join(fields, ", ")
	}
	return who
}

// whereabouts names the function that a pass is in, and the spans that are open within that.
func (in *Inspector) whereabouts(s sighting) string {
	var places []string
	depth := int16(0)
	if s.Function != "" {
		places = append(places, s.Function)
	}
	if p := in.runningPass(s.key()); p != nil {
		for _, span := range p.Spans[1:] {
			if span.Running {
				// A step that runs beside the one before it is not within that.
				joint := " › "
				if span.Depth <= depth {
					joint = ", "
				}
				places, depth = append(places, joint+strings.TrimSpace(span.Name+" "+span.Note)), span.Depth
			}
		}
	}
	const most = 6
	if more := len(places) - most; more > 0 {
		places = append(places[:most], fmt.Sprintf(", and %d more", more))
	}
	if len(places) == 0 {
		return ""
	}
	return ", and is in " + strings.TrimPrefix(strings.Join(places, ""), " › ")
}
