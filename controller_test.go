package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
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

func TestALifeCostsTwoCallsAndThreeWrites(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, usual())
	w := r.ready(r.widget("a"))
	r.wantFinalizers(w, ours)
	r.settle()
	r.remove(w)
	r.Gone(w)
	r.settle()

	r.wantCalls("a", "create", "delete")
	if writes := r.writesTo("a"); len(writes) != 3 || !isApply(writes[0]) || !isStatus(writes[1]) || !isRelease(writes[2]) {
		t.Errorf("writes: %v, want add, status, release", writes)
	}
	if reads := r.reads("a"); reads != 0 {
		t.Errorf("%d live reads, want none", reads)
	}
	r.wantNoFailure()
}

func TestARestartAndAnIdleMinuteCostNothing(t *testing.T) {
	r := newRig(t)
	first := start(r, copyValue, usual())
	r.ready(r.widget("a"))
	r.stop(first)

	start(r, copyValue, usual())
	r.waitPasses("a", 2)
	if !testing.Short() {
		time.Sleep(time.Minute) // the idle time is what is being tested
	}
	r.settle()
	r.wantCalls("a", "create", "create")
	r.wantWrites("a", 2)
	if reads := r.reads("a"); reads != 0 {
		t.Errorf("%d live reads, want none", reads)
	}
}

// slowCreate makes an external resource, waits at g, and then notes its ID.
func slowCreate(g *gate) funcs {
	return funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		if req.Object.Status.ExternalID != "" {
			return nil
		}
		if err := g.wait(ctx); err != nil {
			return err
		}
		req.Object.Status.ExternalID = "id-1"
		return nil
	})}
}

func (r *rig) waitStopping() {
	r.T.Helper()
	r.Eventually("Stop has begun", func() bool {
		for _, span := range r.spans.Started() {
			if span.Name() == "stop controller" {
				return true
			}
		}
		return false
	})
}

func TestStopLetsAPassSaveItsExternalID(t *testing.T) {
	r, g := newRig(t), newGate()
	c := start(r, slowCreate(g), usual())
	w := r.widget("a")
	receive(r, "the pass", g.entered)

	var stops sync.WaitGroup
	for range 3 {
		stops.Go(func() { r.Check(c.Stop(t.Context())) })
	}
	r.waitStopping()
	late := r.widget("late")
	testenv.Get(r, late)
	select {
	case <-c.Done():
		t.Error("Done closed while a pass was running")
	default:
	}
	g.open()
	stops.Wait()

	if w = testenv.Get(r, w); w.Status.ExternalID != "id-1" || readiness(w).Status != "True" {
		t.Errorf("status after Stop: %+v", w.Status)
	}
	r.wantCalls("late")
	r.Must(c.Err())
	r.stop(c)
	r.wantNoFailure()

	r.remove(late)
	start(r, slowCreate(g), usual())
	r.waitPasses("a", 2)
	if len(g.entered) != 0 {
		t.Error("the external resource was created twice")
	}
}

func TestStopThatRunsOutOfTimeCancelsAndNamesThePass(t *testing.T) {
	r, g, cancelled := newRig(t), newGate(), make(chan struct{})
	c := start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
		req.Object.Status.ExternalID = "id-1"
		err := newGateEntering(g).wait(ctx)
		close(cancelled)
		<-g.opened
		return err
	})}, usual())
	w := r.widget("a")
	receive(r, "the pass", g.entered)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := c.Stop(ctx)
	var overrun *ctrlkit.StopError
	if !errors.As(err, &overrun) || !errors.Is(err, context.Canceled) || !slices.Equal(overrun.Unfinished, []client.ObjectKey{client.ObjectKeyFromObject(w)}) {
		t.Fatalf("Stop returned %v", err)
	}
	receive(r, "the cancellation", cancelled)
	select {
	case <-c.Done():
		t.Error("Done closed while a pass was running")
	default:
	}
	g.open()
	receive(r, "Done", c.Done())
	if w = testenv.Get(r, w); w.Status.ExternalID != "id-1" || len(w.Status.Conditions) > 0 {
		t.Errorf("want the ID saved, and no verdict from a cancelled pass: %+v", w.Status)
	}
}

