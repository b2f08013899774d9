// Package limiter is the kit's one answer to another writer. Each object that a controller
// writes has a bucket of tokens, and a write that answers someone else's change to that object
// takes from it. It need not know whether that is a fight: only what goes on for long is slowed.
package limiter

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Cost is a number of tokens, given as the time that a bucket takes to get them back.
type Cost time.Duration

const (
	// Undo is one token: the cost of undoing another writer's change, or of failing because of it.
	Undo = Cost(10 * time.Second)
	// Answer is the cost of any other write that follows another writer's change.
	Answer = Undo / 20

	capacity = 10 * time.Duration(Undo)
)

// Key names an object. It has no UID, so that deleting the object gives nobody a full bucket.
type Key struct {
	// Server is empty in the controller's own cluster.
	Server string
	Kind   schema.GroupKind
	client.ObjectKey
}

// Limiter holds the buckets of one controller. The zero value is ready, and safe for concurrent use.
type Limiter struct {
	mu sync.Mutex
	// buckets holds only those that are not full.
	buckets map[Key]bucket
}

type bucket struct {
	fullAt time.Time
	// last is the cost of the last write, which the next is expected to have too.
	last Cost
}

func (b bucket) wait(cost Cost) time.Duration {
	return max(time.Until(b.fullAt.Add(time.Duration(cost)-capacity)), 0)
}

// Wait returns how long it takes until a write of that cost can be paid for.
func (l *Limiter) Wait(key Key, cost Cost) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buckets[key].wait(cost)
}

// WaitToRepeat is Wait for one more write like the last.
func (l *Limiter) WaitToRepeat(key Key) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buckets[key].wait(l.buckets[key].last)
}

// Charge pays for a write, and reports whether one more like it would have to wait.
func (l *Limiter) Charge(key Key, cost Cost) (empty bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.buckets == nil {
		l.buckets = map[Key]bucket{}
		time.AfterFunc(capacity, l.dropFull)
	}
	b := bucket{fullAt: time.Now().Add(max(time.Until(l.buckets[key].fullAt), 0) + time.Duration(cost)), last: cost}
	l.buckets[key] = b
	return b.wait(cost) > 0
}

func (l *Limiter) dropFull() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.buckets, func(_ Key, b bucket) bool { return !b.fullAt.After(time.Now()) })
	if len(l.buckets) == 0 {
		l.buckets = nil
	} else {
		time.AfterFunc(capacity, l.dropFull)
	}
}

// Report says who keeps changing what, for an event.
type Report struct {
	// Object names the object, unless it is the one that the event is about.
	Object string
	// Managers are the other field managers, where the server tells.
	Managers []string
	Fields   []string
}

func (r Report) String() string {
	const most = 5
	who := "another writer"
	if len(r.Managers) > 0 {
		who = fmt.Sprintf("field manager %q", r.Managers[0])
	}
	what := strings.Join(r.Fields[:min(len(r.Fields), most)], ", ")
	if more := len(r.Fields) - most; more > 0 {
		what += fmt.Sprintf(" and %d more", more)
	}
	switch {
	case what == "":
		what = r.Object
	case r.Object != "":
		what += " of " + r.Object
	}
	return who + " keeps changing " + what
}
