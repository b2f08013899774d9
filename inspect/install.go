package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/contrib/propagators/autoprop"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/ctrlkit/ctrlkit/internal/telemetry"
)

// Install makes an Inspector, and a global tracer provider and propagator that also export
// as the OTEL_* variables say. Without an endpoint, or OTEL_TRACES_EXPORTER=otlp, nothing
// leaves the process. A sampler thins out what is exported, and not what the Inspector sees.
//
// As the OpenTelemetry specification asks, a variable with a value that is not understood is logged and ignored.
// The error is that of ctx, if it has ended.
//
// Call shutdown after the controllers have stopped, to send the last spans.
func Install(ctx context.Context, opts Options) (in *Inspector, shutdown func(context.Context) error, err error) {
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	in = New(opts)
	if setting("OTEL_SDK_DISABLED") == "true" {
		return in, in.Shutdown, nil
	}
	sampler, samplerErr := samplerFromEnv()
	propagator, propagatorErr := propagatorFromEnv()
	exporter, exporterErr := exporterFromEnv(ctx)
	service, serviceErr := resource.New(ctx, resource.WithTelemetrySDK(),
		resource.WithAttributes(attribute.String("service.name", filepath.Base(os.Args[0]))), resource.WithFromEnv())
	if serviceErr != nil {
		serviceErr = fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: use key=value, with commas between: %w", serviceErr)
	}
	batching, batchingErr := batchingFromEnv()
	for _, err := range []error{samplerErr, propagatorErr, exporterErr, serviceErr, batchingErr} {
		if err != nil {
			telemetry.LoggerFor(ctx).Error(err, "Ignoring a setting of OpenTelemetry")
		}
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithResource(service), sdktrace.WithSampler(recordAll{sampler}), sdktrace.WithSpanProcessor(in))
	if exporter != nil {
		provider.RegisterSpanProcessor(sdktrace.NewBatchSpanProcessor(exporter, batching...)) // which drops spans rather than wait
	}
	otel.SetTracerProvider(provider)
	otel.SetTextMapPropagator(propagator)
	return in, provider.Shutdown, nil
}

// setting reads a variable whose letter case does not matter.
func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

// settings reads one that is a list.
func settings(name string) []string {
	return strings.FieldsFunc(setting(name), func(r rune) bool { return r == ',' || r == ' ' })
}

// recordAll records the spans that its sampler would drop. An exporter skips those.
type recordAll struct{ sdktrace.Sampler }

func (r recordAll) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	result := r.Sampler.ShouldSample(p)
	result.Decision = max(result.Decision, sdktrace.RecordOnly)
	return result
}

// samplerFromEnv repeats the SDK, which does not hand out the sampler that it reads. Like
// the two below, it returns the default beside an error.
func samplerFromEnv() (sampler sdktrace.Sampler, err error) {
	whole := cmp.Or(setting("OTEL_TRACES_SAMPLER"), "parentbased_always_on")
	name, parentBased := strings.CutPrefix(whole, "parentbased_")
	switch name {
	case "always_on":
		sampler = sdktrace.AlwaysSample()
	case "always_off":
		sampler = sdktrace.NeverSample()
	case "traceidratio":
		text := cmp.Or(setting("OTEL_TRACES_SAMPLER_ARG"), "1")
		ratio, parseErr := strconv.ParseFloat(text, 64)
		if inRange := ratio >= 0 && ratio <= 1; parseErr != nil || !inRange {
			ratio, err = 1, fmt.Errorf("OTEL_TRACES_SAMPLER_ARG is %q: use a number from 0 to 1", text)
		}
		sampler = sdktrace.TraceIDRatioBased(ratio)
	default:
		sampler, parentBased = sdktrace.AlwaysSample(), true
		err = fmt.Errorf("OTEL_TRACES_SAMPLER is %q: use always_on, always_off or traceidratio, with or without parentbased_", whole)
	}
	if parentBased {
		sampler = sdktrace.ParentBased(sampler)
	}
	return sampler, err
}

func propagatorFromEnv() (propagation.TextMapPropagator, error) {
	names := settings("OTEL_PROPAGATORS")
	propagator, err := autoprop.TextMapPropagator(names...)
	if propagator == nil || len(names) == 0 {
		propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	if err != nil {
		err = fmt.Errorf("OTEL_PROPAGATORS: use tracecontext, baggage, b3, b3multi, jaeger, xray, ottrace or none: %w", err)
	}
	return propagator, err
}

func otlpSetting(name string) string {
	return cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_"+name), setting("OTEL_EXPORTER_OTLP_"+name))
}

// exporterFromEnv picks the protocol; the exporters read the other variables. It returns nil for none.
func exporterFromEnv(ctx context.Context) (exporter sdktrace.SpanExporter, err error) {
	names := settings("OTEL_TRACES_EXPORTER")
	if slices.ContainsFunc(names, func(name string) bool { return name != "otlp" && name != "none" }) {
		err = fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp or none", strings.Join(names, ","))
	}
	if !slices.Contains(names, "otlp") && (slices.Contains(names, "none") || otlpSetting("ENDPOINT") == "") {
		return nil, err
	}
	var transport otlptrace.Client
	switch protocol := otlpSetting("PROTOCOL"); protocol {
	case "grpc":
		transport = otlptracegrpc.NewClient()
	default:
		err = errors.Join(err, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q: use http/protobuf or grpc", protocol))
		fallthrough
	case "", "http/protobuf":
		transport = otlptracehttp.NewClient()
	}
	exporter, startErr := otlptrace.New(ctx, transport)
	if startErr != nil {
		return nil, errors.Join(err, startErr)
	}
	return exporter, err
}

// batchingFromEnv overrides the sizes over which the SDK would panic.
func batchingFromEnv() ([]sdktrace.BatchSpanProcessorOption, error) {
	for _, name := range []string{"OTEL_BSP_MAX_QUEUE_SIZE", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE"} {
		if strings.HasPrefix(setting(name), "-") {
			return []sdktrace.BatchSpanProcessorOption{
				sdktrace.WithMaxQueueSize(sdktrace.DefaultMaxQueueSize), sdktrace.WithMaxExportBatchSize(sdktrace.DefaultMaxExportBatchSize),
			}, fmt.Errorf("%s is %q: use a number above 0", name, setting(name))
		}
	}
	return nil, nil
}