// newGateEntering returns a gate that reports entries to g and never opens.
func newGateEntering(g *gate) *gate { return &gate{entered: g.entered} }

func TestRunDrainsWhenItsContextEnds(t *testing.T) {
	r, g := newRig(t), newGate()
	cfg := usual()
	cfg.Scheme, cfg.Namespaces, cfg.TracerProvider = testapi.Scheme(), []string{r.Namespace}, r.traces
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- ctrlkit.Run(ctx, r.Config(), slowCreate(g), cfg) }()
	w := r.widget("a")
	receive(r, "the pass", g.entered)
	cancel()
	r.waitStopping()
	g.open()
	r.Must(receive(r, "Run", ended))
	if testenv.Get(r, w).Status.ExternalID != "id-1" {
		t.Error("the pass did not finish")
	}
}

func TestRunWaitsForACancelledPassToSave(t *testing.T) {
	cfg := config{Scheme: testapi.Scheme(), ShutdownGrace: 20 * time.Second}
	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, kittest.Options{Scheme: cfg.Scheme, CRDs: testapi.CRDs()})
		w := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "a"}}
		if err := c.Client().Create(t.Context(), w); err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(logr.NewContext(t.Context(), logr.Discard()), time.Minute)
		defer cancel()
		err := ctrlkit.Run(ctx, c.Config(), funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			req.Object.Status.ExternalID = "id-1"
			return ctx.Err()
		})}, cfg)
		if !errors.As(err, new(*ctrlkit.StopError)) || kittest.WaitFor(t, c, w, nil).Status.ExternalID != "id-1" {
			t.Errorf("Run returned %v before the status was saved", err)
		}
	})
}

func TestReplacingTheCacheOptionsKeepsNamespaces(t *testing.T) {
	r := newRig(t)
	outside := testenv.Create(r, &widget{ObjectMeta: metav1.ObjectMeta{Namespace: testenv.Namespace(t, r.Cluster), Name: "outside"}})
	cfg := usual()
	cfg.Manager = func(o *manager.Options) {
		o.Cache = cache.Options{DefaultTransform: cache.TransformStripManagedFields()}
	}
	c := start(r, funcs{}, cfg)
	r.settle()
	if slices.Contains(c.Remembered(), outside.UID) {
		t.Error("an object of another namespace is cached")
	}
}

func TestAnImpersonatedUserWithoutARoleCannotStart(t *testing.T) {
	r := newRig(t)
	r.Server.Impersonate.UserName = "nobody"
	_, err := tryStart(r, funcs{}, usual())
	r.wantContains(fmt.Sprint(err), `User "nobody"`, "cannot list widgets")
}

func TestStartsContextBoundsStartUpOnly(t *testing.T) {
	r := newRig(t)
	cfg := usual()
	cfg.Scheme, cfg.Namespaces = testapi.Scheme(), []string{r.Namespace}
	ctx, cancel := context.WithCancel(r.Context())
	c, err := ctrlkit.Start(ctx, r.Config(), funcs{}, cfg)
	cancel()
	r.Must(err)
	r.ready(r.widget("a"))
	r.stop(c)
}

func TestTwentyCyclesLeaveNoGoroutine(t *testing.T) {
	r := rigOn(testenv.AloneOnServer(t))
	settings := testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("settings")})
	r.widget("a")
	before := goleak.IgnoreCurrent()
	cfg := elected(r, time.Hour)
	cfg.Watches = []ctrlkit.Watch{ctrlkit.Owns(&corev1.Secret{})}
	for cycle := range 20 {
		c := start(r, funcs{OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.RequeueAfter(time.Hour), req.Track(ctx, client.ObjectKeyFromObject(settings), &corev1.ConfigMap{})
		}}, cfg)
		r.waitPasses("a", cycle+1)
		r.stop(c)
	}
	r.Eventually("the goroutines are gone", func() bool { return goleak.Find(before) == nil })
	r.wantNoFailure()
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func ofKind(gvk schema.GroupVersionKind) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(gvk)
	return obj
}

