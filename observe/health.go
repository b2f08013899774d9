package observe

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/status"
)

// These are stored in clusters.
const (
	conditionType = "ConfigObservationDegraded"

	reasonObserverFailed = "ObserverFailed"
	reasonConflict       = "ObserversDisagree"
	reasonNotStored      = "NotStored"
	// reasonIncomplete outranks the others. Earlier releases stored a partial first
	// configuration beside it, and it is the only record that such a one is not whole.
	reasonIncomplete = "Incomplete"
)

const (
	firstRetry, lastRetry = time.Second, 5 * time.Minute
	// steadyRetry is for a type that has no condition to tell the time by.
	steadyRetry = 10 * time.Second
)

// health is the condition as a pass found it, and one set's way to change it.
type health struct {
	object client.Object
	// pass is nil for a Request literal.
	pass       link.Pass
	field      string
	generation int64
	// kept is false for a type without conditions.
	kept bool
	// The rest is zero unless the condition is True.
	reason, message string
	since           time.Time
}

func healthOf[T client.Object](req *ctrlkit.Request[T], f field) health {
	obj := req.Object
	h := health{object: obj, pass: link.PassOf(req), field: f.String(), generation: obj.GetGeneration(), kept: status.HoldsConditions(obj)}
	current, _ := status.Of(obj) // a status that does not encode has no condition
	conditions, _ := current["conditions"].([]any)
	for _, item := range conditions {
		if c, _ := item.(tree); c["type"] == conditionType && c["status"] == string(metav1.ConditionTrue) {
			h.reason, _ = c["reason"].(string)
			h.message, _ = c["message"].(string)
			since, _ := c["lastTransitionTime"].(string)
			h.since, _ = time.Parse(time.RFC3339, since)
		}
	}
	return h
}

func (h health) incomplete() bool { return h.reason == reasonIncomplete }

func (h health) says(err error) bool { return strings.Contains(h.message, err.Error()) }

// retry waits as long again as the trouble has lasted, which is a backoff that
// needs no memory.
func (h health) retry() time.Duration {
	switch {
	case !h.kept:
		return steadyRetry
	case h.since.IsZero():
		return firstRetry
	default:
		return min(max(time.Since(h.since), firstRetry), lastRetry)
	}
}

func (h health) degrade(reason string, cause error) error {
	if h.incomplete() {
		reason = reasonIncomplete
	}
	return h.report(&verdict{reason: reason, message: cause.Error()})
}

func (h health) restore() error { return h.report(&verdict{}) }

// withdraw removes a complaint that no observer will be asked about again.
func (h health) withdraw() {
	if h.reason != "" && !h.incomplete() {
		_ = h.report(nil) // no reason to keep an object
	}
}

// verdict is what one set has to say. It is zero if all is well.
type verdict struct{ reason, message string }

// verdicts holds the last verdict of each set of one object, by its field.
type verdicts struct {
	mu      sync.Mutex
	byField map[string]verdict
	// generation is the one that the last set was given. A set under spec raises it.
	generation int64
}

type verdictsKey struct{}

// report replaces this set's verdict, or with nil removes it. In a controller the condition
// follows once all sets have had their turn.
func (h health) report(v *verdict) error {
	if !h.kept {
		return nil
	}
	all := &verdicts{byField: map[string]verdict{}}
	if h.pass != nil {
		known, _ := h.pass.Memory().LoadOrStore(verdictsKey{}, all)
		all = known.(*verdicts)
	}
	all.mu.Lock()
	all.generation = h.generation
	if delete(all.byField, h.field); v != nil {
		all.byField[h.field] = *v
	}
	all.mu.Unlock()
	if h.pass == nil {
		return all.writeTo(h.object)
	}
	h.pass.AfterCall(all.writeTo)
	return nil
}

func (all *verdicts) writeTo(obj client.Object) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byField) == 0 {
		return status.Edit(obj, func(t status.Tree) { t.RemoveCondition(conditionType) })
	}
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: status.ReasonReconciled, ObservedGeneration: all.generation}
	var messages []string
	for _, name := range slices.Sorted(maps.Keys(all.byField)) {
		v := all.byField[name]
		if v.reason == "" {
			continue
		}
		if messages == nil || v.reason == reasonIncomplete {
			condition.Status, condition.Reason = metav1.ConditionTrue, v.reason
		}
		messages = append(messages, v.message)
	}
	condition.Message = strings.Join(messages, "\n")
	return status.Edit(obj, func(t status.Tree) { t.SetCondition(condition) })
}
