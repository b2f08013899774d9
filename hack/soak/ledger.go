package main

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"net/rpc"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

type op string

const (
	opEnter       op = "enter CreateOrUpdate"
	opEnterDelete op = "enter Delete"
	opLeave       op = "leave"
	opFind        op = "find"
	opSearch      op = "search" // a find that misses what is new
	opBereft      op = "find the credentials gone"
	opCreate      op = "create"
	opUpdate      op = "update"
	opDestroy     op = "destroy"
	opCount       op = "count"
)

// Call is a replica's request to the ledger. net/rpc needs it exported.
type Call struct {
	Op      op
	Process int
	Name    string
	UID     types.UID
	ID      string // of a resource
	Value   string
}

type resource struct {
	owner types.UID
	value string
}

// history is what is known of one UID.
type history struct {
	name      string
	born      bool // the workload made it
	deleting  bool
	resources []string  // all that it ever had
	madeAt    time.Time // when it got the last
}

// ledger is the outside world: a provider of resources, which outlives every
// replica and remembers what they did. Like a real provider it makes a new
// resource on every create, so it forgives nothing.
type ledger struct {
	mu        sync.Mutex
	resources map[string]resource
	objects   map[types.UID]*history
	passes    map[string][]int // the processes that are in a pass, by object name
	dead      map[int]bool
	trap      *trap
	counts    map[event]int
	found     map[violation][]string
}

// A trap catches the process that makes a certain call, after that call took effect.
type trap struct {
	calls  int
	fatal  bool // the process never hears the reply
	caught chan int
}

var errDead = errors.New("the caller is dead")

func newLedger() *ledger {
	return &ledger{
		resources: map[string]resource{}, objects: map[types.UID]*history{}, passes: map[string][]int{},
		dead: map[int]bool{}, counts: map[event]int{}, found: map[violation][]string{},
	}
}

// serve answers calls on loopback until the listener is closed.
func (l *ledger) serve() (net.Listener, error) {
	server := rpc.NewServer()
	if err := server.RegisterName("Ledger", l); err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go server.ServeConn(conn)
		}
	}()
	return listener, nil
}

// Do carries out a call, and answers find and create with a resource's ID.
func (l *ledger) Do(c Call, id *string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dead[c.Process] {
		return errDead
	}
	if c.Op == opCount {
		l.counts[event(c.Value)]++
		return nil
	}
	err := l.apply(c, id)
	if t := l.trap; t != nil {
		if t.calls--; t.calls <= 0 {
			l.trap = nil
			t.caught <- c.Process
			if t.fatal {
				l.buryLocked(c.Process)
				return errDead
			}
		}
	}
	return err
}

func (l *ledger) apply(c Call, id *string) error {
	h := l.historyOf(c.Name, c.UID)
	switch c.Op {
	case opEnter, opEnterDelete:
		l.counts[passed]++
		if others := l.passes[c.Name]; len(others) > 0 {
			l.note(overlapped, "%s: process %d began a pass during that of %v", c.Name, c.Process, others)
		}
		l.passes[c.Name] = append(l.passes[c.Name], c.Process)
		if h.deleting && c.Op == opEnter {
			l.note(resurrected, "%s (%s): process %d called CreateOrUpdate after Delete", c.Name, c.UID, c.Process)
		}
		h.deleting = h.deleting || c.Op == opEnterDelete
	case opLeave:
		l.endPass(c.Name, c.Process)
	case opBereft:
		l.note(bereft, "%s (%s) in process %d", c.Name, c.UID, c.Process)
	case opFind, opSearch:
		if c.Op == opSearch && time.Since(h.madeAt) < searchLag {
			break
		}
		for _, candidate := range h.resources {
			if _, exists := l.resources[candidate]; exists {
				*id = candidate
			}
		}
	case opCreate:
		l.counts[made]++
		h.madeAt = time.Now()
		*id = fmt.Sprintf("r%d", l.counts[made])
		l.resources[*id] = resource{owner: c.UID}
		if h.resources = append(h.resources, *id); len(h.resources) > 1 {
			l.note(doubled, "%s (%s) got %v", c.Name, c.UID, h.resources)
		}
	case opUpdate:
		r, exists := l.resources[c.ID]
		if !exists {
			return fmt.Errorf("there is no resource %s", c.ID)
		}
		r.value = c.Value
		l.resources[c.ID] = r
	case opDestroy:
		delete(l.resources, c.ID)
	default:
		return fmt.Errorf("there is no call %q", c.Op)
	}
	return nil
}

func (l *ledger) historyOf(name string, uid types.UID) *history {
	if l.objects[uid] == nil {
		l.objects[uid] = &history{name: name}
	}
	return l.objects[uid]
}

func (l *ledger) endPass(name string, process int) bool {
	i := slices.Index(l.passes[name], process)
	if i >= 0 {
		l.passes[name] = slices.Delete(l.passes[name], i, i+1)
	}
	return i >= 0
}

func (l *ledger) note(v violation, format string, args ...any) {
	l.found[v] = append(l.found[v], fmt.Sprintf(format, args...))
}

// arm replaces the trap. The channel gets the number of the process caught.
func (l *ledger) arm(calls int, fatal bool) <-chan int {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.trap = &trap{calls: calls, fatal: fatal, caught: make(chan int, 1)}
	return l.trap.caught
}

// bury ends a process's passes and refuses its later calls. It comes before
// SIGKILL, so that no call in flight lands after a successor's.
func (l *ledger) bury(process int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.buryLocked(process)
}

func (l *ledger) buryLocked(process int) {
	l.dead[process] = true
	for name := range l.passes {
		if l.endPass(name, process) {
			l.counts[cutShort]++
		}
	}
}

// saw records that an object exists, and whether the workload made it.
func (l *ledger) saw(name string, uid types.UID, born bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.historyOf(name, uid)
	h.born = h.born || born
}

func (l *ledger) lookUp(id string) resource {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.resources[id]
}

func (l *ledger) count(e event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts[e]++
}

func (l *ledger) accuse(v violation, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.note(v, format, args...)
}

// audit closes the books. Call it once, when every object should be gone.
func (l *ledger) audit() (map[event]int, map[violation][]string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range slices.Sorted(maps.Keys(l.resources)) {
		owner := l.resources[id].owner
		l.note(leaked, "%s of %s (%s)", id, l.objects[owner].name, owner)
	}
	for uid, h := range l.objects {
		if !h.born {
			l.note(resurrected, "%s (%s) was not created by the workload", h.name, uid)
		}
	}
	return maps.Clone(l.counts), maps.Clone(l.found)
}