// everywhere is a runnable that needs no lease.
type everywhere func(context.Context) error

func (e everywhere) Start(ctx context.Context) error { return e(ctx) }
func (everywhere) NeedLeaderElection() bool          { return false }

func TestAFailedStartNamesTheFixAndLeavesNothingRunning(t *testing.T) {
	r := rigOn(testenv.AloneOnServer(t))
	type anyConfig = ctrlkit.Config[*unstructured.Unstructured]
	widgets, missing := ofKind(testapi.GroupVersion.WithKind("Widget")), ofKind(schema.GroupVersionKind{Group: "absent.example.com", Version: "v1", Kind: "Ghost"})
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }))
	defer silent.Close()
	mayOnly := func(verb string) *rest.Config {
		return testenv.User(t, r.Cluster, r.Namespace, rule(testapi.GroupVersion.Group, "widgets", verb))
	}
	for name, tc := range map[string]struct {
		server *rest.Config
		cfg    anyConfig
		want   []string
	}{
		"closed port":     {&rest.Config{Host: "http://" + freeAddress(t)}, anyConfig{Object: widgets}, []string{"cannot reach", "kubeconfig"}},
		"silent server":   {&rest.Config{Host: silent.URL}, anyConfig{Object: widgets}, []string{"cannot reach", silent.URL}},
		"missing CRD":     {r.Config(), anyConfig{Object: missing}, []string{"ghosts.absent.example.com", "install its CustomResourceDefinition"}},
		"missing watched": {r.Config(), anyConfig{Object: widgets, Watches: []ctrlkit.Watch{ctrlkit.Owns(missing)}}, []string{"ghosts.absent.example.com"}},
		"no list":         {mayOnly("watch"), anyConfig{Object: widgets}, []string{"cannot list widgets.test.ctrlkit.dev", `grant "list"`}},
		"no watch":        {mayOnly("list"), anyConfig{Object: widgets}, []string{"cannot watch widgets.test.ctrlkit.dev", `grant "watch"`}},
		"forbidden index": {mayOnly("list"), anyConfig{Object: widgets, Setup: func(ctx context.Context, mgr manager.Manager) error {
			r.Must(mgr.Add(everywhere(func(context.Context) error { t.Error("a runnable ran"); return nil })))
			return mgr.GetFieldIndexer().IndexField(ctx, &corev1.Secret{}, "type", func(client.Object) []string { return nil })
		}}, []string{"in Setup", "cannot list secrets"}},
	} {
		before, probes := goleak.IgnoreCurrent(), freeAddress(t)
		tc.cfg.Manager = func(o *manager.Options) { o.HealthProbeBindAddress = probes }
		r.Server = tc.server
		_, err := tryStart(r, ctrlkit.Funcs[*unstructured.Unstructured]{}, tc.cfg)
		if err == nil {
			t.Fatalf("%s: Start succeeded", name)
		}
		r.wantContains(err.Error(), tc.want...)
		r.Eventually(name+" leaves no goroutine", func() bool { return goleak.Find(before) == nil })
		listener, err := net.Listen("tcp", probes)
		r.Must(err)
		r.Must(listener.Close())
	}
}

func TestStartReturnsWhenCancelledOnACacheThatCannotSync(t *testing.T) {
	r := newRig(t)
	defer r.HoldWatches("secrets")()
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	cfg := config{Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}}
	cfg.Setup = func(ctx context.Context, mgr manager.Manager) error {
		return mgr.GetFieldIndexer().IndexField(ctx, &corev1.Secret{}, "type", func(client.Object) []string { return nil })
	}
	ended := make(chan error, 1)
	go func() {
		_, err := ctrlkit.Start(ctx, r.Config(), funcs{}, cfg)
		ended <- err
	}()
	r.Eventually("the informer has started", func() bool {
		return slices.ContainsFunc(r.Requests(), func(q kittest.Request) bool {
			return q.Resource == "secrets" && wire.Behind(q).Query().Get("sendInitialEvents") == "true"
		})
	})
	cancel()
	if err := receive(r, "Start", ended); !errors.Is(err, context.Canceled) {
		t.Errorf("Start returned %v", err)
	}
}

