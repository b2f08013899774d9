package queue

import (
	"k8s.io/apimachinery/pkg/types"
)

// Origin says for a trace which change a cause stems from.
type Origin struct {
	Kind string
	Key  types.NamespacedName
	// Version is a resourceVersion, unless the change is a delete.
	Version  string
	IsDelete bool
	// Manager is the field manager that made the change, where the server tells.
	Manager string
}

// maxOrigins bounds the origins that wait for one subject.
const maxOrigins = 8

// origins are those of causes that were merged during a pass, oldest first. Only when the
// pass ends is it known which of them are its own writes.
type origins []*Origin

// with adds an origin, in place of the newest if there is no room. o may be nil.
func (o *origins) with(origin *Origin) *origins {
	if o == nil {
		return &origins{origin}
	}
	*o = append((*o)[:min(len(*o), maxOrigins-1)], origin)
	return o
}

// blamed returns the alarm of a cause, with the first of its origins that the last pass has not seen.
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
