package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about further controllers, and about managers that the author sets up.

type plainWidget = testapi.PlainWidget

// managerOptions confine a manager to the rig's namespace.
func (r *rig) managerOptions() manager.Options {
	options := manager.Options{Scheme: testapi.Scheme(), Logger: r.Logger(), Metrics: metricsserver.Options{BindAddress: "0"}}
	options.Cache.DefaultNamespaces = map[string]cache.Config{r.namespace: {}}
	options.Controller.SkipNameValidation = new(true)
	return options
}

// runManager starts mgr. ended has its result once stop has been called, or it has failed.
func (r *rig) runManager(mgr manager.Manager) (stop func(), ended <-chan error) {
	ctx, stop := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() {
		defer close(result)
		result <- mgr.Start(ctx)
	}()
	r.t.Cleanup(func() {
		stop()
		for range result {
		}
	})
	return stop, result
}

func withSecond(second func(context.Context, *ctrlkit.Request[*plainWidget]) (ctrlkit.Action, error)) config {
	cfg := usual()
	cfg.Setup = func(_ context.Context, mgr manager.Manager) error {
		return ctrlkit.Register(mgr, ctrlkit.Funcs[*plainWidget]{OnCreateOrUpdate: second}, ctrlkit.Config[*plainWidget]{})
	}
	return cfg
}

func TestStopTreatsASecondControllerLikeTheFirst(t *testing.T) {
	for _, limit := range []time.Duration{2 * time.Minute, 5 * time.Second} {
		t.Run(limit.String(), func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				entered, ran := make(chan time.Time, 1), make(chan time.Duration, 1)
				c := start(r, funcs{}, withSecond(func(ctx context.Context, _ *ctrlkit.Request[*plainWidget]) (ctrlkit.Action, error) {
					began := time.Now()
					entered <- began
					select {
					case <-ctx.Done():
					case <-time.After(50 * time.Second):
					}
					ran <- time.Since(began)
					return ctrlkit.Done(), nil
				}))
				slow := create(r, &plainWidget{ObjectMeta: r.meta("slow")})
				<-entered
				ctx, cancel := context.WithTimeout(r.t.Context(), limit)
				defer cancel()
				err := c.Stop(ctx)
				<-c.Done()
				if got, want := <-ran, min(limit, 50*time.Second); got != want {
					r.t.Errorf("the pass ran for %s, want %s", got, want)
				}
				overrun, _ := errors.AsType[*ctrlkit.StopError](err)
				if limit > time.Minute {
					r.must(err)
				} else if overrun == nil || !slices.Equal(overrun.Unfinished, []client.ObjectKey{client.ObjectKeyFromObject(slow)}) {
					r.t.Errorf("Stop: %v", err)
				}
			})
		})
	}
}

func TestAnObjectOfAnyKindThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	broken := create(r, &plainWidget{ObjectMeta: r.meta("broken")})
	r.patch(broken, `{"spec":{"interval":"1d"}}`)
	passes := make(chan string, 100)
	cfg := withSecond(func(_ context.Context, req *ctrlkit.Request[*plainWidget]) (ctrlkit.Action, error) {
		passes <- req.Object.Name
		return ctrlkit.Done(), nil
	})
	cfg.Watches = []ctrlkit.Watch{ctrlkit.Owns(&plainWidget{})}
	cfg.Manager = func(o *manager.Options) { o.Controller.CacheSyncTimeout = 30 * time.Second }
	start(r, funcs{}, cfg)
	r.wantContains(r.warning("broken", "DecodeFailed").Note, "spec.interval")

	later := create(r, &plainWidget{ObjectMeta: r.meta("later")})
	if name := receive(r, "a pass", passes); name != "later" {
		t.Errorf("a pass of %s", name)
	}
	r.patch(later, `{"spec":{"interval":"1d"}}`)
	create(r, &plainWidget{ObjectMeta: r.meta("last")})
	if name := receive(r, "a pass", passes); name != "last" {
		t.Errorf("a pass of %s", name)
	}
}

