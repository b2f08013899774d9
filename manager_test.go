package ctrlkit_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func (r *rig) newManager(edit func(*manager.Options)) manager.Manager {
	options := r.managerOptions()
	options.Controller.UsePriorityQueue = new(false) // that of controller-runtime v0.24 can deadlock as it stops
	if edit != nil {
		edit(&options)
	}
	mgr, err := ctrlkit.NewManager(r.Server, options)
	r.Must(err)
	return mgr
}

func (r *rig) electing(o *manager.Options) { elected(r, time.Hour).Manager(o) }

func registerGated[T client.Object](r *rig, mgr manager.Manager, g *gate, finished *atomic.Int32) {
	r.Must(ctrlkit.Register(mgr, ctrlkit.Funcs[T]{OnCreateOrUpdate: func(ctx context.Context, _ *ctrlkit.Request[T]) (ctrlkit.Action, error) {
		r.Check(g.wait(ctx))
		finished.Add(1)
		return ctrlkit.Done(), nil
	}}, ctrlkit.Config[T]{ShutdownGrace: patience}))
}

func TestTheStandbyLeadsOnlyAfterThePassesOfAllControllers(t *testing.T) {
	r, kit, plain := newRig(t), newGate(), newGate()
	var finished atomic.Int32
	leader := r.newManager(r.electing)
	registerGated[*widget](r, leader, kit, &finished)
	registerGated[*plainWidget](r, leader, kit, &finished)
	registerGated[*corev1.Secret](r, leader, kit, &finished)
	r.Must(builder.ControllerManagedBy(leader).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		r.Check(plain.wait(context.WithoutCancel(ctx)))
		finished.Add(1)
		return reconcile.Result{}, nil
	})))
	for _, obj := range []client.Object{
		&widget{ObjectMeta: r.Meta("a")}, &plainWidget{ObjectMeta: r.Meta("a")}, &corev1.Secret{ObjectMeta: r.Meta("a")}, &corev1.ConfigMap{ObjectMeta: r.Meta("a")},
	} {
		testenv.Create(r, obj)
	}
	stop, ended := r.runManager(leader)
	for _, g := range []*gate{kit, kit, kit, plain} {
		receive(r, "a pass", g.entered)
	}
	first, standby := r.holder(), r.newManager(r.electing)
	r.runManager(standby)

	stop()
	for _, g := range []*gate{kit, plain} {
		r.waitLeaseTries()
		if r.holder() != first {
			t.Fatal("the lease changed hands under a running pass")
		}
		g.open()
	}
	receive(r, "the standby to lead", standby.Elected())
	if finished.Load() != 4 {
		t.Errorf("the standby leads after %d passes of 4", finished.Load())
	}
	r.Must(receive(r, "the leader to end", ended))
}

func TestAPlainPassThatOutlastsTheShutdownTimeoutKeepsTheLease(t *testing.T) {
	r, g := newRig(t), newGate()
	mgr := r.newManager(func(o *manager.Options) {
		r.electing(o)
		o.GracefulShutdownTimeout = new(100 * time.Millisecond)
	})
	r.Must(builder.ControllerManagedBy(mgr).For(&widget{}).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, g.wait(context.WithoutCancel(ctx))
	})))
	stop, ended := r.runManager(mgr)
	r.widget("a")
	receive(r, "the pass", g.entered)
	stop()
	expect.Error(t, receive(r, "Start to return", ended), "the lease is held")
	renewals := len(r.Requests())
	r.Eventually("the lease is still renewed", func() bool { return len(r.Requests()) > renewals+2 })
	g.open()
	r.Eventually("the lease is released", func() bool { return r.holder() == "" })
}

func TestAManagerNamesThePassesThatItCancels(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		mgr, g := r.newManager(nil), newGate()
		r.Must(ctrlkit.Register(mgr, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error { return g.wait(ctx) })}, config{ShutdownGrace: 2 * time.Minute}))
		stop, ended := r.runManager(mgr)
		r.widget("slow")
		<-g.entered
		stop()
		began := time.Now()
		overrun, ok := errors.AsType[*ctrlkit.StopError](<-ended)
		if !ok || len(overrun.Unfinished) != 1 || time.Since(began).Round(time.Second) != 2*time.Minute {
			r.T.Errorf("after %s: %v", time.Since(began), overrun)
		}
	})
}

