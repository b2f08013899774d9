package status

import (
	"maps"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/redact"
)

const (
	conditionsKey = "conditions"
	transitionKey = "lastTransitionTime"
	// GenerationKey names the generation that a status or a condition speaks of.
	GenerationKey = "observedGeneration"

	// The standard schema allows 32,768; a graph may fill many conditions with
	// one error, and all of them must fit one object.
	maxMessage = 4096
)

// Reasons of the conditions that the kit keeps. They are stored in clusters.
const (
	ReasonReconciled   = "Reconciled"
	ReasonPending      = "Pending"
	ReasonFailed       = "Failed"
	ReasonDeleting     = "Deleting"
	ReasonDeleteFailed = "DeleteFailed"
	ReasonDeleted      = "Deleted"
)

// Reason picks the reason for the result of a pass or a step.
func Reason(deleting, pending bool, err error) string {
	switch {
	case deleting && err != nil:
		return ReasonDeleteFailed
	case deleting && pending:
		return ReasonDeleting
	case deleting:
		return ReasonDeleted
	case err != nil:
		return ReasonFailed
	case pending:
		return ReasonPending
	default:
		return ReasonReconciled
	}
}

// SetCondition adds or replaces the condition of c's type. A long message is cut,
// and the transition time moves only when the condition's status does.
func (t Tree) SetCondition(c metav1.Condition) {
	condition := map[string]any{
		"type":        c.Type,
		"status":      string(c.Status),
		"reason":      c.Reason,
		"message":     redact.Cut(c.Message, maxMessage),
		transitionKey: time.Now().UTC().Format(time.RFC3339),
	}
	if c.ObservedGeneration != 0 {
		condition[GenerationKey] = c.ObservedGeneration
	}
	t.putCondition(c.Type, condition)
}

// RemoveCondition removes the condition of a type, if there is one.
func (t Tree) RemoveCondition(conditionType string) { t.putCondition(conditionType, nil) }

// Edit runs edit on obj's status and stores the result in obj.
func Edit(obj client.Object, edit func(Tree)) error {
	tree, err := Of(obj)
	if err != nil {
		return err
	}
	if tree == nil {
		tree = Tree{}
	}
	edit(tree)
	return Set(obj, tree)
}

// HoldsConditions reports whether obj's type has a status.conditions list.
func HoldsConditions(obj client.Object) bool {
	probe, tree := obj.DeepCopyObject().(client.Object), Tree{}
	tree.SetCondition(metav1.Condition{Type: "Probe", Status: metav1.ConditionTrue})
	if Set(probe, tree) != nil {
		return false
	}
	kept, err := Of(probe)
	return err == nil && kept.condition("Probe")["status"] == string(metav1.ConditionTrue)
}

// Restamp moves each observedGeneration that is at least since to generation.
func (t Tree) Restamp(since, generation int64) {
	for _, holder := range append([]any{map[string]any(t)}, t.conditions()...) {
		object, _ := holder.(map[string]any)
		if observed, ok := object[GenerationKey].(int64); ok && observed >= since {
			object[GenerationKey] = generation
		}
	}
}

func (t Tree) conditions() []any {
	list, _ := t[conditionsKey].([]any)
	return list
}

func typeOf(condition any) string {
	object, _ := condition.(map[string]any)
	name, _ := object["type"].(string)
	return name
}

func (t Tree) indexOf(conditionType string) int {
	return slices.IndexFunc(t.conditions(), func(c any) bool { return typeOf(c) == conditionType })
}

func (t Tree) condition(conditionType string) map[string]any {
	if i := t.indexOf(conditionType); i >= 0 {
		return t.conditions()[i].(map[string]any)
	}
	return nil
}

func (t Tree) putCondition(conditionType string, condition map[string]any) {
	list, i := t.conditions(), t.indexOf(conditionType)
	switch {
	case condition == nil && i < 0:
		return
	case condition == nil:
		list = slices.Delete(list, i, i+1)
	case i < 0:
		list = append(list, condition)
	default:
		if old := list[i].(map[string]any); old["status"] == condition["status"] && old[transitionKey] != nil {
			condition[transitionKey] = old[transitionKey]
		}
		list[i] = condition
	}
	if t[conditionsKey] = list; len(list) == 0 {
		delete(t, conditionsKey)
	}
}

func isConditionList(value any) bool {
	list, ok := value.([]any)
	return value == nil || ok && !slices.ContainsFunc(list, func(c any) bool { return typeOf(c) == "" })
}

func diffConditions(changes []Change, from, to Tree) []Change {
	before, after := byType(from), byType(to)
	for _, condition := range slices.Concat(to.conditions(), from.conditions()) {
		name := typeOf(condition)
		if !sameCondition(before[name], after[name]) {
			changes = append(changes, Change{Path: []string{conditionsKey, name}, Value: after[name], condition: true})
		}
		delete(before, name)
		delete(after, name)
	}
	return changes
}

func byType(t Tree) map[string]any {
	conditions := make(map[string]any, len(t.conditions()))
	for _, condition := range t.conditions() {
		conditions[typeOf(condition)] = condition
	}
	return conditions
}

// sameCondition ignores the transition time: authors often set it on every pass.
func sameCondition(a, b any) bool {
	if reflect.DeepEqual(a, b) {
		return true
	}
	left, _ := a.(map[string]any)
	right, _ := b.(map[string]any)
	if left == nil || right == nil {
		return false
	}
	left, right = maps.Clone(left), maps.Clone(right)
	delete(left, transitionKey)
	delete(right, transitionKey)
	return reflect.DeepEqual(left, right)
}
