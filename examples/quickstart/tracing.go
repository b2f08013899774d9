package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
)

func newTracerProvider(ctx context.Context, printer sdktrace.SpanExporter) (*sdktrace.TracerProvider, error) {
	service, err := resource.New(ctx, resource.WithAttributes(attribute.String("service.name", "quickstart")), resource.WithFromEnv())
	if err != nil {
		return nil, err
	}
	// The story follows the printed traces, so none may be sampled away.
	opts := []sdktrace.TracerProviderOption{sdktrace.WithResource(service), sdktrace.WithSampler(sdktrace.AlwaysSample()), sdktrace.WithSyncer(printer)}
	if otlpSetting("ENDPOINT") != "" {
		exporter, err := newOTLPExporter(ctx)
		if err != nil {
			return nil, err
		}
		opts = append(opts, sdktrace.WithBatcher(exporter))
	}
	return sdktrace.NewTracerProvider(opts...), nil
}

func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

// newOTLPExporter picks the protocol; the exporters read the other variables.
func newOTLPExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	switch protocol := otlpSetting("PROTOCOL"); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q: use http/protobuf or grpc", protocol)
	}
}
