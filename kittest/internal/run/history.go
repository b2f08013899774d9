package run

import (
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
)

// A history is what the operator's watches have brought, and who has written what.
type history struct {
	mu      sync.Mutex
	events  map[string][][]byte // by resource; they are decoded only when a question needs them
	byUser  sets.Set[schema.GroupResource]
	deletes int // by the user
}

// byOperator marks the context of a request on its way from the operator.
type byOperator struct{}

func (h *history) overhear(resource string, event []byte) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.events == nil {
		h.events = map[string][][]byte{}
	}
	h.events[resource] = append(h.events[resource], event)
}

func (h *history) observeWrite(req *http.Request, resource schema.GroupResource) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if req.Context().Value(byOperator{}) != nil {
		return
	}
	if h.byUser = sets.New(resource).Union(h.byUser); req.Method == http.MethodDelete {
		h.deletes++
	}
}

func (h *history) usersDeletes() int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.deletes
}

// own returns the resources that the operator is for: those that it watches and the
// user has written. Built-in ones count only where there is no custom one.
func (h *history) own(builtin func(group string) bool) []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var all, custom []string
	for r := range h.byUser {
		if len(h.events[r.Resource]) == 0 {
			continue
		}
		if all = append(all, r.Resource); !builtin(r.Group) {
			custom = append(custom, r.Resource)
		}
	}
	if len(custom) > 0 {
		return custom
	}
	return all
}

func (h *history) of(resource string) [][]byte {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.events[resource])
}

// An event is as much of a watch's as is asked for here.
type event struct {
	Type   watch.EventType
	Object struct {
		Metadata struct{ UID, ResourceVersion string }
		Status   struct {
			Conditions []struct{ Type, Status string }
		}
	}
}

func decodeEvent(line []byte) (e event) {
	_ = json.Unmarshal(line, &e) // a field of another shape stays empty, and the rest is read
	return e
}

// versions returns the resource versions of the changes among some events, in order. Several watches may bring one change.
func versions(events [][]byte) (found []int) {
	for _, line := range events {
		e := decodeEvent(line)
		if version, err := strconv.Atoi(e.Object.Metadata.ResourceVersion); err == nil && e.Type != watch.Bookmark {
			found = append(found, version)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// wasTrue reports whether any of the events shows that condition of an object as True.
func wasTrue(events [][]byte, uid types.UID, conditionType string) bool {
	return slices.ContainsFunc(events, func(line []byte) bool {
		obj := decodeEvent(line).Object
		return obj.Metadata.UID == string(uid) && slices.Contains(obj.Status.Conditions, struct{ Type, Status string }{conditionType, "True"})
	})
}
