// Package webhook calls admission and conversion webhooks as kube-apiserver does.
//
// Rules, object selectors, match conditions, the review and the wording of a denial come from
// k8s.io/apiserver. Its dispatchers are not used, because they link gRPC, the OpenTelemetry SDK
// and the konnectivity client, and read their configuration through running informers.
package webhook

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"
	kjson "sigs.k8s.io/json"
)

// Client calls webhooks. It is safe for concurrent use.
type Client struct {
	transport http.RoundTripper

	mu       sync.Mutex
	trusting map[string]*http.Transport // copies of transport, by the CA bundle that each trusts
}

// NewClient returns a client that sends through transport. An *http.Transport is
// copied to trust each webhook's CA bundle; any other decides for itself whom to trust.
func NewClient(transport http.RoundTripper) *Client {
	return &Client{transport: transport, trusting: map[string]*http.Transport{}}
}

// Close closes the idle connections of the transports that the client has made.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, transport := range c.trusting {
		transport.CloseIdleConnections()
	}
}

func (c *Client) transportFor(caBundle []byte) (http.RoundTripper, error) {
	base, ok := c.transport.(*http.Transport)
	if !ok || len(caBundle) == 0 {
		return c.transport, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.trusting[string(caBundle)]; known != nil {
		return known, nil
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(caBundle) {
		return nil, errors.New("its caBundle holds no PEM certificate")
	}
	transport := base.Clone()
	if transport.TLSClientConfig == nil {
		transport.TLSClientConfig = &tls.Config{}
	}
	transport.TLSClientConfig.RootCAs = roots
	c.trusting[string(caBundle)] = transport
	return transport, nil
}

func address(target admissionregistrationv1.WebhookClientConfig) string {
	if s := target.Service; s != nil {
		return fmt.Sprintf("https://%s.%s.svc:%d%s", s.Name, s.Namespace, ptr.Deref(s.Port, 443), ptr.Deref(s.Path, ""))
	}
	return ptr.Deref(target.URL, "")
}

// post sends a review and decodes the answer.
func (c *Client) post(ctx context.Context, target admissionregistrationv1.WebhookClientConfig, timeout time.Duration, review, answer any) error {
	transport, err := c.transportFor(target.CABundle)
	if err != nil {
		return err
	}
	body, err := json.Marshal(review)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("%s?timeout=%ds", address(target), timeout/time.Second), bytes.NewReader(body))
	if err != nil {
		return err
	}
	// envtest writes two slashes before a path, which client-go would fold into one.
	for len(req.URL.Path) > 1 && req.URL.Path[1] == '/' {
		req.URL.Path = req.URL.Path[1:]
	}
	req.Header.Set("Content-Type", runtime.ContentTypeJSON)
	req.Header.Set("Accept", runtime.ContentTypeJSON)
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	// A transport that runs its handler in place may answer after the deadline.
	if err := errors.Join(err, ctx.Err()); err != nil {
		return err
	}
	if resp.StatusCode < http.StatusOK || resp.StatusCode > http.StatusPartialContent {
		return fmt.Errorf("it answered with status %d: %.200s", resp.StatusCode, bytes.TrimSpace(data))
	}
	return kjson.UnmarshalCaseSensitivePreserveInts(data, answer)
}
