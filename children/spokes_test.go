package children_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// mood is how a spoke treats connections.
type mood int32

const (
	serving mood = iota
	refusing
	silent
)

// spoke is a cluster behind an address on loopback, which checks a token and can fail as a network does.
type spoke struct {
	*kittest.Cluster
	t       testing.TB
	address string
	handler http.Handler
	// revoked is a token that is refused. Any other that is not empty is accepted.
	revoked atomic.Pointer[string]
	// requests counts all, and open those that have not ended, such as watches.
	requests, open atomic.Int32

	isSilent atomic.Bool

	mu        sync.Mutex
	listening *httptest.Server
}

func newSpoke(t testing.TB, cluster *kittest.Cluster) *spoke {
	s := &spoke{Cluster: cluster, t: t, address: "127.0.0.1:0"}
	target, _, err := rest.DefaultServerUrlFor(cluster.Config())
	expect.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	proxy.Transport, err = rest.TransportFor(cluster.Config())
	expect.NoError(t, err)
	proxy.FlushInterval, proxy.ErrorLog = -1, log.New(io.Discard, "", 0)
	s.handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if s.isSilent.Load() {
			_, _ = io.Copy(io.Discard, req.Body) // only then does the server notice that a connection has ended
			<-req.Context().Done()
			panic(http.ErrAbortHandler) // to return would answer with an empty 200
		}
		s.requests.Add(1)
		s.open.Add(1)
		defer s.open.Add(-1)
		if token, revoked := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer "), s.revoked.Load(); token == "" || revoked != nil && token == *revoked {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		req.Header.Del("Authorization")
		proxy.ServeHTTP(w, req)
	})
	s.become(serving)
	t.Cleanup(func() { s.become(refusing) })
	return s
}

func spokeInMemory(t testing.TB) *spoke {
	return newSpoke(t, kittest.InMemory(t, kittest.Options{Scheme: testapi.Scheme()}))
}

// become breaks every connection, and treats new ones in another way. Unless that is to refuse them, the port stays bound.
func (s *spoke) become(m mood) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isSilent.Store(m == silent)
	switch {
	case s.listening != nil && m == refusing:
		_ = s.listening.Listener.Close() // first, so that no watch comes back
		s.listening.CloseClientConnections()
		s.listening.Close()
		s.listening = nil
	case s.listening != nil:
		s.listening.CloseClientConnections()
	case m != refusing:
		server := &httptest.Server{Config: &http.Server{Handler: s.handler, ErrorLog: log.New(io.Discard, "", 0)}} //nolint:gosec // it is on loopback
		expect.Eventually(s.t, "the port is free", func() bool {
			server.Listener, _ = new(net.ListenConfig).Listen(context.Background(), "tcp", s.address)
			return server.Listener != nil
		})
		server.Start()
		s.address, s.listening = server.Listener.Addr().String(), server
	}
}

func (s *spoke) server() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return "http://" + s.address
}

func (s *spoke) has(name string) bool {
	err := s.Client().Get(s.t.Context(), client.ObjectKeyFromObject(there(name)), there(name))
	expect.NoError(s.t, client.IgnoreNotFound(err))
	return err == nil
}

// there names a ConfigMap in a spoke.
func there(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
}

// These annotations of a parent say where its children live.
const serverKey, tokenKey = "test.ctrlkit.dev/server", "test.ctrlkit.dev/token"

// placed is a set with a ConfigMap for each word of spec.value, as listed has, in the cluster that the parent's annotations name.
func placed(name string) set {
	s := listed()
	s.Name, s.Cluster = name, func(_ context.Context, req *request) (*rest.Config, error) {
		if server := req.Object.Annotations[serverKey]; server != "" {
			return &rest.Config{Host: server, BearerToken: "hunter" + req.Object.Annotations[tokenKey]}, nil
		}
		return nil, nil
	}
	return s
}

func (r *rig) parentOn(s *spoke, name, value string) *widget {
	p := &widget{ObjectMeta: r.Meta(name), Spec: testapi.WidgetSpec{Value: value}}
	p.Labels, p.Annotations = r.labels(), map[string]string{serverKey: s.server()}
	r.Must(r.Client().Create(r.T.Context(), p))
	return p
}

func (r *rig) annotate(p *widget, key, value string) {
	r.T.Helper()
	r.patch(p, `{"metadata":{"annotations":{%q:%q}}}`, key, value)
}
