package observe

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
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
	record     *object.Record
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
	h := health{object: obj, pass: link.PassOf(req), record: link.RecordOf(req), field: f.String(), generation: obj.GetGeneration(), kept: status.HoldsConditions(obj)}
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

// incomplete reports whether this set's configuration may not be whole. The condition is shared, so it
// counts only until the set has spoken for itself.
func (h health) incomplete() bool {
	return cmp.Or(object.Recall[memory](h.record).verdicts[h.field].reason, h.reason) == reasonIncomplete
}

// says reports whether this failure has been told of, by this process or in the condition.
func (h health) says(err error) bool {
	return h.message == err.Error() || object.Recall[memory](h.record).verdicts[h.field].message == err.Error()
}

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
	return h.report(verdict{reason: reason, message: cause.Error()})
}

func (h health) restore() error { return h.report(verdict{reason: status.ReasonReconciled}) }

// withdraw removes a complaint that no observer will be asked about again.
func (h health) withdraw(blank bool) {
	if h.reason != "" && (blank || !h.incomplete()) {
		_ = h.report(verdict{}) // no reason to keep an object
	}
}

// verdict is what one set has to say. It is zero for nothing.
type verdict struct{ reason, message string }

// memory is what the sets of one object remember, by their fields.
type memory struct {
	verdicts    map[string]verdict
	alterations map[string]alteration
}

// report replaces this set's verdict. In a controller the condition follows once all sets have had their turn.
func (h health) report(v verdict) error {
	if !h.kept {
		return nil
	}
	object.Remember(h.record, func(m *memory) { m.verdicts = object.With(m.verdicts, h.field, v) })
	if h.pass == nil {
		return h.writeTo(h.object)
	}
	h.pass.AfterCall(h.writeTo)
	return nil
}

func (h health) writeTo(obj client.Object) error {
	verdicts := object.Recall[memory](h.record).verdicts
	if len(verdicts) == 0 {
		return status.Edit(obj, func(t status.Tree) { t.RemoveCondition(conditionType) })
	}
	condition := metav1.Condition{Type: conditionType, Status: metav1.ConditionFalse, Reason: status.ReasonReconciled, ObservedGeneration: h.generation}
	var messages []string
	for _, name := range slices.Sorted(maps.Keys(verdicts)) {
		v := verdicts[name]
		if v.reason == status.ReasonReconciled {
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
