package remote

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/backoff"
	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/telemetry"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// A cluster that does not answer must not keep the workers from other parents. So no pass finds that out by waiting for its own
// requests: one goroutine asks the server whenever a request is slow or fails, and until it gets an answer, passes fail at once.
const (
	// leastPatience is how long a request may take before the server is asked, and the least time that it gets to answer.
	leastPatience = time.Second
	mostPatience  = 10 * time.Second
)

var reconnects = backoff.Range{Min: 250 * time.Millisecond, Max: 5 * time.Second}

// Unreachable is the error of a cluster that does not answer, or refuses the credentials.
type Unreachable struct {
	Server string
	Err    error
	// MayPass is set if it has only been slow once.
	MayPass bool
}

func (u *Unreachable) Error() string {
	return fmt.Sprintf("the cluster at %s cannot be reached: %v", u.Server, u.Err)
}

// Connection is one cluster under one set of credentials.
type Connection struct {
	pool   *Pool
	id     identity
	server string
	config *rest.Config
	http   *http.Client
	end    context.CancelFunc
	// doubts asks for a probe, and probed is closed after the first.
	doubts, probed chan struct{}
	// slowPath is that of a request that has been slow, until a probe of it is answered.
	slowPath atomic.Pointer[string]

	// The pool's lock guards the rest.
	// users counts each parent's sets.
	users map[types.UID]int
	// site is nil from when the cluster is known to be unreachable until it answers.
	site *site
	// up ends, with an *Unreachable for its cause, when the cluster stops answering.
	up   context.Context
	down context.CancelCauseFunc
}

// site is all that is known of a cluster. It is made anew after an outage, since the old watches would be in no hurry to come back.
type site struct {
	view   *view.View
	client client.Client
}

// connect is called with the pool's lock.
func (p *Pool) connect(id identity, config *rest.Config) (_ *Connection, err error) {
	c := &Connection{pool: p, id: id, users: map[types.UID]int{}, doubts: make(chan struct{}, 1), probed: make(chan struct{})}
	if c.server, err = ServerOf(config); err != nil {
		return nil, err
	}
	var disconnect func()
	c.config, disconnect = OwnConnections(config)
	c.config.Wrap(func(next http.RoundTripper) http.RoundTripper { return watchful{next, c} })
	if c.http, err = rest.HTTPClientFor(c.config); err != nil {
		return nil, err
	}
	patience := leastPatience
	for _, other := range p.connections {
		if other.server == c.server && other.up != nil && other.up.Err() == nil {
			patience = mostPatience // only the credentials are new
		}
	}
	ctx, end := context.WithCancel(p.ctx)
	c.end = end
	p.running.Go(func() {
		c.supervise(ctx, patience, disconnect)
		c.report(context.Cause(ctx), false)
		disconnect()
	})
	return c, nil
}

// supervise probes the cluster until ctx ends: when there is a doubt, and again and again while it does not answer.
func (c *Connection) supervise(ctx context.Context, patience time.Duration, disconnect func()) {
	for failures := 0; ctx.Err() == nil; {
		began := time.Now()
		err := c.probe(ctx, patience)
		wasSlow := time.Since(began) >= patience
		if c.report(err, wasSlow && failures == 0); err == nil {
			failures, patience = 0, min(max(4*time.Since(began), leastPatience), mostPatience)
			backoff.Sleep(ctx, reconnects.Min)
			select {
			case <-c.doubts:
			case <-ctx.Done():
			}
			continue
		}
		if !wasSlow || failures > 0 {
			disconnect() // a socket that has gone silent may stay so
		}
		if failures++; wasSlow {
			patience = min(4*patience, mostPatience)
		} else {
			backoff.Sleep(ctx, reconnects.Jittered(failures-1))
		}
	}
}

type probeKey struct{}

// probe takes any answer for a sign of life, but that of a server which is not working or refuses the credentials. It quotes none, since a tenant picks the server.
func (c *Connection) probe(ctx context.Context, patience time.Duration) error {
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, probeKey{}, true), patience)
	defer cancel()
	status, err := c.statusOf(ctx, c.server+"/api")
	switch {
	case err != nil:
		return err
	case status == http.StatusUnauthorized:
		return errors.New("it refuses the credentials")
	case isAlarming(status):
		return fmt.Errorf("it answers with the status %d", status)
	}
	// A server whose etcd is down still answers that. A read tells it from a write that a webhook delays.
	if slow := c.slowPath.Load(); slow != nil {
		if _, err = c.statusOf(ctx, *slow); err == nil {
			c.slowPath.CompareAndSwap(slow, nil)
		}
	}
	return err
}

