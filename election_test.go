package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// elected is the usual config with a lease that lasts for the given time.
func elected(r *rig, lease time.Duration) config {
	cfg := usual()
	cfg.Manager = func(o *manager.Options) {
		o.LeaderElection, o.LeaderElectionNamespace, o.LeaderElectionID = true, r.Namespace, "widget"
		o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = &lease, new(lease/2), new(100*time.Millisecond)
		o.LeaderElectionReleaseOnCancel = true // the kit must overrule this
	}
	return cfg
}

func rule(group, resource string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: verbs}
}

func (r *rig) holder() string {
	return *testenv.Get(r, &coordinationv1.Lease{ObjectMeta: r.Meta("widget")}).Spec.HolderIdentity
}

// waitLeaseTries returns once the standby has looked at the lease a few more times.
func (r *rig) waitLeaseTries() {
	from := r.reads("widget")
	r.Eventually("the standby has tried for the lease", func() bool { return r.reads("widget") >= from+5 })
}

func TestTheStandbyLeadsOnlyAfterTheLeadersLastPass(t *testing.T) {
	for _, overrun := range []bool{false, true} {
		t.Run(fmt.Sprint("overrun=", overrun), func(t *testing.T) {
			r, g := newRig(t), newGate()
			var inPass atomic.Bool
			cfg := elected(r, time.Hour)
			elect := cfg.Manager
			cfg.Manager = func(o *manager.Options) {
				elect(o)
				o.GracefulShutdownTimeout = new(time.Duration) // so that only the kit holds the lease back
			}
			leader := start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error {
				inPass.Store(true)
				defer inPass.Store(false)
				return g.wait(t.Context()) // deaf to its own context
			})}, cfg)
			r.widget("a")
			receive(r, "the leader's pass", g.entered)
			first := r.holder()
			start(r, funcs{OnCreateOrUpdate: does(func(context.Context, *request) error {
				if inPass.Load() {
					t.Error("two leaders are in a pass")
				}
				return nil
			})}, cfg)

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			stopped := make(chan error, 1)
			go func() { stopped <- leader.Stop(ctx) }()
			r.waitStopping()
			if overrun {
				cancel()
				if err := receive(r, "Stop", stopped); !errors.As(err, new(*ctrlkit.StopError)) {
					t.Errorf("Stop returned %v", err)
				}
			}
			r.waitLeaseTries()
			renewed := testenv.Get(r, &coordinationv1.Lease{ObjectMeta: r.Meta("widget")})
			kittest.WaitFor(t, r.Cluster, renewed, func(l *coordinationv1.Lease) bool { return l.ResourceVersion != renewed.ResourceVersion })
			if r.holder() != first {
				t.Error("the lease changed hands during the pass")
			}
			r.wantCalls("a", "create")

			g.open()
			receive(r, "Done", leader.Done())
			r.waitPasses("a", 2)
			r.Must(leader.Err())
			if lines := r.Logged("leader election lost"); len(lines) > 0 {
				t.Errorf("a stop was logged as a loss: %v", lines)
			}
		})
	}
}

func TestALostLeaseCancelsPassesAndKeepsTheFinalizer(t *testing.T) {
	r, g := newRig(t), newGate()
	w := r.widget("a", ours)
	r.remove(w)
	c := start(r, funcs{OnDelete: does(func(ctx context.Context, _ *request) error {
		_ = g.wait(ctx) // claims success although it was cancelled
		return nil
	})}, elected(r, 8*time.Second))
	receive(r, "the pass", g.entered)
	r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "leases" }, Refuse: 500, Times: -1})
	receive(r, "Done", c.Done())
	if !errors.Is(c.Err(), ctrlkit.ErrLeadershipLost) {
		t.Errorf("Err is %v", c.Err())
	}
	r.wantFinalizers(w, ours)
}

func TestASaveThatLandedUnansweredDoesNotCostTheNextChange(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var struck atomic.Bool
		r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			reply, err := next.RoundTrip(req)
			if err != nil || !strings.HasSuffix(req.URL.Path, "/status") || !struck.CompareAndSwap(false, true) {
				return reply, err
			}
			<-req.Context().Done()
			return nil, errors.Join(req.Context().Err(), reply.Body.Close())
		})
		c := start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "leases" }, Refuse: 500, Times: -1})
			req.Object.Status.ExternalID = "disk"
			err := req.SaveStatus(ctx)
			req.Object.Status.ExternalID = "disk,vm"
			return err
		})}, elected(r, 8*time.Second))
		w := r.widget("a")
		receive(r, "Done", c.Done())
		if id := testenv.Get(r, w).Status.ExternalID; id != "disk,vm" {
			r.T.Errorf("the pass left the ID %q", id)
		}
	})
}

