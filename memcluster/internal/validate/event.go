package validate

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// newEvent holds the limits that make a real server drop a recorder's event.
func newEvent(a at, e *eventsv1.Event) {
	a.child("eventTime").requiredIf(e.EventTime.IsZero(), "")
	oneOf(a.child("type"), &e.Type, corev1.EventTypeNormal, corev1.EventTypeWarning)
	a.child("reportingComponent").required(e.ReportingController, qualifiedName)
	const maxWord, maxNote = 128, 1024
	for _, word := range []struct{ name, value string }{{"reportingInstance", e.ReportingInstance}, {"action", e.Action}, {"reason", e.Reason}} {
		a.child(word.name).required(word.value)
		a.child(word.name).fits(len(word.value), maxWord)
	}
	a.child("message").fits(len(e.Note), maxNote)
}

func (a at) fits(size, limit int) {
	if size > limit {
		a.add(field.TooLong(a.path, "", limit))
	}
}
