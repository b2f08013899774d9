package observe

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/status"
)

// These are stored in clusters.
const (
	conditionType = "ConfigObservationDegraded"

	reasonObserverFailed = "ObserverFailed"
	reasonConflict       = "ObserversDisagree"
	reasonNotStored      = "NotStored"
	// reasonIncomplete outranks the others, since it is the only record that the
	// stored configuration has never been whole.
	reasonIncomplete = "Incomplete"
)

const (
	firstRetry, lastRetry = time.Second, 5 * time.Minute
	// steadyRetry is for a type that has no condition to tell the time by.
	steadyRetry = 10 * time.Second
)

// health is the condition as a pass found it.
type health struct {
	// kept is false for a type without conditions.
	kept       bool
	generation int64
	// The rest is zero unless the condition is True.
	reason, message string
	since           time.Time
}

func healthOf(obj client.Object) health {
	h := health{kept: status.HoldsConditions(obj), generation: obj.GetGeneration()}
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

func (h health) says(err error) bool { return h.message == err.Error() }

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

func (h health) degrade(obj client.Object, reason string, cause error) error {
	if h.incomplete() {
		reason = reasonIncomplete
	}
	return h.set(obj, metav1.Condition{Status: metav1.ConditionTrue, Reason: reason, Message: cause.Error()})
}

func (h health) restore(obj client.Object) error {
	return h.set(obj, metav1.Condition{Status: metav1.ConditionFalse, Reason: status.ReasonReconciled})
}

// withdraw removes a complaint that no observer will be asked about again.
func (h health) withdraw(obj client.Object) {
	if h.reason != "" && !h.incomplete() {
		_ = status.Edit(obj, func(t status.Tree) { t.RemoveCondition(conditionType) }) // no reason to keep an object
	}
}

func (h health) set(obj client.Object, condition metav1.Condition) error {
	if !h.kept {
		return nil
	}
	condition.Type, condition.ObservedGeneration = conditionType, h.generation
	return status.Edit(obj, func(t status.Tree) { t.SetCondition(condition) })
}