func TestALostLeaseFreesAFunctionFromASaveThatHangs(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		const lease = 8 * time.Second
		r.hangOnce(func(req *http.Request) bool { return strings.HasSuffix(req.URL.Path, "/status") })
		held := make(chan time.Duration, 1)
		c := start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "leases" }, Refuse: 500, Times: -1})
			began := time.Now()
			req.Object.Status.ExternalID = "made"
			err := req.SaveStatus(ctx)
			held <- time.Since(began)
			return err
		})}, elected(r, lease))
		w := r.widget("a")
		if took := receive(r, "the function", held); took >= lease {
			r.T.Errorf("the function ran for %s, and a standby may lead after %s", took, lease)
		}
		receive(r, "Done", c.Done())
		if id := testenv.Get(r, w).Status.ExternalID; id != "made" {
			r.T.Errorf("the pass left the ID %q", id)
		}
	})
}

func TestALostLeaseFreesAFunctionFromALedgerWriteThatHangs(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		const lease = 8 * time.Second
		var creates atomic.Int32
		struck := r.hangOnce(func(req *http.Request) bool {
			return creates.Load() > 0 && req.Method == http.MethodPatch && !strings.HasSuffix(req.URL.Path, "/status")
		})
		resource, held := counted(&creates), make(chan time.Duration, 1)
		c := start(r, funcs{OnDelete: resource.Delete, OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "leases" }, Refuse: 500, Times: -1})
			defer func(began time.Time) { held <- time.Since(began) }(time.Now())
			return resource.CreateOrUpdate(ctx, req)
		}}, elected(r, lease))
		r.widget("a")
		if took := receive(r, "the function", held); took >= lease || !struck.Load() {
			r.T.Errorf("the function ran for %s, and a standby may lead after %s; a write has hung: %t", took, lease, struck.Load())
		}
		receive(r, "Done", c.Done())
	})
}

func TestANewLeaderWithALaggingCacheSeesTheOldLeadersWrites(t *testing.T) {
	r, g := newRig(t), newGate()
	leader := start(r, slowCreate(g), elected(r, time.Hour))
	w := r.widget("a")
	receive(r, "the leader's pass", g.entered)
	start(r, slowCreate(g), elected(r, time.Hour))
	defer r.HoldWatches("widgets")()
	g.open()
	r.ready(w)
	r.stop(leader)
	r.waitPasses("a", 2)
	if len(g.entered) != 0 {
		t.Error("the new leader created the external resource again")
	}
}

func TestMissingLeaseAccessFailsStart(t *testing.T) {
	verbs := []string{"get", "create", "update"}
	for i, verb := range verbs {
		t.Run(verb, func(t *testing.T) {
			r := newRig(t)
			r.Server = testenv.User(t, r.Cluster, r.Namespace,
				rule(testapi.GroupVersion.Group, "widgets", "list", "watch"),
				rule(coordinationv1.GroupName, "leases", slices.Delete(slices.Clone(verbs), i, i+1)...))
			_, err := tryStart(r, funcs{}, elected(r, time.Hour))
			r.wantContains(fmt.Sprint(err), "cannot "+verb+" leases", "grant")
		})
	}
}

func httpGet(r *rig, url string) (int, string) {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return 0, err.Error()
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	r.Must(err)
	return resp.StatusCode, string(body)
}

func TestProbesAndMetricsAnswerOnAStandby(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, elected(r, time.Hour))
	r.ready(r.widget("a"))
	cfg, probes, metrics := elected(r, time.Hour), freeAddress(t), freeAddress(t)
	for metrics == probes {
		metrics = freeAddress(t)
	}
	elect := cfg.Manager
	cfg.Manager = func(o *manager.Options) {
		elect(o)
		o.HealthProbeBindAddress, o.Metrics.BindAddress = probes, metrics
	}
	start(r, funcs{}, cfg)
	for _, url := range []string{probes + "/healthz", probes + "/readyz", metrics + "/metrics"} {
		r.Eventually(url+" answers", func() bool { code, _ := httpGet(r, "http://"+url); return code == http.StatusOK })
	}
	_, body := httpGet(r, "http://"+metrics+"/metrics")
	r.wantContains(body, "ctrlkit_passes_total", "ctrlkit_finalizer_waiting_objects", "controller_runtime_reconcile_total")
	r.wantCalls("a", "create")
}

