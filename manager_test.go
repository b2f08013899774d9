package ctrlkit_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

func (r *rig) newManager(edit func(*manager.Options)) manager.Manager {
	options := r.managerOptions()
	options.Controller.UsePriorityQueue = new(false) // that of controller-runtime v0.24 can deadlock as it stops
	if edit != nil {
		edit(&options)
	}
	mgr, err := ctrlkit.NewManager(r.server, options)
	r.must(err)
	return mgr
}

func (r *rig) electing(o *manager.Options) { elected(r, time.Hour).Manager(o) }

func registerGated[T client.Object](r *rig, mgr manager.Manager, g *gate, finished *atomic.Int32) {
	r.must(ctrlkit.Register(mgr, ctrlkit.Funcs[T]{OnCreateOrUpdate: func(ctx context.Context, _ *ctrlkit.Request[T]) (ctrlkit.Action, error) {
		r.check(g.wait(ctx))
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
	r.must(builder.ControllerManagedBy(leader).For(&corev1.ConfigMap{}).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		r.check(plain.wait(context.WithoutCancel(ctx)))
		finished.Add(1)
		return reconcile.Result{}, nil
	})))
	for _, obj := range []client.Object{
		&widget{ObjectMeta: r.meta("a")}, &plainWidget{ObjectMeta: r.meta("a")}, &corev1.Secret{ObjectMeta: r.meta("a")}, &corev1.ConfigMap{ObjectMeta: r.meta("a")},
	} {
		create(r, obj)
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
	r.must(receive(r, "the leader to end", ended))
}

func TestAPlainPassThatOutlastsTheShutdownTimeoutKeepsTheLease(t *testing.T) {
	r, g := newRig(t), newGate()
	mgr := r.newManager(func(o *manager.Options) {
		r.electing(o)
		o.GracefulShutdownTimeout = new(100 * time.Millisecond)
	})
	r.must(builder.ControllerManagedBy(mgr).For(&widget{}).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
		return reconcile.Result{}, g.wait(context.WithoutCancel(ctx))
	})))
	stop, ended := r.runManager(mgr)
	r.widget("a")
	receive(r, "the pass", g.entered)
	stop()
	expect.Error(t, receive(r, "Start to return", ended), "the lease is held")
	renewals := len(r.Requests())
	r.eventually("the lease is still renewed", func() bool { return len(r.Requests()) > renewals+2 })
	g.open()
	r.eventually("the lease is released", func() bool { return r.holder() == "" })
}

func TestAManagerNamesThePassesThatItCancels(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		mgr, g := r.newManager(nil), newGate()
		r.must(ctrlkit.Register(mgr, funcs{OnCreateOrUpdate: does(func(ctx context.Context, _ *request) error { return g.wait(ctx) })}, config{ShutdownGrace: 2 * time.Minute}))
		stop, ended := r.runManager(mgr)
		r.widget("slow")
		<-g.entered
		stop()
		began := time.Now()
		overrun, ok := errors.AsType[*ctrlkit.StopError](<-ended)
		if !ok || len(overrun.Unfinished) != 1 || time.Since(began).Round(time.Second) != 2*time.Minute {
			r.t.Errorf("after %s: %v", time.Since(began), overrun)
		}
	})
}

func TestAnObjectThatDoesNotDecodeReachesNoHandlerAndIsNotTakenForDeleted(t *testing.T) {
	r := newRig(t)
	mgr, events := r.newManager(nil), make(chan string, 10)
	informer, err := mgr.GetCache().GetInformer(t.Context(), &widget{})
	r.must(err)
	_, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { events <- "add " + obj.(*widget).Name },
		UpdateFunc: func(_, obj any) { events <- "update " + obj.(*widget).Name },
		DeleteFunc: func(any) { events <- "delete" },
	})
	r.must(err)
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
		r.must(ctrlkit.Register(mgr, ctrlkit.Funcs[*unstructured.Unstructured]{}, ctrlkit.Config[*unstructured.Unstructured]{Object: missing}))
		_, ended := r.runManager(mgr)
		expect.Error(r.t, receive(r, "the failure", ended), "install its CustomResourceDefinition")

		mgr, g := r.newManager(nil), newGate()
		g.open()
		r.must(builder.ControllerManagedBy(mgr).For(missing).Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, g.wait(ctx)
		})))
		r.runManager(mgr)
		time.Sleep(30 * time.Second)
		create(r, testapi.CRD("later.example.com", "Gadget"))
		time.Sleep(time.Second)
		gadget := missing.DeepCopy()
		gadget.SetNamespace(r.namespace)
		gadget.SetName("a")
		create(r, gadget)
		receive(r, "a pass", g.entered)
	})
}

func TestOnTheKitsManagerStartUpListsOnlyWhatTheCacheSelects(t *testing.T) {
	wantListsBounded(newRig(t), ctrlkit.NewManager)
}
