package validate

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// event holds the rules of both Event APIs. One with an eventTime is of the new form.
func event(a at, e *corev1.Event, controllerField string) {
	own, its := e.Namespace, e.InvolvedObject.Namespace
	misplaced := own != cmp.Or(its, metav1.NamespaceDefault)
	if !e.EventTime.IsZero() {
		misplaced = misplaced && its == "" && own != metav1.NamespaceSystem
		a.child(controllerField).required(e.ReportingController, qualifiedName)
		const maxWord, maxNote = 128, 1024
		for _, word := range []struct{ name, value string }{{"reportingInstance", e.ReportingInstance}, {"action", e.Action}, {"reason", e.Reason}} {
			a.child(word.name).required(word.value)
			a.child(word.name).fits(len(word.value), maxWord)
		}
		a.child("message").fits(len(e.Message), maxNote)
	}
	a.child("involvedObject", "namespace").invalidIf(misplaced, its, "does not match event.namespace")
}

// newEvent adds the rules of events.k8s.io, which make a real server drop a recorder's event.
func newEvent(a at, e, old *eventsv1.Event) {
	event(a, &corev1.Event{
		ObjectMeta: e.ObjectMeta, InvolvedObject: e.Regarding, EventTime: e.EventTime, Message: e.Note,
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance, Action: e.Action, Reason: e.Reason,
	}, "reportingController")
	if series := e.Series; series != nil && (old == nil || !equality.Semantic.DeepEqual(series, old.Series)) {
		a.child("series", "count").invalidIf(series.Count < 2, "", "should be at least 2")
		a.child("series", "lastObservedTime").requiredIf(series.LastObservedTime.IsZero(), "")
	}
	if old != nil {
		return
	}
	a.child("eventTime").requiredIf(e.EventTime.IsZero(), "")
	oneOf(a.child("type"), &e.Type, corev1.EventTypeNormal, corev1.EventTypeWarning)
	unset := func(name string, is bool) { a.child(name).invalidIf(!is, "", "needs to be unset") }
	unset("firstTimestamp", e.DeprecatedFirstTimestamp.IsZero())
	unset("lastTimestamp", e.DeprecatedLastTimestamp.IsZero())
	unset("count", e.DeprecatedCount == 0)
	unset("source", e.DeprecatedSource == corev1.EventSource{})
}

func (a at) fits(size, limit int) {
	if size > limit {
		a.add(field.TooLong(a.path, "", limit))
	}
}
