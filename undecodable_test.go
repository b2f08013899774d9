package ctrlkit_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func (r *rig) setInterval(obj client.Object, interval string) {
	r.T.Helper()
	r.patch(obj, `{"spec":{"interval":%q}}`, interval)
}

// cachedClient starts a controller that does nothing, and returns its manager's client.
func (r *rig) cachedClient(namespaces ...string) (c client.Client) {
	start(r, funcs{}, config{Namespaces: namespaces, Setup: func(_ context.Context, mgr manager.Manager) error {
		c = mgr.GetClient()
		return nil
	}})
	return c
}

func TestNoChildIsPrunedBecauseAListLacksWhatDoesNotDecode(t *testing.T) {
	r := newRig(t)
	type plain = testapi.PlainWidget
	source := testenv.Create(r, &plain{ObjectMeta: r.Meta("source")})
	set := oneChild("mirrors", "")
	set.Desired = func(ctx context.Context, req *request, _ children.Observed) (mirrors []client.Object, _ ctrlkit.Action, _ error) {
		var sources testapi.PlainWidgetList
		err := req.Client.List(ctx, &sources)
		for _, source := range sources.Items {
			mirrors = append(mirrors, &configMap{ObjectMeta: r.Meta(source.Name)})
		}
		return mirrors, ctrlkit.Done(), err
	}
	cfg := usual()
	cfg.Watches = []ctrlkit.Watch{ctrlkit.Watches(&plain{}, func(context.Context, client.Reader, client.Object) ([]client.ObjectKey, error) {
		return []client.ObjectKey{{Namespace: r.Namespace, Name: "a"}}, nil
	})}
	start(r, set, cfg)
	w := r.ready(r.widget("a"))
	r.setInterval(source, "1d")
	r.waitPasses("a", 2)
	r.wantContains(readiness(testenv.Get(r, w)).Message, "list is incomplete", r.Namespace+"/source", "spec.interval")
	r.setInterval(source, "24h")
	r.ready(w)
	r.wantWrites("source", 1)
}

func TestAListReturnsWhatDecodesAndNamesTheRestThatItSelects(t *testing.T) {
	r := newRig(t)
	other := testenv.Create(r, &corev1.Namespace{ObjectMeta: metaIn("", r.Namespace+"-other")}).Name
	r.widget("good")
	r.patch(r.widget("bad"), `{"metadata":{"labels":{"tier":"bad"}},"spec":{"interval":"1d"}}`)
	c := r.cachedClient(other)
	var list testapi.WidgetList
	expect.Error(t, c.List(t.Context(), &list), r.Namespace+"/bad")
	if len(list.Items) != 1 || list.Items[0].Name != "good" {
		t.Errorf("got %v", list.Items)
	}
	expect.Error(t, c.List(t.Context(), &list, client.InNamespace(r.Namespace), client.HasLabels{"tier"}), r.Namespace+"/bad")
	r.Must(c.List(t.Context(), &list, client.InNamespace(other)))
	r.Must(c.List(t.Context(), &list, client.MatchingLabels{"tier": "good"}))
	r.Must(c.List(t.Context(), &corev1.ConfigMapList{}))
}

func TestAnObjectThatBreaksAndMendsIsNeverMissingInSilence(t *testing.T) {
	r := newRig(t)
	w, c := r.widget("a"), r.cachedClient()
	var edited atomic.Bool
	go func() {
		defer edited.Store(true)
		for range 25 {
			r.setInterval(w, "1d")
			r.setInterval(w, "1h")
		}
	}()
	silent := 0
	for !edited.Load() {
		var list testapi.WidgetList
		if err := c.List(t.Context(), &list); err == nil && len(list.Items) == 0 {
			silent++
		}
		if err := c.Get(t.Context(), client.ObjectKeyFromObject(w), &widget{}); err != nil && !strings.Contains(err.Error(), "does not decode") {
			silent++
		}
	}
	if silent > 0 {
		t.Errorf("%d reads took it for deleted", silent)
	}
	r.Eventually("the list is whole", func() bool { return c.List(t.Context(), &testapi.WidgetList{}) == nil })
}

func TestTheKeysOfAWatchCountBesideTheErrorOfAShortList(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Watches = []ctrlkit.Watch{ctrlkit.Watches(&configMap{}, func(ctx context.Context, cache client.Reader, _ client.Object) (keys []client.ObjectKey, _ error) {
		var readers testapi.WidgetList
		err := cache.List(ctx, &readers, client.HasLabels{"reads"})
		for _, w := range readers.Items {
			keys = append(keys, client.ObjectKeyFromObject(&w))
		}
		return keys, err
	})}
	r.patch(r.widget("reader"), `{"metadata":{"labels":{"reads":""}}}`)
	r.patch(r.widget("bad"), `{"metadata":{"labels":{"reads":""}},"spec":{"interval":"1d"}}`)
	r.widget("bystander")
	start(r, funcs{}, cfg)
	r.settle()
	testenv.Create(r, &configMap{ObjectMeta: r.Meta("source")})
	r.waitPasses("reader", 2)
	r.settle()
	r.wantCalls("bystander", "create")
}

