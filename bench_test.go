package ctrlkit_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/go-logr/logr"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// BenchmarkPass measures the kit's own cost, from queue to queue, of a pass that
// finds its finalizer and its Ready condition in place and sends no request.
func BenchmarkPass(b *testing.B) {
	for name, traces := range map[string]trace.TracerProvider{
		"tracing=off": noop.NewTracerProvider(),
		"tracing=on":  sdktrace.NewTracerProvider(sdktrace.WithSyncer(tracetest.NewNoopExporter())),
	} {
		b.Run(name, func(b *testing.B) { timePasses(b, traces, 0) })
	}
}

// BenchmarkScale times such a pass of an object that tracks many others.
func BenchmarkScale(b *testing.B) {
	for _, n := range []int{500, 5000} {
		b.Run(fmt.Sprint("tracked=", n), func(b *testing.B) { timePasses(b, noop.NewTracerProvider(), n) })
	}
}

func timePasses(b *testing.B, traces trace.TracerProvider, tracked int) {
	cluster := kittest.InMemory(b, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
	keys := make([]client.ObjectKey, tracked)
	for i := range keys {
		keys[i] = client.ObjectKey{Namespace: "default", Name: fmt.Sprint("tracked-", i)}
		if err := cluster.Client().Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: keys[i].Name}}); err != nil {
			b.Fatal(err)
		}
	}
	cfg, passes := usual(), make(chan struct{})
	cfg.Scheme, cfg.TracerProvider = testapi.Scheme(), traces
	c, err := ctrlkit.Start(logr.NewContext(b.Context(), logr.Discard()), cluster.Config(), funcs{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			if _, more := <-passes; !more {
				return ctrlkit.Done(), nil
			}
			for _, key := range keys {
				if err := req.Track(ctx, key, &corev1.ConfigMap{}); err != nil {
					return ctrlkit.Done(), err
				}
			}
			return ctrlkit.RequeueAfter(0), nil
		},
	}, cfg)
	if err != nil {
		b.Fatal(err)
	}
	if err := cluster.Client().Create(b.Context(), &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}); err != nil {
		b.Fatal(err)
	}
	passes <- struct{}{}
	passes <- struct{}{} // the first pass has written
	b.ReportAllocs()
	for b.Loop() {
		passes <- struct{}{}
	}
	close(passes)
	if err := c.Stop(b.Context()); err != nil || len(cluster.Writes()) != 2 {
		b.Fatalf("stop: %v; writes: %v", err, cluster.Writes())
	}
}
