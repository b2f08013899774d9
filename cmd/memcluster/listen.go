package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/ctrlkit/ctrlkit/internal/testing/memconfig"
)

const loopback = "127.0.0.1"

func checkLoopback(host string) error {
	if !memconfig.IsLoopback(host) {
		return errors.New("memcluster stays on loopback; give 127.0.0.1, ::1 or localhost")
	}
	return nil
}

// An endpoint is a socket that is bound, and what will answer on it.
type endpoint struct {
	listener net.Listener
	handler  http.Handler
	tls      *tls.Config // nil for plain HTTP
}

// endpoints are served together. Each is bound first, so that a port which is taken is an error before anything has begun.
type endpoints []endpoint

func (e *endpoints) listen(host, port string, config *tls.Config, handler http.Handler) (net.Addr, error) {
	if err := checkLoopback(host); err != nil {
		return nil, fmt.Errorf("%q: %w", host, err)
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	*e = append(*e, endpoint{listener, handler, config})
	return listener.Addr(), nil
}

// serve returns when the context ends or a socket fails.
func (e endpoints) serve(ctx context.Context) error {
	failed := make(chan error, len(e))
	for _, each := range e {
		server := &http.Server{Handler: each.handler, TLSConfig: each.tls, ReadHeaderTimeout: time.Minute}
		defer server.Close()
		go func() {
			if each.tls == nil {
				failed <- server.Serve(each.listener)
			} else {
				failed <- server.ServeTLS(each.listener, "", "")
			}
		}()
	}
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

// notFromBrowsers guards a port that asks for no credentials, which a web page could otherwise reach through its visitor.
func notFromBrowsers(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if host, _, _ := net.SplitHostPort(r.Host); !memconfig.IsLoopback(host) || r.Header.Get("Origin") != "" {
			http.Error(w, "memcluster answers no web page, and no request for a host other than loopback", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
