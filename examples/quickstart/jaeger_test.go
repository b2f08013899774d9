//go:build jaeger

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const jaegerConfig = `
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {receivers: [otlp], exporters: [jaeger_storage_exporter]}
  telemetry:
    metrics: {level: none}
    logs: {level: error}
extensions:
  jaeger_storage:
    backends:
      memory:
        memory: {max_traces: 1000}
  jaeger_query:
    storage: {traces: memory}
    http: {endpoint: %q}
    grpc: {endpoint: %q}
receivers:
  otlp:
    protocols:
      http: {endpoint: %q}
      grpc: {endpoint: %q}
exporters:
  jaeger_storage_exporter: {trace_storage: memory}
`

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

// passes returns the tags of the root spans that Jaeger finds by a tag.
func passes(query, key, value string) (found []map[string]any, err error) {
	params := url.Values{"service": {"quickstart"}, "tags": {fmt.Sprintf(`{%q:%q}`, key, value)}}
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + query + "/api/traces?" + params.Encode())
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var reply struct {
		Data []struct {
			Spans []struct {
				OperationName string
				Tags          []struct {
					Key   string
					Value any
				}
			}
		}
	}
	err = json.NewDecoder(resp.Body).Decode(&reply)
	for _, trace := range reply.Data {
		for _, span := range trace.Spans {
			if span.OperationName == "reconcile Note" {
				tags := map[string]any{"spans": len(trace.Spans)}
				for _, tag := range span.Tags {
					tags[tag.Key] = tag.Value
				}
				found = append(found, tags)
			}
		}
	}
	return found, err
}

// TestJaegerFindsAnObjectsPassesByUID is run by `make jaeger`, which sets $JAEGER.
func TestJaegerFindsAnObjectsPassesByUID(t *testing.T) {
	query, overHTTP, overGRPC := freeAddress(t), freeAddress(t), freeAddress(t)
	config := filepath.Join(t.TempDir(), "jaeger.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, jaegerConfig, query, freeAddress(t), overHTTP, overGRPC), 0o600))
	jaeger := exec.CommandContext(t.Context(), os.Getenv("JAEGER"), "--config", config)
	jaeger.Env, jaeger.Stderr = []string{"OTEL_TRACES_SAMPLER=always_off"}, os.Stderr
	must(t, jaeger.Start())
	t.Cleanup(func() { _ = jaeger.Wait() }) // killed by the context
	until := func(holds func() bool) {
		t.Helper()
		must(t, wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil }))
	}
	until(func() bool { _, err := passes(query, "ready", "yet"); return err == nil })

	for protocol, endpoint := range map[string]string{"http/protobuf": overHTTP, "grpc": overGRPC} {
		cmd := program(t)
		cmd.Env = append(cmd.Env, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=quickstart")
		namespace := wantWholeStory(t, cmd, "in-memory")
		var found []map[string]any
		until(func() bool { found, _ = passes(query, "resource.namespace", namespace); return len(found) >= 5 })

		if failed, err := passes(query, "reconcile.reason", "Failed"); err != nil || len(failed) == 0 || failed[0]["reconcile.outcome"] != "error" {
			t.Errorf("by reason, Jaeger returned %v, %v", failed, err)
		}
		uid := fmt.Sprint(found[0]["resource.uid"])
		found, err := passes(query, "resource.uid", uid)
		must(t, err)
		var seen []string
		for _, tags := range found {
			seen = append(seen, fmt.Sprint(tags["reconcile.trigger"], " ", tags["reconcile.path"]))
			t.Logf("%s resource.uid=%s: %s, %v, %v spans", protocol, uid, seen[len(seen)-1], tags["reconcile.outcome"], tags["spans"])
		}
		if !slices.Contains(seen, "create create_or_update") || !slices.Contains(seen, "update delete") {
			t.Errorf("Jaeger returned %v", seen)
		}
	}
}
