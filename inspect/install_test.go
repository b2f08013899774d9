package inspect_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"go.opentelemetry.io/otel"

	"github.com/ctrlkit/ctrlkit/inspect"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

func TestInstallFollowsTheSpecificationAndLogsWhatItIgnores(t *testing.T) {
	for variables, want := range map[string]struct {
		exports        int
		header, logged string
	}{
		"":                                                   {exports: 1, header: "traceparent"},
		"TRACES_SAMPLER=Always_Off":                          {},
		"TRACES_EXPORTER=NONE":                               {},
		"TRACES_EXPORTER=console,OTLP":                       {exports: 1, logged: "OTEL_TRACES_EXPORTER"},
		"BSP_MAX_QUEUE_SIZE=-1":                              {exports: 1, logged: "OTEL_BSP_MAX_QUEUE_SIZE"},
		"TRACES_SAMPLER=pigeon":                              {exports: 1, logged: "OTEL_TRACES_SAMPLER"},
		"PROPAGATORS=tracecontext,B3":                        {exports: 1, header: "x-b3-traceid"},
		"PROPAGATORS=pigeon":                                 {exports: 1, header: "traceparent", logged: "OTEL_PROPAGATORS"},
		"RESOURCE_ATTRIBUTES=team=shop,":                     {exports: 1, logged: "OTEL_RESOURCE_ATTRIBUTES"},
		"EXPORTER_OTLP_PROTOCOL=pigeon":                      {exports: 1, logged: "OTEL_EXPORTER_OTLP_PROTOCOL"},
		"TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=0":   {},
		"TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=25%": {exports: 1, logged: "OTEL_TRACES_SAMPLER_ARG"},
		"TRACES_SAMPLER=traceidratio TRACES_SAMPLER_ARG=NaN": {exports: 1, logged: "OTEL_TRACES_SAMPLER_ARG"},
	} {
		t.Run(variables, func(t *testing.T) {
			exports := make(chan string, 10)
			collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { exports <- req.URL.Path }))
			t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.URL+"/v1/traces")
			for _, variable := range strings.Fields(variables) {
				name, value, _ := strings.Cut(variable, "=")
				t.Setenv("OTEL_"+name, value)
			}
			var logged string
			in, shutdown, err := inspect.Install(logr.NewContext(t.Context(), funcr.New(func(_, line string) { logged += line }, funcr.Options{})), inspect.Options{})
			expect.NoError(t, err)
			p := page{in, t, otel.GetTracerProvider()}
			p.pass("a", "create", "done", "")
			expect.NoError(t, shutdown(t.Context()))
			if collector.Close(); len(exports) != want.exports || len(p.story("a").Passes[0].Spans) != 2 {
				t.Errorf("%d exports, and the page has %+v", len(exports), p.story("a"))
			}
			if headers := otel.GetTextMapPropagator().Fields(); want.header != "" && !slices.Contains(headers, want.header) {
				t.Errorf("it propagates %v", headers)
			}
			if (logged == "") != (want.logged == "") || !strings.Contains(logged, want.logged) {
				t.Errorf("it has logged %q", logged)
			}
		})
	}
}
