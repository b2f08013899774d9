package status

import (
	"context"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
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

	ReasonDependencyNotReady = "DependencyNotReady"
	ReasonInUse              = "InUse"
	ReasonPaused             = "Paused"
)

// IsOwnReason reports whether a reason is one of those.
func IsOwnReason(reason string) bool {
	return slices.Contains([]string{ReasonReconciled, ReasonPending, ReasonFailed, ReasonDeleting, ReasonDeleteFailed, ReasonDeleted, ReasonDependencyNotReady, ReasonInUse, ReasonPaused}, reason)
}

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

// validReason is the pattern of metav1.Condition.
var validReason = regexp.MustCompile(`^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$`)

// ReasonOr returns the author's reason, or the kit's own if there is none or the server
// would refuse it, which it logs.
func ReasonOr(ctx context.Context, reason, own string) string {
	if reason == "" {
		return own
	}
	if len(reason) > 1024 || !validReason.MatchString(reason) {
		logr.FromContextOrDiscard(ctx).Info("Ignoring a reason that the server would refuse: use one word in CamelCase", "reason", errkit.Cut(reason, 100))
		return own
	}
	return reason
}

// IsTrueOn reports whether a condition is True, and speaks of that generation as far as
// it or the status tells.
func (t Tree) IsTrueOn(conditionType string, generation int64) bool {
	condition := t.Condition(conditionType)
	observed, tells := condition[GenerationKey].(int64)
	if !tells {
		observed, tells = t[GenerationKey].(int64)
	}
	return condition["status"] == string(metav1.ConditionTrue) && (!tells || observed >= generation)
}

// Since returns when a condition of obj came to have a status, or zero if it has another or does not tell.
func Since(obj client.Object, conditionType, status string) (at time.Time) {
	if conditionType == "" {
		return at
	}
	tree, _ := Of(obj) // it was decoded from JSON
	if condition := tree.Condition(conditionType); condition["status"] == status {
		text, _ := condition[transitionKey].(string)
		at, _ = time.Parse(time.RFC3339, text)
	}
	return at
}

// SetCondition makes c the one condition of its type. A long message is cut,
// and the transition time moves only when the condition's status does.
func (t Tree) SetCondition(c metav1.Condition) {
	condition := map[string]any{
		"type":        c.Type,
		"status":      string(c.Status),
		"reason":      c.Reason,
		"message":     errkit.Cut(c.Message, maxMessage),
		transitionKey: time.Now().UTC().Format(time.RFC3339),
	}
	if c.ObservedGeneration != 0 {
		condition[GenerationKey] = c.ObservedGeneration
	}
	t.putConditions(c.Type, []any{condition})
}

// RemoveCondition removes the condition of a type, if there is one.
func (t Tree) RemoveCondition(conditionType string) { t.putConditions(conditionType, nil) }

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
	return err == nil && kept.Condition("Probe")["status"] == string(metav1.ConditionTrue)
}

// Restamp moves each observedGeneration that is at least since to generation.
func (t Tree) Restamp(since, generation int64) {
	for _, holder := range append([]any{map[string]any(t)}, t.conditions()...) {
		fields, _ := holder.(map[string]any)
		if observed, ok := fields[GenerationKey].(int64); ok && observed >= since {
			fields[GenerationKey] = generation
		}
	}
}

func (t Tree) conditions() []any {
	list, _ := t[conditionsKey].([]any)
	return list
}

func typeOf(condition any) string {
	fields, _ := condition.(map[string]any)
	name, _ := fields["type"].(string)
	return name
}

// ConditionsWithReason returns the conditions that give that reason.
func (t Tree) ConditionsWithReason(reason string) (found []map[string]any) {
	for _, condition := range t.conditions() {
		if fields, _ := condition.(map[string]any); fields["reason"] == reason {
			found = append(found, fields)
		}
	}
	return found
}

// Condition returns the first condition of a type, or nil.
func (t Tree) Condition(conditionType string) map[string]any {
	for _, condition := range t.conditions() {
		if typeOf(condition) == conditionType {
			return condition.(map[string]any)
		}
	}
	return nil
}

// conditionsOf lists the conditions of a type, of which a list without keys can hold several.
func (t Tree) conditionsOf(conditionType string) (found []any) {
	for _, condition := range t.conditions() {
		if typeOf(condition) == conditionType {
			found = append(found, condition)
		}
	}
	return found
}

// putConditions puts fresh in the places of the conditions of its type.
func (t Tree) putConditions(conditionType string, fresh []any) {
	old := t.conditionsOf(conditionType)
	if len(old) == 0 && len(fresh) == 0 {
		return
	}
	for _, item := range fresh {
		condition := item.(map[string]any)
		i := slices.IndexFunc(old, func(c any) bool { return c.(map[string]any)["status"] == condition["status"] })
		if i >= 0 && transitionOf(old[i]) != nil {
			condition[transitionKey] = transitionOf(old[i])
		}
	}
	var list []any
	for _, condition := range t.conditions() {
		if typeOf(condition) != conditionType {
			list = append(list, condition)
		} else if len(fresh) > 0 {
			list, fresh = append(list, fresh[0]), fresh[1:]
		}
	}
	list = append(list, fresh...)
	t[conditionsKey] = list
	if len(list) == 0 {
		delete(t, conditionsKey)
	}
}

func transitionOf(condition any) any { return condition.(map[string]any)[transitionKey] }

// sortConditions puts the conditions in the order of types, if those are all that t has.
func (t Tree) sortConditions(types []any) {
	if len(types) == 0 || len(types) != len(t.conditions()) {
		return
	}
	unplaced := byType(t)
	sorted := make([]any, len(types))
	for i, item := range types {
		name := item.(string)
		if len(unplaced[name]) == 0 {
			return
		}
		sorted[i], unplaced[name] = unplaced[name][0], unplaced[name][1:]
	}
	t[conditionsKey] = sorted
}

func (t Tree) conditionTypes() (types []any) {
	for _, condition := range t.conditions() {
		types = append(types, typeOf(condition))
	}
	return types
}

func isConditionList(value any) bool {
	list, ok := value.([]any)
	return value == nil || ok && !slices.ContainsFunc(list, func(c any) bool { return typeOf(c) == "" })
}

func diffConditions(changes []Change, from, to Tree) []Change {
	before, after := byType(from), byType(to)
	first, timeMoved := len(changes), false
	for _, condition := range slices.Concat(to.conditions(), from.conditions()) {
		name := typeOf(condition)
		if slices.EqualFunc(before[name], after[name], sameCondition) {
			timeMoved = timeMoved || !reflect.DeepEqual(before[name], after[name])
		} else {
			change := Change{Path: []string{conditionsKey, name}, condition: true}
			if len(after[name]) > 0 {
				change.Value = after[name]
			}
			changes = append(changes, change)
		}
		delete(before, name)
		delete(after, name)
	}
	// An author who removes a condition and appends it afresh on every pass has not
	// asked for a new order, and is told apart by the fresh time.
	if len(changes) == first && timeMoved {
		return changes
	}
	changed := Tree{conditionsKey: from.conditions()}
	changed.Apply(changes[first:]...)
	if order := to.conditionTypes(); !slices.Equal(changed.conditionTypes(), order) {
		changes = append(changes, Change{Path: []string{conditionsKey}, Value: order, order: true})
	}
	return changes
}

func byType(t Tree) map[string][]any {
	conditions := make(map[string][]any, len(t.conditions()))
	for _, condition := range t.conditions() {
		conditions[typeOf(condition)] = append(conditions[typeOf(condition)], condition)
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
