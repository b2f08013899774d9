package memcluster

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
)

// The two Event APIs show the same objects. These are the fields that they name differently.
var renamedEventFields = []struct{ core, events string }{
	{"involvedObject", "regarding"},
	{"message", "note"},
	{"reportingComponent", "reportingController"},
	{"source", "deprecatedSource"},
	{"firstTimestamp", "deprecatedFirstTimestamp"},
	{"lastTimestamp", "deprecatedLastTimestamp"},
	{"count", "deprecatedCount"},
}

func toCoreEvent(obj *object) {
	for _, names := range renamedEventFields {
		rename(obj, names.events, names.core)
	}
	obj.Object = untyped(typedAs[corev1.Event](obj)) // the two types also differ in which empty fields they omit
}

func fromCoreEvent(obj *object) {
	for _, names := range renamedEventFields {
		rename(obj, names.core, names.events)
	}
	obj.Object = untyped(typedAs[eventsv1.Event](obj))
}

func rename(obj *object, from, to string) {
	if value, ok := obj.Object[from]; ok {
		obj.Object[to] = value
		delete(obj.Object, from)
	}
}

func coreEventFields() map[string]string {
	selectable := withReference(paths("reason type reportingComponent"), "involvedObject")
	selectable["source"] = "source.component"
	return selectable
}

func eventFields() map[string]string {
	return withReference(paths("reason type reportingController"), "regarding")
}

func withReference(selectable map[string]string, reference string) map[string]string {
	for name := range paths("kind namespace name uid apiVersion resourceVersion fieldPath") {
		selectable[reference+"."+name] = reference + "." + name
	}
	return selectable
}
