package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

// Install makes an Inspector, and a global tracer provider and propagator that also export
// as the OTEL_* variables say. Without an endpoint, or OTEL_TRACES_EXPORTER=otlp, nothing
// leaves the process. A sampler thins out what is exported, and not what the Inspector sees.
//
// Call shutdown after the controllers have stopped, to send the last spans.
func Install(ctx context.Context, opts Options) (in *Inspector, shutdown func(context.Context) error, err error) {
	in = New(opts)
	if strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") {
		return in, in.Shutdown, nil
	}
	sampler, samplerErr := samplerFromEnv()
	propagator, propagatorErr := propagatorFromEnv()
	service, serviceErr := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", filepath.Base(os.Args[0]))), resource.WithFromEnv())
	if err := errors.Join(samplerErr, propagatorErr, serviceErr); err != nil {
		return nil, nil, err
	}
	exporter, err := exporterFromEnv(ctx)
	if err != nil {
		return nil, nil, err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithSampler(recordAll{sampler}), sdktrace.WithSpanProcessor(in))
	if exporter != nil {
		provider.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(exporter)) // which drops spans rather than wait
	}
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagator)
	return in, provider.Shutdown, nil
}

// recordAll records the spans that its sampler would drop. An exporter skips those.
type recordAll struct{ sdktrace.Sampler }

func (r recordAll) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	result := r.Sampler.ShouldSample(p)
	result.Decision = max(result.Decision, sdktrace.RecordOnly)
	return result
}

// samplerFromEnv repeats the SDK, which does not hand out the sampler that it reads.
func samplerFromEnv() (sampler sdktrace.Sampler, err error) {
	setting := cmp.Or(strings.ToLower(os.Getenv("OTEL_TRACES_SAMPLER")), "parentbased_always_on")
	name, parentBased := strings.CutPrefix(setting, "parentbased_")
	switch name {
	case "always_on":
		sampler = sdktrace.AlwaysSample()
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		text := cmp.Or(os.Getenv("OTEL_TRACES_SAMPLER_ARG"), "1")
		ratio, err := strconv.ParseFloat(text, 64)
		if err != nil || ratio < 0 || ratio > 1 {
			return nil, fmt.Errorf("OTEL_TRACES_SAMPLER_ARG is %q: use a number from 0 to 1", text)
		}
		sampler = sdktrace.TraceIDRatioBased(ratio)
	default:
		return nil, fmt.Errorf("OTEL_TRACES_SAMPLER is %q: use always_on, always_off or traceidratio, with or without parentbased_", setting)
	}
	if parentBased {
		return sdktrace.ParentBased(sampler), nil
	}
	return sampler, nil
}

func propagatorFromEnv() (propagation.TextMapPropagator, error) {
	var all []propagation.TextMapPropagator
	for name := range strings.SplitSeq(cmp.Or(os.Getenv("OTEL_PROPAGATORS"), "tracecontext,baggage"), ",") {
		switch strings.TrimSpace(name) {
		case "tracecontext":
			all = append(all, propagation.TraceContext{})
		case "baggage":
			all = append(all, propagation.Baggage{})
		case "none":
		default:
			return nil, fmt.Errorf("OTEL_PROPAGATORS has %q: use tracecontext, baggage or none, or set up a provider with inspect.New", name)
		}
	}
	return propagation.NewCompositeTextMapPropagator(all...), nil
}

func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// exporterFromEnv picks the protocol; the exporters read the other variables.
func exporterFromEnv(ctx context.Context) (sdktrace.SpanExporter, error) {
	switch name := os.Getenv("OTEL_TRACES_EXPORTER"); {
	case name == "none", name == "" && otlpSetting("ENDPOINT") == "":
		return nil, nil
	case name != "" && name != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp or none", name)
	}
	switch protocol := otlpSetting("PROTOCOL"); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q: use http/protobuf or grpc", protocol)
	}
}