func TestTheManagersLimitsApplyWhereConfigHasNone(t *testing.T) {
	for name, c := range map[string]struct {
		edit    func(*manager.Options, *config)
		workers int32
		timeout time.Duration
	}{
		"none": {func(*manager.Options, *config) {}, 10, 5 * time.Minute},
		"for all": {func(o *manager.Options, _ *config) {
			o.Controller.MaxConcurrentReconciles, o.Controller.ReconciliationTimeout = 1, 5*time.Second
		}, 1, 5 * time.Second},
		"for the kind": {func(o *manager.Options, _ *config) {
			o.Controller.MaxConcurrentReconciles, o.Controller.GroupKindConcurrency = 1, map[string]int{"Widget.test.ctrlkit.dev": 3}
		}, 3, 5 * time.Minute},
		"in Config too": {func(o *manager.Options, cfg *config) {
			o.Controller.MaxConcurrentReconciles, o.Controller.ReconciliationTimeout = 1, 5*time.Second
			cfg.Workers, cfg.Timeout = 2, time.Minute
		}, 2, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				options, cfg := r.managerOptions(), config{}
				c.edit(&options, &cfg)
				mgr, err := manager.New(r.server, options)
				r.must(err)
				var running atomic.Int32
				r.must(ctrlkit.Register(mgr, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error {
					running.Add(1)
					if deadline, _ := ctx.Deadline(); time.Until(deadline) != c.timeout {
						r.t.Errorf("a pass has %s", time.Until(deadline))
					}
					time.Sleep(4 * time.Second)
					return nil
				})}, cfg))
				for i := range 12 {
					r.widget(fmt.Sprint("w", i))
				}
				r.runManager(mgr)
				time.Sleep(3 * time.Second)
				if running.Load() != c.workers {
					r.t.Errorf("%d passes at once", running.Load())
				}
			})
		})
	}
}

// wantListsBounded starts a controller for the Pods of one node of many, and fails the
// test if start-up asks for more than a few times what the cache holds.
func wantListsBounded(r *rig, newManager func(*rest.Config, manager.Options) (manager.Manager, error)) {
	const pods = 60
	for i := range pods {
		create(r, &corev1.Pod{ObjectMeta: r.meta(fmt.Sprintf("pod-%02d", i)), Spec: corev1.PodSpec{
			NodeName: fmt.Sprint("node-", i%30), Containers: []corev1.Container{{Name: "c", Image: "none"}},
		}})
	}
	options := r.managerOptions()
	options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Field: fields.OneTermEqualSelector("spec.nodeName", "node-29")}}
	mgr, err := newManager(r.server, options)
	r.must(err)
	r.must(ctrlkit.Register(mgr, ctrlkit.Funcs[*corev1.Pod]{OnCreateOrUpdate: recorded(r, ctrlkit.Funcs[*corev1.Pod]{}).OnCreateOrUpdate}, ctrlkit.Config[*corev1.Pod]{}))
	r.runManager(mgr)
	r.eventually("both Pods have had a pass", func() bool { return len(r.callsOf("pod-29"))*len(r.callsOf("pod-59")) > 0 })
	asked := 0
	for _, q := range r.Requests() {
		if query := wire.Behind(q).Query(); q.Verb == "list" && q.Resource == "pods" && query.Get("fieldSelector") == "" {
			limit := pods
			_, _ = fmt.Sscan(query.Get("limit"), &limit)
			asked += limit
		}
	}
	if asked > pods/4 {
		r.t.Errorf("start-up asked for %d Pods of any node", asked)
	}
}

func TestStartUpListsLittleMoreThanTheCacheHolds(t *testing.T) {
	wantListsBounded(newRig(t), manager.New)
}