func TestAnObjectThatDoesNotDecodeIsNotTakenForDeletedDuringARelist(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		var slow atomic.Bool
		r.intercept(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil && slow.Load() && strings.HasSuffix(req.URL.Path, "/widgets") {
				resp.Body = slowBody{resp.Body, sync.OnceFunc(func() { time.Sleep(2 * time.Second) })}
			}
			return resp, err
		})
		mgr := r.newManager(nil)
		r.Must(ctrlkit.Register(mgr, funcs{}, config{}))
		r.runManager(mgr)
		w := r.widget("a")
		r.patch(w, `{"spec":{"interval":"1d"}}`)
		time.Sleep(5 * time.Second)
		slow.Store(true)
		defer time.Sleep(5 * time.Second) // for the slow reply to end
		r.ExpireWatches("widgets")
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			if err := mgr.GetClient().Get(r.T.Context(), client.ObjectKeyFromObject(w), &widget{}); apierrors.IsNotFound(err) {
				r.T.Fatalf("Get: %v", err)
			}
		}
	})
}

func TestTheEventOfAnObjectThatDoesNotDecodeIsRenewed(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		start(r, funcs{}, usual())
		r.patch(r.widget("a"), `{"spec":{"interval":"1d"}}`)
		time.Sleep(3 * time.Hour)
		if !slices.ContainsFunc(r.Events(r.Namespace, "DecodeFailed"), func(e eventsv1.Event) bool { return time.Since(e.EventTime.Time) < time.Hour }) {
			r.T.Error("a server would have dropped every event by now")
		}
	})
}

func TestAnObjectThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	for name, open := range map[string]func(*testing.T) *rig{
		"listed": func(t *testing.T) *rig {
			r := newRig(t)
			r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return wire.Behind(q).Query().Has("sendInitialEvents") }, Refuse: 422, Times: -1})
			return r
		},
		"streamed": newRig,
	} {
		t.Run(name, func(t *testing.T) {
			r := open(t)
			early := r.widget("early", ours)
			r.patch(early, `{"spec":{"interval":"1d"}}`)
			neighbour := make(chan error, 1)
			start(r, funcs{OnCreateOrUpdate: does(func(ctx context.Context, req *request) error {
				if req.Object.Name == "healthy" {
					neighbour <- req.Client.Get(ctx, client.ObjectKeyFromObject(early), &widget{})
				}
				return nil
			})}, usual())
			late := r.ready(r.widget("late"))
			r.patch(late, `{"spec":{"interval":"1d"}}`)
			r.remove(late)
			r.ready(r.widget("healthy"))
			r.wantContains(fmt.Sprint(receive(r, "the read", neighbour)), "does not decode")

			for _, name := range []string{"early", "late"} {
				said := r.warning(name, "DecodeFailed").Note + fmt.Sprint(r.Logged(`"name"="`+name))
				r.wantContains(said, r.Namespace+"/"+name, "spec.interval", "Skipping")
				if strings.Contains(said, `"1d`) {
					t.Errorf("the value leaked: %s", said)
				}
			}
			r.wantCalls("early")
			r.wantCalls("late", "create")
			r.wantWrites("late", 2)

			for _, w := range []*widget{early, late} {
				r.patch(w, `{"spec":{"interval":"24h"}}`)
			}
			r.ready(early)
			r.Gone(late)
			r.wantCalls("late", "create", "delete")
		})
	}
}

func TestToKeysNeverGetsAHalfDecodedObject(t *testing.T) {
	r := newRig(t)
	r.widget("bystander")
	w := testenv.Create(r, &widget{ObjectMeta: r.Meta("a"), Spec: testapi.WidgetSpec{Value: "set"}})
	start(r, funcs{}, config{Watches: []ctrlkit.Watch{ctrlkit.Watches(&widget{}, func(_ context.Context, _ client.Reader, obj client.Object) ([]client.ObjectKey, error) {
		if obj.(*widget).Spec.Value == "" {
			t.Error("toKeys got an object without its spec")
		}
		return nil, nil
	})}})
	r.waitPasses("bystander", 1)
	r.patch(w, `{"spec":{"interval":"1d"}}`)
	r.wantTriggers("bystander", "startup", "watched")
}

func TestAnObjectOfAnyKindThatDoesNotDecodeHoldsUpNoOther(t *testing.T) {
	r := newRig(t)
	broken := testenv.Create(r, &plainWidget{ObjectMeta: r.Meta("broken")})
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

	later := testenv.Create(r, &plainWidget{ObjectMeta: r.Meta("later")})
	if name := receive(r, "a pass", passes); name != "later" {
		t.Errorf("a pass of %s", name)
	}
	r.patch(later, `{"spec":{"interval":"1d"}}`)
	testenv.Create(r, &plainWidget{ObjectMeta: r.Meta("last")})
	if name := receive(r, "a pass", passes); name != "last" {
		t.Errorf("a pass of %s", name)
	}
}
