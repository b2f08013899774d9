package queue

import (
	"k8s.io/apimachinery/pkg/types"
)

// Origin says for a trace which change a cause stems from.
type Origin struct {
	Kind string
	Key  types.NamespacedName
	// Version is a resourceVersion, unless the change is a delete. It is empty if it is not known.
	Version  string
	IsDelete bool
	// Manager is the field manager that made the change, where the server tells.
	Manager string
	// Fields are the paths that it changed, if the event tells.
	Fields []string
}

// maxOrigins bounds the origins that wait for one subject. It is far more than the writes
// that a pass makes to one object.
const maxOrigins = 64

// origins are those of the causes that were merged into a first one during a pass, oldest
// first. Only when the pass ends is it known which of them are its own writes.
type origins []*Origin

// with adds an origin, in place of the newest if there is no room. o may be nil.
func (o *origins) with(origin *Origin) *origins {
	if o == nil {
		return &origins{origin}
	}
	*o = append((*o)[:min(len(*o), maxOrigins-1)], origin)
	return o
}

// blamed returns the alarm of a cause, with the first of its origins that the last pass has
// not seen, or with none.
func (e *entry) blamed(subject string, cause waitingCause) alarm {
	isSeen := func(origin *Origin) bool {
		return e.hasSeen(subject, waitingCause{version: origin.Version, rewound: cause.rewound})
	}
	if cause.origin == nil || !isSeen(cause.origin) {
		return cause.alarm
	}
	cause.origin = nil
	if cause.merged != nil {
		for _, origin := range *cause.merged {
			if !isSeen(origin) {
				cause.origin = origin
				break
			}
		}
	}
	return cause.alarm
}
