package external

import (
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/status"
)

// In format 1 an intent is a condition with this reason, and a message that ends in its deadline.
const (
	conditionReason = "CreateBegun"
	conditionPrefix = "no further create before "
)

// honourConditions returns how long the intents of format 1 have yet to run, and has those removed that
// have run out. Nothing says which resource such a condition is for, so each counts for all of the object's.
func (e *entry) honourConditions(lag time.Duration) (wait time.Duration) {
	tree, _ := status.Of(e.object) // a status that does not encode is reported by its save
	for _, condition := range tree.ConditionsWithReason(conditionReason) {
		if condition["status"] != "True" {
			continue
		}
		message, _ := condition["message"].(string)
		until, err := time.Parse(time.RFC3339, strings.TrimPrefix(message, conditionPrefix))
		if err != nil {
			// Someone has reworded it. The time of the condition is the next best thing.
			since, _ := condition["lastTransitionTime"].(string)
			until, _ = time.Parse(time.RFC3339, since)
			until = until.Add(defaultCreateTimeout + lag)
		}
		left := time.Until(until)
		if wait = max(wait, left); left <= 0 && e.pass != nil {
			conditionType, _ := condition["type"].(string)
			e.pass.AfterCall(func(obj client.Object) error {
				return status.Edit(obj, func(tree status.Tree) { tree.RemoveCondition(conditionType) })
			})
		}
	}
	return wait
}
