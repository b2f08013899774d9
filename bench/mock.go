package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

// mock serves settled Widgets to an operator that restarts. A real server would take
// half an hour to fill, and then compete with the operator for the processors.
type mock struct {
	objects int
	// streams says whether it answers a request for a streamed list.
	streams bool
}

// restart runs one operator against a mock until every object has had its first pass.
func (c *cluster) restart(ctx context.Context, s scenario, how style) (result sample, err error) {
	server := httptest.NewServer(mock{objects: s.objects, streams: s.streamed}.handler())
	defer server.Close()
	kubeconfig, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"mock": {Server: server.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"mock": {Cluster: "mock"}},
		CurrentContext: "mock",
	})
	if err != nil {
		return result, err
	}
	err = c.with(ctx, s, job{Style: how, Kubeconfig: kubeconfig, WatchPeak: true}, "restart", func(d deployment) (err error) {
		if result.settled, err = d.settle(ctx, s, func(context.Context, scenario) error { return nil }); err != nil {
			return err
		}
		result.restart, _, err = d.ask(query{Memory: true})
		if err == nil && (result.restart.Cached != s.objects || result.restart.Writes > 0) {
			err = errors.New("the operator did not find every object settled")
		}
		return err
	})
	return result, err
}

func (m mock) handler() http.Handler {
	version := metav1.GroupVersionForDiscovery{GroupVersion: testapi.GroupVersion.String(), Version: testapi.GroupVersion.Version}
	mux := http.NewServeMux()
	mux.Handle("GET /version", serveJSON(map[string]string{"major": "1", "minor": "34"}))
	mux.Handle("GET /api", serveJSON(metav1.APIVersions{}))
	mux.Handle("GET /apis", serveJSON(metav1.APIGroupList{Groups: []metav1.APIGroup{
		{Name: testapi.GroupVersion.Group, Versions: []metav1.GroupVersionForDiscovery{version}, PreferredVersion: version},
	}}))
	mux.Handle("GET /apis/"+version.GroupVersion, serveJSON(metav1.APIResourceList{GroupVersion: version.GroupVersion, APIResources: []metav1.APIResource{
		{Name: "widgets", Kind: "Widget", Namespaced: true}, {Name: "widgets/status", Kind: "Widget", Namespaced: true},
	}}))
	mux.HandleFunc("GET /apis/"+version.GroupVersion+"/widgets", m.serveWidgets)
	return mux
}

func serveJSON[T any](value T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // the operator reports a broken reply
	}
}

// serveWidgets pages a list as a server does, which ignores the limit at version 0.
func (m mock) serveWidgets(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Has("sendInitialEvents") && !m.streams {
		http.Error(w, "lists are not streamed", http.StatusUnprocessableEntity)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	out := bufio.NewWriterSize(w, 1<<16)
	kind, metadataOnly := `"apiVersion":"`+testapi.GroupVersion.String()+`","kind":"Widget`, strings.Contains(r.Header.Get("Accept"), "PartialObjectMetadata")
	if metadataOnly {
		kind = `"apiVersion":"meta.k8s.io/v1","kind":"PartialObjectMetadata`
	}
	from, _ := strconv.Atoi(query.Get("continue"))
	limit, _ := strconv.Atoi(query.Get("limit"))
	to, next := m.objects, ""
	switch {
	case query.Has("labelSelector"):
		to = 0 // no object has a label
	case limit > 0 && from+limit < to && query.Get("resourceVersion") != "0":
		to, next = from+limit, strconv.Itoa(from+limit)
	}

	if query.Get("watch") != "true" {
		fmt.Fprintf(out, `{%sList","metadata":{"resourceVersion":"%d","continue":%q},"items":[`, kind, m.objects, next)
		for i := from; i < to; i++ {
			fmt.Fprint(out, settledWidget(i, kind, metadataOnly), strings.Repeat(",", min(1, to-1-i)))
		}
		fmt.Fprint(out, "]}")
		_ = out.Flush()
		return
	}
	if query.Has("sendInitialEvents") {
		for i := range to {
			fmt.Fprintf(out, `{"type":"ADDED","object":%s}`+"\n", settledWidget(i, kind, metadataOnly))
		}
		fmt.Fprintf(out, `{"type":"BOOKMARK","object":{%s","metadata":{"resourceVersion":"%d","annotations":{%q:"true"}}}}`+"\n", kind, m.objects, metav1.InitialEventsAnnotationKey)
	}
	_ = out.Flush()
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

// settledWidget is what a server stores after a person's create and the kit's first pass.
func settledWidget(i int, kind string, metadataOnly bool) string {
	const (
		entry  = `"apiVersion":"test.ctrlkit.dev/v1","fieldsType":"FieldsV1","time":"2026-01-01T%02[3]d:%02[4]d:%02[5]dZ"`
		fields = `[{` + entry + `,"fieldsV1":{"f:metadata":{"f:finalizers":{"v:\"` + finalizer + `\"":{}}}},"manager":"ctrlkit.dev/finalizer/` + finalizer + `","operation":"Apply"},` +
			`{` + entry + `,"fieldsV1":{"f:status":{".":{},"f:conditions":{".":{},"k:{\"type\":\"Ready\"}":{".":{},"f:lastTransitionTime":{},"f:message":{},"f:observedGeneration":{},` +
			`"f:reason":{},"f:status":{},"f:type":{}}},"f:observedGeneration":{},"f:value":{}}},"manager":"bench","operation":"Update","subresource":"status"},` +
			`{` + entry + `,"fieldsV1":{"f:spec":{".":{},"f:value":{}}},"manager":"user","operation":"Update"}]`
		metadata = `{%[1]s","metadata":{"creationTimestamp":"2026-01-01T%02[3]d:%02[4]d:%02[5]dZ","finalizers":["` + finalizer + `"],"generation":1,"managedFields":` + fields +
			`,"name":"widget-%06[2]d","namespace":"` + namespace + `","resourceVersion":"%[2]d","uid":"00000000-0000-4000-8000-%012[2]d"}`
		rest = `,"spec":{"value":"first"},"status":{"conditions":[{"lastTransitionTime":"2026-01-01T00:00:00Z","message":"","observedGeneration":1,` +
			`"reason":"Reconciled","status":"True","type":"Ready"}],"observedGeneration":1,"value":"first"}`
	)
	text := fmt.Sprintf(metadata, kind, i+1, i/3600%24, i/60%60, i%60)
	if metadataOnly {
		return text + "}"
	}
	return text + rest + "}"
}
