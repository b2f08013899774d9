// Package remote holds a controller's connections to other clusters. Parents with the same server and
// credentials share one, which ends with the last of them. Each has a view, and knows whether its cluster answers.
package remote

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Pool holds the connections of one controller. It is safe for concurrent use.
type Pool struct {
	scheme   *runtime.Scheme
	listener view.Listener
	// wake asks for a pass of a parent whose cluster has stopped or begun to answer. It must not block.
	wake func(types.UID)

	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	// mu guards these, and the fields of connections that say so.
	mu          sync.Mutex
	connections map[identity]*Connection
	// leases holds the connection of each of a parent's sets.
	leases map[types.UID]map[string]*Connection
}

// NewPool returns a pool that logs as ctx says. It starts nothing.
func NewPool(ctx context.Context, scheme *runtime.Scheme, listener view.Listener, wake func(types.UID)) *Pool {
	p := &Pool{scheme: scheme, listener: listener, wake: wake, connections: map[identity]*Connection{}, leases: map[types.UID]map[string]*Connection{}}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p
}

// Close ends every connection and waits for them.
func (p *Pool) Close() {
	p.mu.Lock()
	p.cancel()
	p.mu.Unlock()
	p.running.Wait()
}

// ServerOf returns the address of a config's server, with no credential in it.
func ServerOf(config *rest.Config) (string, error) {
	address, _, err := rest.DefaultServerUrlFor(config)
	if err != nil || config.Host == "" || len(address.Host)+len(address.Path) > 500 {
		return "", errors.New("the cluster's Host is not the address of a server: set one such as https://example.com:6443")
	}
	return strings.TrimSuffix((&url.URL{Scheme: address.Scheme, Host: address.Host, Path: address.Path}).String(), "/"), nil
}

// identity is what two configs must have in common to share a connection.
type identity struct {
	settings  [sha256.Size]byte
	transport http.RoundTripper
	// owner is set if the credentials may lie in a function, of which no two can be compared.
	owner types.UID
}

func identityOf(c *rest.Config, parent types.UID) (identity, error) {
	settings, err := json.Marshal([]any{
		c.Host, c.Username, c.Password, c.BearerToken, c.BearerTokenFile, c.Impersonate, c.AuthProvider, c.ExecProvider, c.TLSClientConfig, c.QPS, c.Burst,
	})
	id := identity{settings: sha256.Sum256(settings)}
	hasCredentials := c.Username+c.BearerToken+c.BearerTokenFile+c.CertFile != "" || len(c.CertData) > 0 || c.AuthProvider != nil || c.ExecProvider != nil
	switch {
	case c.Transport != nil && reflect.ValueOf(c.Transport).Comparable():
		id.transport = c.Transport
	case c.Transport != nil, !hasCredentials && (c.WrapTransport != nil || c.Dial != nil):
		id.owner = parent
	}
	return id, err
}

// Lease returns the connection for config, and lets go of any other that this set of this parent has had.
func (p *Pool) Lease(parent types.UID, set string, config *rest.Config) (*Connection, error) {
	id, err := identityOf(config, parent)
	if err != nil {
		return nil, fmt.Errorf("use the cluster's config: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return nil, errors.New("the controller has stopped")
	}
	c := p.connections[id]
	if c == nil {
		if c, err = p.connect(id, config); err != nil {
			return nil, fmt.Errorf("use the cluster's config: %w", err)
		}
		p.connections[id] = c
	}
	if p.leases[parent][set] != c {
		c.users[parent]++
		if p.release(parent, set); p.leases[parent] == nil {
			p.leases[parent] = map[string]*Connection{}
		}
		p.leases[parent][set] = c
	}
	return c, nil
}

// Leased returns a connection to a server that one of the parent's sets has, or nil.
func (p *Pool) Leased(parent types.UID, server string) *Connection {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.leases[parent] {
		if c.server == server {
			return c
		}
	}
	return nil
}

// Release ends the lease of one set, if it has one.
func (p *Pool) Release(parent types.UID, set string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.release(parent, set)
}

// Forget ends all of a parent's leases. It does not wait for a connection to end.
func (p *Pool) Forget(parent types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for set := range p.leases[parent] {
		p.release(parent, set)
	}
}

func (p *Pool) release(parent types.UID, set string) {
	c := p.leases[parent][set]
	if c == nil {
		return
	}
	if delete(p.leases[parent], set); len(p.leases[parent]) == 0 {
		delete(p.leases, parent)
	}
	if c.users[parent]--; c.users[parent] > 0 {
		return
	}
	if delete(c.users, parent); c.site != nil {
		c.site.view.Forget(parent)
	}
	if len(c.users) == 0 {
		delete(p.connections, c.id)
		c.end()
	}
}
