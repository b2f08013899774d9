package memcluster

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const maxBodyBytes = 3 << 20

// reply is the answer to a request. Its body is a *watcher, plain text in a string, or a value to send as JSON.
type reply struct {
	code int
	body any
}

type transport struct{ cluster *Cluster }

// RoundTrip answers on the caller's goroutine.
func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	r := &request{query: req.URL.Query(), manager: managerOf(req.UserAgent())}
	r.mediaType, _, _ = mime.ParseMediaType(req.Header.Get("Content-Type"))
	if req.Body != nil {
		var err error
		r.body, err = io.ReadAll(io.LimitReader(req.Body, maxBodyBytes+1))
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	answer, err := t.cluster.handle(req, r)
	if errors.Is(err, errClosed) {
		return nil, err
	}
	if err != nil {
		status := statusOf(err)
		answer = reply{int(status.Code), status}
	}
	return respond(req, answer, r.warnings)
}

func respond(req *http.Request, answer reply, warnings []string) (*http.Response, error) {
	resp := &http.Response{
		Status:     fmt.Sprintf("%d %s", answer.code, http.StatusText(answer.code)),
		StatusCode: answer.code,
		Proto:      "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header:  http.Header{"Content-Type": {runtime.ContentTypeJSON}},
		Request: req,
	}
	for _, text := range warnings {
		if header, err := utilnet.NewWarningHeader(299, "-", text); err == nil {
			resp.Header.Add("Warning", header)
		}
	}
	switch body := answer.body.(type) {
	case *watcher:
		resp.Body, resp.ContentLength = body.open(req.Context()), -1
	case string:
		resp.Header.Set("Content-Type", "text/plain; charset=utf-8")
		resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	default:
		data, err := marshal(body)
		if err != nil {
			return nil, err
		}
		resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
	}
	return resp, nil
}

func marshal(value any) ([]byte, error) {
	data, err := json.Marshal(value)
	return append(data, '\n'), err
}

func (c *Cluster) handle(req *http.Request, r *request) (reply, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return reply{}, errClosed
	}
	defer c.settle()

	if len(r.body) > maxBodyBytes {
		return reply{}, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxBodyBytes))
	}
	if req.Header.Get("Impersonate-User") != "" {
		return reply{}, unsupported("impersonation: it has no authorization")
	}
	var gv schema.GroupVersion
	segments := strings.Split(strings.Trim(req.URL.Path, "/"), "/")
	switch {
	case segments[0] == "api" && len(segments) > 2:
		gv, segments = schema.GroupVersion{Version: segments[1]}, segments[2:]
	case segments[0] == "apis" && len(segments) > 3:
		gv, segments = schema.GroupVersion{Group: segments[1], Version: segments[2]}, segments[3:]
	case req.Method == http.MethodGet:
		body, err := c.describe(segments)
		return reply{http.StatusOK, body}, err
	default:
		return reply{}, errNoSuchMethod
	}
	if err := r.negotiate(req.Header.Get("Accept")); err != nil {
		return reply{}, err
	}
	if gv.WithResource(segments[0]) == accessReviews && req.Method == http.MethodPost {
		return reviewAccess(r)
	}
	if err := c.route(r, gv, segments); err != nil {
		return reply{}, err
	}
	return c.dispatch(req.Method, r)
}

func (c *Cluster) dispatch(method string, r *request) (reply, error) {
	collection := r.name == ""
	placed := r.kind.clusterScoped || r.namespace != ""
	switch {
	case !placed && method != http.MethodGet && r.kind.custom != nil:
		return reply{}, errNoSuchPath
	case r.subresource == "scale":
		return c.serveScale(method, r)
	case r.subresource == "finalize" && method != http.MethodPut:
		return reply{}, errNoSuchMethod
	case method == http.MethodGet && collection:
		return c.serveList(r)
	case method == http.MethodGet:
		return c.serveGet(r)
	case method == http.MethodPost && collection && placed:
		return c.serveCreate(r)
	case method == http.MethodPut && !collection:
		return c.serveUpdate(r)
	case method == http.MethodPatch && !collection:
		return c.servePatch(r)
	case method == http.MethodDelete && !collection && r.subresource == "":
		return c.serveDelete(r)
	case method == http.MethodDelete && collection && placed && r.kind.resource() != namespaces:
		return c.serveDeleteCollection(r)
	}
	return reply{}, errNoSuchMethod
}