func (c *Connection) statusOf(ctx context.Context, address string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, err
	}
	response, err := c.http.Do(request)
	if err == nil {
		_ = response.Body.Close() // nothing was to be read
		return response.StatusCode, nil
	} else if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return 0, errors.New("it does not answer")
	}
	return 0, errors.Unwrap(err)
}

func isAlarming(status int) bool {
	return status == http.StatusUnauthorized || status >= http.StatusBadGateway
}

// report takes the result of a probe, and wakes the parents for which that is news.
func (c *Connection) report(failure error, mayPass bool) {
	p := c.pool
	p.mu.Lock()
	wasUp, hadSite, isFirst := c.up != nil && c.up.Err() == nil, c.site, c.up == nil
	wasTold := !isFirst && !wasUp && !context.Cause(c.up).(*Unreachable).MayPass //nolint:errorlint // it is set below
	if failure == nil && c.site == nil {
		c.site, failure = c.newSite()
	}
	if !wasUp {
		c.up, c.down = context.WithCancelCause(context.Background())
	}
	if failure != nil {
		c.down(&Unreachable{Server: c.server, Err: failure, MayPass: mayPass})
	}
	if failure != nil && !mayPass {
		c.site = nil
	}
	users := slices.Sorted(maps.Keys(c.users))
	p.mu.Unlock()

	if failure != nil && !mayPass && hadSite != nil {
		hadSite.view.Close()
	}
	if isFirst {
		close(c.probed)
	} else if failure == nil && !wasUp || failure != nil && !mayPass && !wasTold {
		for _, parent := range users {
			p.wake(parent)
		}
	}
}

func (c *Connection) newSite() (*site, error) {
	kinds, err := discovery.New(c.config, c.http)
	if err != nil {
		return nil, err
	}
	direct, err := client.New(c.config, client.Options{HTTPClient: c.http, Scheme: c.pool.scheme, Mapper: kinds.KnownMappings()})
	if err != nil {
		return nil, err
	}
	s := &site{client: &telemetry.Client{Client: direct}}
	s.view, err = view.New(c.pool.ctx, view.Options{
		Config: c.config, HTTPClient: c.http, Kinds: kinds, Server: telemetry.Reader{Live: direct, Scheme: c.pool.scheme}, Listener: c.pool.listener,
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Access is one parent's use of a cluster during one call.
type Access struct {
	Visit  *view.Visit
	Client client.Client
	// End must be called after the last request. It returns an *Unreachable if the cluster has stopped answering meanwhile.
	End func() error
}

// Open returns the cluster as home's reader sees it, and a context that ends if it stops answering. It waits only for the first probe.
func (c *Connection) Open(ctx context.Context, home *view.Visit) (context.Context, Access, error) {
	select {
	case <-c.probed:
	case <-ctx.Done():
		return ctx, Access{}, ctx.Err()
	}
	c.pool.mu.Lock()
	up, s := c.up, c.site
	c.pool.mu.Unlock()
	if up.Err() != nil {
		return ctx, Access{}, context.Cause(up)
	}
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(up, cancel)
	return ctx, Access{Visit: &view.Visit{View: s.view, Reader: home.Reader, Seen: home.Seen}, Client: s.client, End: func() error {
		stop()
		cancel()
		return context.Cause(up)
	}}, nil
}

// watchful raises a doubt when a request is slow to be answered, or fails as one to a cluster that has gone would.
type watchful struct {
	next       http.RoundTripper
	connection *Connection
}

func (w watchful) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Context().Value(probeKey{}) != nil {
		return w.next.RoundTrip(request)
	}
	doubt := func() {
		select {
		case w.connection.doubts <- struct{}{}:
		default:
		}
	}
	defer time.AfterFunc(leastPatience, func() {
		read := *request.URL
		read.RawQuery = "limit=1"
		w.connection.slowPath.CompareAndSwap(nil, new(read.String()))
		doubt()
	}).Stop()
	response, err := w.next.RoundTrip(request)
	if err != nil && request.Context().Err() == nil || err == nil && isAlarming(response.StatusCode) {
		doubt()
	}
	return response, err
}

// WrappedRoundTripper lets client-go find the transport.
func (w watchful) WrappedRoundTripper() http.RoundTripper { return w.next }

// OwnConnections returns a copy of cluster whose connections disconnect closes, so
// that a stopped controller leaves none.
func OwnConnections(cluster *rest.Config) (own *rest.Config, disconnect func()) {
	own = rest.CopyConfig(cluster)
	if own.QPS == 0 && own.RateLimiter == nil {
		own.QPS = -1 // the server has its own flow control; client-go's default is 5 a second
	}
	dial := own.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(dial)
	own.Dial = dialer.DialContext
	return own, dialer.CloseAll
}