func TestAShardCanInstallItsCRDInSetup(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.namespace+".example.com", "Gadget")
	gadget := func(name, shard string) *unstructured.Unstructured {
		obj := ofKind(testapi.GroupVersion.WithKind("Gadget"))
		obj.SetAPIVersion(crd.Spec.Group + "/v1")
		obj.SetNamespace(r.namespace)
		obj.SetName(name)
		obj.SetLabels(map[string]string{"shard": shard})
		return obj
	}
	cached := make(chan int, 10)
	start(r, ctrlkit.Funcs[*unstructured.Unstructured]{OnCreateOrUpdate: func(ctx context.Context, req *ctrlkit.Request[*unstructured.Unstructured]) (ctrlkit.Action, error) {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(req.Object.GroupVersionKind())
		err := req.Client.List(ctx, list)
		cached <- len(list.Items)
		return ctrlkit.Done(), err
	}}, ctrlkit.Config[*unstructured.Unstructured]{
		Object: gadget("", ""), Selector: labels.SelectorFromSet(labels.Set{"shard": "a"}),
		Setup: func(context.Context, manager.Manager) error { testenv.InstallCRD(t, crd); return nil },
	})
	create(r, gadget("theirs", "b"))
	create(r, gadget("ours", "a"))
	if n := receive(r, "a pass", cached); n != 1 {
		t.Errorf("the cache holds %d objects", n)
	}
}

func TestACredentialPluginMayBeSlowAndStartStillHeedsItsContext(t *testing.T) {
	r := newRig(t)
	dir := t.TempDir()
	release, done := filepath.Join(dir, "release"), filepath.Join(dir, "done")
	server := r.Config()
	credential := fmt.Sprintf(`{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"clientCertificateData":%q,"clientKeyData":%q}}`,
		server.CertData, server.KeyData)
	plugin := func(script string) {
		r.server = rest.CopyConfig(server)
		r.server.CertData, r.server.KeyData = nil, nil
		r.server.ExecProvider = &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			Command: "sh", Args: []string{"-c", script + `; printf %s "$1"`, "sh", credential, release, done},
		}
	}

	plugin(`until [ -e "$2" ]; do sleep 0.1; done; : >"$3"`)
	defer time.AfterFunc(20*time.Second, func() { _ = os.WriteFile(release, nil, 0o600) }).Stop()
	ctx, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	_, err := ctrlkit.Start(ctx, r.server, funcs{}, config{Scheme: testapi.Scheme()})
	if _, waited := os.Stat(release); waited == nil || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Start outlasted its context, or gave %v", err)
	}
	r.must(os.WriteFile(release, nil, 0o600))
	r.eventually("the plugin has ended", func() bool { _, err := os.Stat(done); return err == nil })

	plugin("sleep 9")
	start(r, funcs{}, usual())
	r.ready(r.widget("a"))
}

func TestAServerWithoutApplyGetsTheGuardedPatch(t *testing.T) {
	r := newRig(t)
	refusals := r.Inject(kittest.Fault{Match: isApply, Refuse: http.StatusUnsupportedMediaType, Times: -1})
	start(r, funcs{}, usual())
	r.wantFinalizers(r.ready(r.widget("a", foreign)), foreign, ours)
	r.wantFinalizers(r.ready(r.widget("b")), ours)
	if refusals.Fired() != 1 {
		t.Errorf("%d applies were tried", refusals.Fired())
	}
}

func TestTheEventOfTheLastPassIsDelivered(t *testing.T) {
	r, g := newRig(t), newGate()
	r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "events" }, Before: func() { time.Sleep(300 * time.Millisecond) }})
	c := start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error {
		return errors.Join(g.wait(ctx), errors.New("the last words"))
	})}, config{})
	r.widget("a")
	receive(r, "the pass", g.entered)
	g.open()
	r.stop(c)
	if len(r.Events(r.namespace, "Failed")) == 0 {
		t.Error("Stop returned before the event was stored")
	}
}

func TestARunnablesErrorIsNotTakenForALostLease(t *testing.T) {
	r, cfg := newRig(t), usual()
	failure, fail := errors.New("upstream: leader election lost"), make(chan struct{})
	cfg.Setup = func(_ context.Context, mgr manager.Manager) error {
		return mgr.Add(manager.RunnableFunc(func(context.Context) error { <-fail; return failure }))
	}
	c := start(r, funcs{}, cfg)
	close(fail)
	receive(r, "the end", c.Done())
	if !errors.Is(c.Err(), failure) || errors.Is(c.Err(), ctrlkit.ErrLeadershipLost) {
		t.Errorf("Err: %v", c.Err())
	}
}
