package ctrlkit_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

func (r *rig) setInterval(obj client.Object, interval string) {
	r.t.Helper()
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
	source := create(r, &plain{ObjectMeta: r.meta("source")})
	set := oneChild("mirrors", "")
	set.Desired = func(ctx context.Context, req *request, _ children.Observed) (mirrors []client.Object, _ ctrlkit.Action, _ error) {
		var sources testapi.PlainWidgetList
		err := req.Client.List(ctx, &sources)
		for _, source := range sources.Items {
			mirrors = append(mirrors, &configMap{ObjectMeta: r.meta(source.Name)})
		}
		return mirrors, ctrlkit.Done(), err
	}
	cfg := usual()
	cfg.Watches = []ctrlkit.Watch{ctrlkit.Watches(&plain{}, func(context.Context, client.Reader, client.Object) ([]client.ObjectKey, error) {
		return []client.ObjectKey{{Namespace: r.namespace, Name: "a"}}, nil
	})}
	start(r, set, cfg)
	w := r.ready(r.widget("a"))
	r.setInterval(source, "1d")
	r.waitPasses("a", 2)
	r.wantContains(readiness(get(r, w)).Message, "list is incomplete", r.namespace+"/source", "spec.interval")
	r.setInterval(source, "24h")
	r.ready(w)
	r.wantWrites("source", 1)
}

func TestAListReturnsWhatDecodesAndNamesTheRestThatItSelects(t *testing.T) {
	r := newRig(t)
	other := create(r, &corev1.Namespace{ObjectMeta: metaIn("", r.namespace+"-other")}).Name
	r.widget("good")
	r.patch(r.widget("bad"), `{"metadata":{"labels":{"tier":"bad"}},"spec":{"interval":"1d"}}`)
	c := r.cachedClient(other)
	var list testapi.WidgetList
	expect.Error(t, c.List(t.Context(), &list), r.namespace+"/bad")
	if len(list.Items) != 1 || list.Items[0].Name != "good" {
		t.Errorf("got %v", list.Items)
	}
	expect.Error(t, c.List(t.Context(), &list, client.InNamespace(r.namespace), client.HasLabels{"tier"}), r.namespace+"/bad")
	r.must(c.List(t.Context(), &list, client.InNamespace(other)))
	r.must(c.List(t.Context(), &list, client.MatchingLabels{"tier": "good"}))
	r.must(c.List(t.Context(), &corev1.ConfigMapList{}))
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
	r.eventually("the list is whole", func() bool { return c.List(t.Context(), &testapi.WidgetList{}) == nil })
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
	create(r, &configMap{ObjectMeta: r.meta("source")})
	r.waitPasses("reader", 2)
	r.settle()
	r.wantCalls("bystander", "create")
}