func TestARunnableThatFailsEndsTheController(t *testing.T) {
	r, fail, broken := newRig(t), make(chan struct{}), errors.New("broken")
	cfg := usual()
	cfg.Setup = func(_ context.Context, mgr manager.Manager) error {
		return mgr.Add(manager.RunnableFunc(func(context.Context) error { <-fail; return broken }))
	}
	c := start(r, funcs{}, cfg)
	close(fail)
	receive(r, "Done", c.Done())
	if !errors.Is(c.Err(), broken) || !errors.Is(c.Stop(t.Context()), broken) {
		t.Errorf("Err is %v", c.Err())
	}
}

// startManager runs a manager such as a kubebuilder project has, until the result is called.
func (r *rig) startManager(register func(manager.Manager)) (cancel func(), ended <-chan error) {
	mgr, err := manager.New(r.Server, manager.Options{
		Scheme: testapi.Scheme(), Logger: r.Logger(), Metrics: metricsserver.Options{BindAddress: "0"},
		Cache: cache.Options{DefaultNamespaces: map[string]cache.Config{r.Namespace: {}}},
	})
	r.Must(err)
	register(mgr)
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { result <- mgr.Start(ctx) })
	r.T.Cleanup(func() { cancel(); running.Wait() })
	return cancel, result
}

func TestRegisterDrainsWithALiveContext(t *testing.T) {
	r, g := newRig(t), newGate()
	cancel, ended := r.startManager(func(mgr manager.Manager) {
		r.Must(ctrlkit.Register(mgr, slowCreate(g), usual()))
		r.Must(ctrlkit.Register(mgr, ctrlkit.Funcs[*corev1.ConfigMap]{}, ctrlkit.Config[*corev1.ConfigMap]{Finalizer: ours}))
	})
	kittest.WaitFor(t, r.Cluster, testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta("b")}), func(m *corev1.ConfigMap) bool { return len(m.Finalizers) == 1 })
	w := r.widget("a")
	receive(r, "the pass", g.entered)
	cancel()
	r.Eventually("both controllers are stopping", func() bool { return len(r.Logged("Shutdown signal received")) == 2 })
	g.open()
	r.Must(receive(r, "the manager", ended))
	if w = testenv.Get(r, w); w.Status.ExternalID != "id-1" || readiness(w).Status != "True" {
		t.Errorf("status after the drain: %+v", w.Status)
	}
}

func TestRegisterCancelsAPassAfterShutdownGrace(t *testing.T) {
	r, g := newRig(t), newGate()
	cancel, ended := r.startManager(func(mgr manager.Manager) {
		r.Must(ctrlkit.Register(mgr, slowCreate(g), config{ShutdownGrace: time.Millisecond}))
	})
	r.widget("a")
	receive(r, "the pass", g.entered)
	cancel()
	r.Must(receive(r, "the manager", ended))
}

func TestRegisterForAMissingKindFailsTheManager(t *testing.T) {
	r := newRig(t)
	_, ended := r.startManager(func(mgr manager.Manager) {
		missing := ofKind(schema.GroupVersionKind{Group: "absent.example.com", Version: "v1", Kind: "Ghost"})
		r.Must(ctrlkit.Register(mgr, ctrlkit.Funcs[*unstructured.Unstructured]{}, ctrlkit.Config[*unstructured.Unstructured]{Object: missing}))
	})
	r.wantContains(fmt.Sprint(receive(r, "the manager", ended)), "install its CustomResourceDefinition")
}

type plainWidget = testapi.PlainWidget