func TestAnObjectThatDoesNotDecodeReachesNoHandlerAndIsNotTakenForDeleted(t *testing.T) {
	r := newRig(t)
	mgr, events := r.newManager(nil), make(chan string, 10)
	informer, err := mgr.GetCache().GetInformer(t.Context(), &widget{})
	r.Must(err)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { events <- "add " + obj.(*widget).Name },
		UpdateFunc: func(_, obj any) { events <- "update " + obj.(*widget).Name },
		DeleteFunc: func(any) { events <- "delete" },
	})
	r.Must(err)
	r.runManager(mgr)
	wantEvent := func(want string) {
		if got := receive(r, want, events); got != want {
			t.Fatalf("the handler got %q, want %q", got, want)
		}
	}
	a := r.widget("a")
	wantEvent("add a")
	r.patch(a, `{"spec":{"interval":"1d"}}`)
	b := r.widget("b")
	wantEvent("add b")

	err = mgr.GetClient().Get(t.Context(), client.ObjectKeyFromObject(a), &widget{})
	if expect.Error(t, err, "spec.interval"); apierrors.IsNotFound(err) {
		t.Error("it passes for deleted")
	}
	var list testapi.WidgetList
	if expect.Error(t, mgr.GetClient().List(t.Context(), &list), "spec.interval"); len(list.Items) != 1 {
		t.Errorf("the list has %d items", len(list.Items))
	}
	r.remove(b)
	wantEvent("delete")
}

func TestAMissingKindFailsAKitControllerAtOnceAndAPlainOneWaits(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		missing := ofKind(schema.GroupVersionKind{Group: "later.example.com", Version: "v1", Kind: "Gadget"})
		mgr := r.newManager(nil)
		r.Must(ctrlkit.Register(mgr, ctrlkit.Funcs[*unstructured.Unstructured]{}, ctrlkit.Config[*unstructured.Unstructured]{Object: missing}))
		_, ended := r.runManager(mgr)
		expect.Error(r.T, receive(r, "the failure", ended), "install its CustomResourceDefinition")

		mgr, g := r.newManager(nil), newGate()
		g.open()
		r.Must(builder.ControllerManagedBy(mgr).For(missing).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, g.wait(ctx)
		})))
		r.runManager(mgr)
		time.Sleep(30 * time.Second)
		testenv.Create(r, testapi.CRD("later.example.com", "Gadget"))
		time.Sleep(time.Second)
		gadget := missing.DeepCopy()
		gadget.SetNamespace(r.Namespace)
		gadget.SetName("a")
		testenv.Create(r, gadget)
		receive(r, "a pass", g.entered)
	})
}

func TestOnTheKitsManagerStartUpListsOnlyWhatTheCacheSelects(t *testing.T) {
	wantListsBounded(newRig(t), ctrlkit.NewManager)
}

// So it is while the operator's own conversion webhook waits for its Pod to be ready.
func TestAManagerOutlastsListsThatFailAtFirst(t *testing.T) {
	for name, newManager := range map[string]func(*rest.Config, manager.Options) (manager.Manager, error){"plain": manager.New, "kit": ctrlkit.NewManager} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				outage := r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Resource == "widgets" }, Refuse: 500, Times: -1})
				mgr, err := newManager(r.Server, r.managerOptions())
				r.Must(err)
				r.Must(ctrlkit.Register(mgr, funcs{}, usual()))
				_, ended := r.runManager(mgr)
				select {
				case err := <-ended:
					r.T.Fatalf("Start: %v", err)
				case <-time.After(10 * time.Second):
				}
				outage.Remove()
				time.Sleep(time.Minute)
				r.ready(r.widget("a"))
			})
		})
	}
}

func TestAFirstListThatHangsDoesNotStopAllPasses(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		struck := r.hangOnce(func(req *http.Request) bool {
			return strings.HasSuffix(req.URL.Path, "/widgets") && strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata") && !strings.Contains(req.URL.RawQuery, "probe")
		})
		mgr := r.newManager(nil)
		r.Must(ctrlkit.Register(mgr, recorded(r, funcs{}), usual()))
		r.runManager(mgr)
		r.widget("a")
		if time.Sleep(3 * time.Hour); len(r.callsOf("a")) == 0 {
			r.T.Errorf("no pass in 3 hours; a list hung: %v", struck.Load())
		}
	})
}

type slowBody struct {
	io.ReadCloser
	first func()
}

func (b slowBody) Read(p []byte) (int, error) { b.first(); return b.ReadCloser.Read(p) }
