// Package inspect shows what a controller is doing, and why an object is stuck, with no
// tracing backend. An [Inspector] serves a page, also as JSON. The state of each object comes
// from the controllers of the process, and its past from their spans.
//
// Its history is bounded, and neither the page nor an exporter that is down slows a pass.
// The page shows names, field paths and your own messages, so keep it from strangers.
//
// # Variables
//
// [Install] reads these, in any letter case, and logs and ignores a value that it does not understand.
//
//   - OTEL_EXPORTER_OTLP_ENDPOINT, and the exporter's other ones: also export; without it nothing leaves the process
//   - OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf, the default, or grpc
//   - OTEL_TRACES_SAMPLER, OTEL_TRACES_SAMPLER_ARG: thin out what is exported; the page still sees every pass
//   - OTEL_SERVICE_NAME, OTEL_RESOURCE_ATTRIBUTES: the default name is the program's
//   - OTEL_TRACES_EXPORTER: otlp or none
//   - OTEL_PROPAGATORS: tracecontext, baggage, b3, b3multi, jaeger, xray, ottrace or none
//   - OTEL_SDK_DISABLED: turns off all of it, the past on the page too
//
// # The page
//
// The list takes q, kind, namespace, state and offset. The other views are ?controller=NAME&uid=UID, with an object's
// last 30 passes, and ?trace=ID, with the 200 slowest spans of one. Add format=json to any. The page is read-only,
// needs no JavaScript and loads nothing from outside. It shows the keys of labels and of a Secret's data, but no value
// of any field.
//
// Times count from the condition's lastTransitionTime or from the deletion, and so outlast a restart. Of passes that
// repeat, the newest is kept, and the slowest if that took over 100 ms; a link to an earlier one leads to the newest,
// and says so by foldedTraceID. For room, the passes of departed objects are dropped first, then those of healthy ones.
// Only the kit's manager can tell that a watch is down.
//
// # Links
//
// A pass links to the trace of the pass in this process whose write woke it, and to that in the object's annotations
// tracing.k8s.io/traceparent and tracestate. When several changes wake one pass, its trigger, manager and link may each
// tell of another. On the kit's manager, requests carry the global propagator's headers.
package inspect