func TestMovingBetweenShardsCleansUpOnlyOnDeletion(t *testing.T) {
	r := newRig(t)
	for _, shard := range []string{"east", "west"} {
		cfg := elected(r, time.Hour)
		cfg.Selector = labels.SelectorFromSet(labels.Set{"shard": shard})
		elect := cfg.Manager
		cfg.Manager = func(o *manager.Options) { elect(o); o.LeaderElectionID = shard }
		start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
			req.Object.Status.Note = shard
			return nil
		})}, cfg)
	}
	w := r.widget("a")
	for _, shard := range []string{"east", "west"} {
		r.patch(w, `{"metadata":{"labels":{"shard":%q}}}`, shard)
		r.waitFor(w, func(w *widget) bool { return w.Status.Note == shard })
	}
	r.wantFinalizers(w, ours)
	r.remove(w)
	r.Gone(w)
	for _, shard := range []string{"east", "west"} {
		barrier := &widget{}
		barrier.Labels = map[string]string{"shard": shard}
		r.settleWith(barrier)
	}
	r.wantCalls("a", "create", "create", "delete")

	var leases coordinationv1.LeaseList
	r.Must(r.Client().List(t.Context(), &leases, client.InNamespace(r.Namespace)))
	if len(leases.Items) != 2 {
		t.Errorf("%d leases, want one per shard", len(leases.Items))
	}
}

func TestFourShardsEachCacheTheirOwnAndAddNoWrite(t *testing.T) {
	r := newRig(t)
	const shards, each = 4, 5
	for i := range shards * each {
		w := &widget{ObjectMeta: r.Meta(fmt.Sprint("w", i))}
		w.Labels = map[string]string{"shard": fmt.Sprint(i % shards)}
		testenv.Create(r, w)
	}
	for shard := range shards {
		cfg := usual()
		cfg.Selector = labels.SelectorFromSet(labels.Set{"shard": fmt.Sprint(shard)})
		start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			var cached testapi.WidgetList
			err := req.Client.List(ctx, &cached)
			req.Object.Status.Count = int32(len(cached.Items))
			return err
		})}, cfg)
	}
	for i := range shards * each {
		if w := r.ready(&widget{ObjectMeta: r.Meta(fmt.Sprint("w", i))}); w.Status.Count != each {
			t.Errorf("the shard of %s caches %d widgets, want %d", w.Name, w.Status.Count, each)
		}
	}
	if writes := len(r.Writes()); writes != 2*shards*each {
		t.Errorf("%d writes, want two per object", writes)
	}
}

// The rules come from the operations page, so that it cannot promise too little.
func TestTheDocumentedRoleIsEnough(t *testing.T) {
	r := newRig(t)
	r.Server = testenv.User(t, r.Cluster, r.Namespace, documentedRules(r)...)
	settings := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("settings")})
	r.Inject(kittest.Fault{Match: isStatus, LoseReply: true}) // so that the object is read again
	cfg := elected(r, time.Hour)
	cfg.Watches = []ctrlkit.Watch{ctrlkit.Owns(&corev1.Secret{})}
	c := start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		if req.Attempt < 2 {
			return errors.New("not yet")
		}
		return req.Track(ctx, client.ObjectKeyFromObject(settings), &corev1.ConfigMap{})
	})}, cfg)
	w := r.ready(r.widget("a"))
	r.warning("a", "Failed")
	r.remove(w)
	r.Gone(w)
	r.stop(c)
	for _, q := range r.Requests() {
		if q.Code == http.StatusForbidden {
			t.Errorf("forbidden: %v", q)
		}
	}
	if r.holder() != "" {
		t.Error("the lease was not released")
	}
}

func documentedRules(r *rig) []rbacv1.PolicyRule {
	page, err := os.ReadFile("docs/config.md")
	r.Must(err)
	_, rest, _ := strings.Cut(string(page), "```yaml\napiVersion: rbac.authorization.k8s.io/v1\n")
	manifest, _, _ := strings.Cut(rest, "```")
	var role rbacv1.Role
	r.Must(yaml.UnmarshalStrict([]byte(strings.ReplaceAll(manifest, "example.com", testapi.GroupVersion.Group)), &role))
	return role.Rules
}