// managerOptions confine a manager to the rig's namespace.
func (r *rig) managerOptions() manager.Options {
	options := manager.Options{Scheme: testapi.Scheme(), Logger: r.Logger(), Metrics: metricsserver.Options{BindAddress: "0"}}
	options.Cache.DefaultNamespaces = map[string]cache.Config{r.Namespace: {}}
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
	r.T.Cleanup(func() {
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
				slow := testenv.Create(r, &plainWidget{ObjectMeta: r.Meta("slow")})
				<-entered
				ctx, cancel := context.WithTimeout(r.T.Context(), limit)
				defer cancel()
				err := c.Stop(ctx)
				<-c.Done()
				if got, want := <-ran, min(limit, 50*time.Second); got != want {
					r.T.Errorf("the pass ran for %s, want %s", got, want)
				}
				overrun, _ := errors.AsType[*ctrlkit.StopError](err)
				if limit > time.Minute {
					r.Must(err)
				} else if overrun == nil || !slices.Equal(overrun.Unfinished, []client.ObjectKey{client.ObjectKeyFromObject(slow)}) {
					r.T.Errorf("Stop: %v", err)
				}
			})
		})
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
				mgr, err := manager.New(r.Server, options)
				r.Must(err)
				var running atomic.Int32
				r.Must(ctrlkit.Register(mgr, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error {
					running.Add(1)
					if deadline, _ := ctx.Deadline(); time.Until(deadline) != c.timeout {
						r.T.Errorf("a pass has %s", time.Until(deadline))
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
					r.T.Errorf("%d passes at once", running.Load())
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
		testenv.Create(r, &corev1.Pod{ObjectMeta: r.Meta(fmt.Sprintf("pod-%02d", i)), Spec: corev1.PodSpec{
			NodeName: fmt.Sprint("node-", i%30), Containers: []corev1.Container{{Name: "c", Image: "none"}},
		}})
	}
	options := r.managerOptions()
	options.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.Pod{}: {Field: fields.OneTermEqualSelector("spec.nodeName", "node-29")}}
	mgr, err := newManager(r.Server, options)
	r.Must(err)
	r.Must(ctrlkit.Register(mgr, ctrlkit.Funcs[*corev1.Pod]{OnCreateOrUpdate: recorded(r, ctrlkit.Funcs[*corev1.Pod]{}).OnCreateOrUpdate}, ctrlkit.Config[*corev1.Pod]{}))
	r.runManager(mgr)
	r.Eventually("both Pods have had a pass", func() bool { return len(r.callsOf("pod-29"))*len(r.callsOf("pod-59")) > 0 })
	asked := 0
	for _, q := range r.Requests() {
		if query := wire.Behind(q).Query(); q.Verb == "list" && q.Resource == "pods" && query.Get("fieldSelector") == "" {
			limit := pods
			_, _ = fmt.Sscan(query.Get("limit"), &limit)
			asked += limit
		}
	}
	if asked > pods/4 {
		r.T.Errorf("start-up asked for %d Pods of any node", asked)
	}
}

func TestStartUpListsLittleMoreThanTheCacheHolds(t *testing.T) {
	wantListsBounded(newRig(t), manager.New)
}

func TestAShardCanInstallItsCRDInSetup(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	gadget := func(name, shard string) *unstructured.Unstructured {
		obj := ofKind(testapi.GroupVersion.WithKind("Gadget"))
		obj.SetAPIVersion(crd.Spec.Group + "/v1")
		obj.SetNamespace(r.Namespace)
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
	testenv.Create(r, gadget("theirs", "b"))
	testenv.Create(r, gadget("ours", "a"))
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
		r.Server = rest.CopyConfig(server)
		r.Server.CertData, r.Server.KeyData = nil, nil
		r.Server.ExecProvider = &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1", InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			Command: "sh", Args: []string{"-c", script + `; printf %s "$1"`, "sh", credential, release, done},
		}
	}

	plugin(`until [ -e "$2" ]; do sleep 0.1; done; : >"$3"`)
	defer time.AfterFunc(20*time.Second, func() { _ = os.WriteFile(release, nil, 0o600) }).Stop()
	ctx, cancel := context.WithTimeout(r.Context(), time.Second)
	defer cancel()
	_, err := ctrlkit.Start(ctx, r.Server, funcs{}, config{Scheme: testapi.Scheme()})
	if _, waited := os.Stat(release); waited == nil || !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Start outlasted its context, or gave %v", err)
	}
	r.Must(os.WriteFile(release, nil, 0o600))
	r.Eventually("the plugin has ended", func() bool { _, err := os.Stat(done); return err == nil })

	plugin("sleep 9")
	start(r, funcs{}, usual())
	r.ready(r.widget("a"))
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
