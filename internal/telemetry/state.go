package telemetry

import (
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// State is how an object stands with a controller.
type State uint8

// The states, the most pressing first. docs/telemetry.md says what each means.
const (
	Undecodable State = iota
	Overdue
	Failing
	Contested
	Pending
	Queued
	Running
	Busy
	Paused
	Released
	Unknown
	Healthy
	Standby
	// Departed is for the page alone, which remembers objects that a controller no longer has.
	Departed
	// States counts them.
	States
)

var stateNames = [States]string{
	"undecodable", "overdue", "failing", "contested", "pending", "queued", "running", "busy", "paused", "released", "unknown", "healthy", "standby", "departed",
}

func (s State) String() string { return stateNames[s] }

// MarshalText implements encoding.TextMarshaler.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// IsUnready reports whether the controller has work left on an object in that state.
func (s State) IsUnready() bool { return s <= Running }

// Standing is a state with its cause.
type Standing struct {
	State State
	// Since is zero for an object that is healthy or on a standby.
	Since           time.Time
	Reason, Message string
	// WaitsOn has the children and used objects that held the last pass up.
	WaitsOn []ledger.Ref
}

// Object is what is true of one object now.
type Object struct {
	Standing
	// Newest is shared, and must not be modified.
	Newest client.Object
	// Due is when a pass became due that no worker has taken yet, and Began when the one began that is running.
	Due, Began time.Time
	// Function is the author's that the pass is in, if any.
	Function string
}

// Objects tells of the objects of one controller, from its records and its queue.
type Objects interface {
	Kind() schema.GroupKind
	All() iter.Seq[Object]
	Find(types.UID) (Object, bool)
	// HealthySince is apart from the rest since it has to read the status. It may be zero.
	HealthySince(client.Object) time.Time
	// Caveat says why the states may not be current, if so.
	Caveat() string
}

// Published returns the controllers that are running in this process.
func Published() (all []*Metrics) {
	for key := range gauges.published.Range {
		all = append(all, key.(*Metrics))
	}
	return all
}
