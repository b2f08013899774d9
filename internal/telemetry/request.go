package telemetry

import (
	"context"
	"encoding/json"
	"errors"
	"net/http/httptrace"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

type request struct {
	verb, subresource string
	object            runtime.Object
	key               client.ObjectKey
	dryRun            bool
}

// record runs send under a span, or under none if the pass is not recorded.
func (r request) record(ctx context.Context, scheme *runtime.Scheme, send func(context.Context) error) error {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return send(ctx)
	}
	ctx, span := r.start(ctx, r.kindIn(scheme), time.Now())
	err := send(ctx)
	endRequest(span, err)
	return err
}

// recordIfSent is record for a read that the cache may answer.
func (r request) recordIfSent(ctx context.Context, scheme *runtime.Scheme, send func(context.Context) error) error {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return send(ctx)
	}
	return r.recordOnceBegun(ctx, r.kindIn(scheme), func(begin func()) error {
		return send(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { begin() }}))
	})
}

// RecordIfSlow gives a read of a cache a span if it has to wait.
func RecordIfSlow(ctx context.Context, verb, kind string, key client.ObjectKey, read func() error) error {
	if !trace.SpanFromContext(ctx).IsRecording() {
		return read()
	}
	return request{verb: verb, key: key}.recordOnceBegun(ctx, kind, func(func()) error { return read() })
}

// slowRead is how long a read may wait for a cache before it gets a span, so that one that hangs can be seen.
const slowRead = 2 * time.Second

// recordOnceBegun starts the span when read calls begin, or is slow, and else has none.
func (r request) recordOnceBegun(ctx context.Context, kind string, read func(begin func()) error) error {
	var once sync.Once
	var span trace.Span
	began := time.Now()
	begin := func() { once.Do(func() { _, span = r.start(ctx, kind, began) }) }
	defer time.AfterFunc(slowRead, begin).Stop()
	err := read(begin)
	if once.Do(func() {}); span != nil {
		endRequest(span, err)
	}
	return err
}

func (r request) kindIn(scheme *runtime.Scheme) string {
	gvk, _ := apiutil.GVKForObject(r.object, scheme) // if unknown, the request fails and says so
	if r.verb == "list" {
		return strings.TrimSuffix(gvk.Kind, "List")
	}
	return gvk.Kind
}

func (r request) start(ctx context.Context, kind string, at time.Time) (context.Context, trace.Span) {
	name := r.verb + " " + kind
	attrs := []attribute.KeyValue{RequestVerb.String(r.verb), attribute.String("request.kind", kind)}
	if r.subresource != "" {
		name += "/" + r.subresource
		attrs = append(attrs, attribute.String("request.subresource", r.subresource))
	}
	if r.dryRun {
		attrs = append(attrs, DryRun.Bool(true))
	}
	if r.key.Namespace != "" {
		attrs = append(attrs, attribute.String("request.namespace", r.key.Namespace))
	}
	if r.key.Name != "" {
		attrs = append(attrs, RequestName.String(r.key.Name))
	}
	if fields, _ := ctx.Value(changedFieldsKey{}).([]string); len(fields) > 0 && r.verb == "apply" {
		attrs = append(attrs, ChangedFields.StringSlice(fields[:min(len(fields), maxListed)]))
	}
	return trace.SpanFromContext(ctx).TracerProvider().Tracer(Scope).Start(ctx, name,
		trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attrs...), trace.WithTimestamp(at))
}

// endRequest leaves the error's text out, since the server may quote what was sent.
func endRequest(span trace.Span, err error) {
	var refusal apierrors.APIStatus
	if errors.As(err, &refusal) {
		span.SetAttributes(StatusCode.Int(int(refusal.Status().Code)))
	}
	// These are answers, and the caller decides whether they are failures.
	expected := apierrors.IsNotFound(err) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
	if err != nil && !expected {
		span.SetStatus(codes.Error, TypeOf(err))
		span.SetAttributes(ErrorType.String(TypeOf(err)))
	}
	span.End()
}

// Reader is a traced reader of the server.
type Reader struct {
	Live   client.Reader
	Scheme *runtime.Scheme
}

// Get implements client.Reader.
func (r Reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	return request{verb: "get", object: obj, key: key}.record(ctx, r.Scheme, func(ctx context.Context) error {
		return r.Live.Get(ctx, key, obj, opts...)
	})
}

// List implements client.Reader.
func (r Reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	return request{verb: "list", object: list}.record(ctx, r.Scheme, func(ctx context.Context) error {
		return r.Live.List(ctx, list, opts...)
	})
}

// identify reads the kind and name of an apply configuration, which
// has no accessors common to all its forms.
func identify(config runtime.ApplyConfiguration, into *metav1.PartialObjectMetadata) {
	if obj, ok := config.(client.Object); ok {
		into.SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
		into.Name, into.Namespace, into.ResourceVersion = obj.GetName(), obj.GetNamespace(), obj.GetResourceVersion()
	} else if data, err := json.Marshal(config); err == nil {
		_ = json.Unmarshal(data, into) // what does not decode here, the server refuses
	}
}
