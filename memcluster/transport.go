package memcluster

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
)

// reply is the answer to a request. Its body is a *watcher, plain text in a string, bytes, or a value to send as JSON.
type reply struct {
	code int
	body any
}

type transport struct{ cluster *Cluster }

// RoundTrip answers on the caller's goroutine.
func (t transport) RoundTrip(req *http.Request) (*http.Response, error) {
	return t.cluster.answer(req, nil)
}

// answer takes the caller as identify does.
func (c *Cluster) answer(req *http.Request, caller user.Info) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		var err error
		body, err = io.ReadAll(io.LimitReader(req.Body, maxBodyBytes+1))
		if err := errors.Join(err, req.Body.Close()); err != nil {
			return nil, err
		}
	}
	for {
		if err := req.Context().Err(); err != nil {
			return nil, err
		}
		r := newRequest(req, body)
		r.user = caller
		answer, err := c.handle(req, r)
		switch {
		case errors.Is(err, errStale):
			continue
		case errors.Is(err, errClosed):
			return nil, err
		case err != nil && req.Context().Err() != nil:
			return nil, req.Context().Err() // it ended during the call to a webhook
		case err != nil:
			answer = failed(err)
		}
		if r.method != http.MethodGet {
			time.Sleep(c.settings.WriteTime)
		}
		return respond(req, answer, r.warnings)
	}
}

// ServeHTTP answers a request to the Kubernetes API, for a program in another process, such
// as kubectl. It asks for no credentials, so serve it on loopback only. A handler in front of it
// can name the caller, with [apirequest.WithUser]. A watch lasts until its client leaves or the
// cluster is closed; after Close, the answer is status 503.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	caller, _ := apirequest.UserFrom(r.Context())
	resp, err := c.answer(r, caller)
	if err != nil {
		resp, err = respond(r, failed(apierrors.NewServiceUnavailable(err.Error())), nil)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	defer resp.Body.Close()
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	var out io.Writer = w
	if resp.ContentLength < 0 {
		out = flusher{w}
		_, _ = out.Write(nil) // a client waits for the headers before the first event
	}
	_, _ = io.Copy(out, resp.Body) // this fails only when the client has left
}

// flusher sends each event of a watch at once.
type flusher struct{ w http.ResponseWriter }

func (f flusher) Write(p []byte) (int, error) {
	n, err := f.w.Write(p)
	return n, errors.Join(err, http.NewResponseController(f.w).Flush())
}

func failed(err error) reply {
	status := statusOf(err)
	return reply{int(status.Code), status}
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
	case []byte:
		resp.Header.Set("Content-Type", "application/octet-stream")
		resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	default:
		data, err := marshal(body)
		if err != nil {
			return nil, err
		}
		resp.Body, resp.ContentLength = io.NopCloser(bytes.NewReader(data)), int64(len(data))
	}
	return resp, nil
}
