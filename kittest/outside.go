package kittest

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/ctrlkit/ctrlkit/kittest/internal/run"
)

// Outside makes the changes to a fake external system places for faults, as
// writes to the cluster are. Make one in newTrial, and give it to the fakes and
// to [Trial]. The zero value works, also without Explore, and is safe for concurrent use.
type Outside struct {
	line run.Outside
}

// Do calls effect, which changes the fake, and returns its error. Under a fault
// it returns an error of its own, either in place of effect or after it.
//
// name says what is done, such as "create bucket", and names the subtests. ctx
// must be the caller's own: if that has ended, or belongs to an operator that
// has crashed, effect is not called. A call with the context of a step or of
// Check meets no fault. Do takes fake time, so hold no mutex around it; lock inside effect.
func (o *Outside) Do(ctx context.Context, name string, effect func() error) error {
	if name == "" || effect == nil {
		return errors.New("kittest: Outside.Do needs a name and an effect")
	}
	return o.line.Do(ctx, name, effect)
}

// Transport serves requests from h, with no socket. Each request but GET and HEAD is
// a Do that is named for its method and path, and a fault reaches the client as a network error.
func (o *Outside) Transport(h http.Handler) http.RoundTripper {
	return outsideTransport{outside: o, handler: h}
}

type outsideTransport struct {
	outside *Outside
	handler http.Handler
}

func (t outsideTransport) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	if req.Body != nil {
		defer req.Body.Close()
	}
	if t.handler == nil {
		return nil, errors.New("kittest: Outside.Transport needs a handler, and got nil")
	}
	effect := func() error {
		resp = serve(t.handler, req) //nolint:bodyclose // it is in memory, and is returned
		return nil
	}
	if req.Method != "" && req.Method != http.MethodGet && req.Method != http.MethodHead {
		err = t.outside.Do(req.Context(), req.Method+" "+req.URL.Path, effect)
	} else if err = t.outside.line.Admit(req.Context()); err == nil {
		err = effect()
	}
	if err != nil {
		return nil, err
	}
	return resp, nil
}

// serve gives h a client's request as a server would see it.
func serve(h http.Handler, req *http.Request) *http.Response {
	received := req.Clone(req.Context())
	received.RequestURI, received.Host = req.URL.RequestURI(), cmp.Or(req.Host, req.URL.Host)
	received.Method = cmp.Or(req.Method, http.MethodGet)
	if received.Body == nil {
		received.Body = http.NoBody
	}
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, received)
	resp := recorder.Result()
	resp.Request = req
	return resp
}

// Wrap is for the rest.Config of a second cluster, as in config.Wrap(outside.Wrap). Each write
// to that cluster is then a Do that is named for its method and path. Reads and watches pass as they are.
func (o *Outside) Wrap(next http.RoundTripper) http.RoundTripper { return outsideCluster{o, next} }

type outsideCluster struct {
	outside *Outside
	next    http.RoundTripper
}

func (c outsideCluster) RoundTrip(req *http.Request) (resp *http.Response, err error) {
	if req.Method == "" || req.Method == http.MethodGet || req.URL.Query().Has("dryRun") {
		return c.next.RoundTrip(req)
	}
	err = c.outside.Do(req.Context(), req.Method+" "+req.URL.Path, func() (err error) {
		resp, err = c.next.RoundTrip(req) //nolint:bodyclose // it is returned, or closed below
		return err
	})
	if err == nil {
		return resp, nil
	}
	if resp != nil {
		_ = resp.Body.Close() // the reply is lost
	}
	return nil, err
}
