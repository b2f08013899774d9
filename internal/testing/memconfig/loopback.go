package memconfig

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"
)

// IsLoopback reports whether a host is this machine. It looks up no name.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && ip.IsLoopback()
}

// LoopbackWebhooks returns a transport with which a manifest's webhook cannot send a test's objects off the machine.
// Its idle connections end by themselves, since envtest tells an existing cluster nothing when it stops.
func LoopbackWebhooks() *http.Transport {
	return &http.Transport{DialContext: dialLoopback, IdleConnTimeout: time.Second, MaxIdleConnsPerHost: 16}
}

func dialLoopback(ctx context.Context, network, address string) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if !IsLoopback(host) {
		return nil, fmt.Errorf("memcluster calls webhooks on loopback only, not at %s; give this one a url there, as envtest's WebhookInstallOptions do", host)
	}
	return new(net.Dialer).DialContext(ctx, network, address)
}
