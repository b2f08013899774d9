package status

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// isShownBy reports whether writing r to obj's status is known to change nothing. Most passes
// end so, and this finds it without JSON. It says no to all but a standard typed status.
func (r Report) isShownBy(obj client.Object) bool {
	if r.Condition.Type == "" {
		return true
	}
	conditions, generation, ok := standardFields(obj)
	if !ok || r.KeepOutcome || r.Pause != "" {
		return false
	}
	shows := func(conditionType string, status metav1.ConditionStatus, present bool) bool {
		want, count := r.Condition, 0
		want.Type, want.Status = conditionType, status
		for _, c := range conditions {
			if c.Type != conditionType {
				continue
			}
			want.LastTransitionTime = c.LastTransitionTime
			if c != want || c.LastTransitionTime.IsZero() {
				return false
			}
			count++
		}
		return present && count == 1 || !present && count == 0
	}
	if !shows(r.Condition.Type, r.Condition.Status, true) || slices.ContainsFunc(conditions, func(c metav1.Condition) bool { return c.Type == TypePaused }) {
		return false
	}
	return r.Condition.Type != TypeReady ||
		(generation == nil || *generation == r.Condition.ObservedGeneration) &&
			shows(TypeReconciling, metav1.ConditionTrue, r.Reconciling) && shows(TypeStalled, metav1.ConditionTrue, r.Stalled)
}

// layout is where a status struct has its conditions, and its observedGeneration if it has one.
type layout struct{ conditions, generation []int }

// layouts holds the layout of each status type. One that is not standard has no conditions.
var layouts sync.Map

func standardFields(obj client.Object) (conditions []metav1.Condition, generation *int64, ok bool) {
	field, ok := fieldOf(obj)
	if field = reflect.Indirect(field); !ok || field.Kind() != reflect.Struct {
		return nil, nil, false
	}
	cached, ok := layouts.Load(field.Type())
	if !ok {
		cached = layoutOf(field.Type())
		layouts.Store(field.Type(), cached)
	}
	l := cached.(layout)
	if l.conditions == nil {
		return nil, nil, false
	}
	if l.generation != nil {
		generation = field.FieldByIndex(l.generation).Addr().Interface().(*int64)
	}
	return *field.FieldByIndex(l.conditions).Addr().Interface().(*[]metav1.Condition), generation, true
}

func layoutOf(status reflect.Type) (l layout) {
	if reflect.PointerTo(status).Implements(reflect.TypeFor[json.Marshaler]()) {
		return layout{}
	}
	for _, field := range reflect.VisibleFields(status) {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case field.Anonymous && (name != "" || field.Type.Kind() != reflect.Struct):
			return layout{}
		case name == conditionsKey && field.Type == reflect.TypeFor[[]metav1.Condition]() && l.conditions == nil && field.IsExported():
			l.conditions = field.Index
		case name == GenerationKey && field.Type == reflect.TypeFor[int64]() && l.generation == nil && field.IsExported():
			l.generation = field.Index
		case name == conditionsKey, name == GenerationKey:
			return layout{}
		}
	}
	return l
}
