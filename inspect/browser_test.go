package inspect_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/browser"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestInABrowserEachStateIsTrue(t *testing.T) {
	w := openWindow(t)
	w.run(t, "an object that does not decode", func(v *visit) {
		start(v.operator, both(obey), usual())
		v.widget("a", "")
		v.after(time.Second, "").sees("healthy Widget default/a")
		v.patch("a", `{"spec":{"interval":"1d"}}`)
		v.after(time.Minute, "").sees("undecodable Widget default/a widget 60 s", "spec.interval")
		v.remove("a")
		v.stop()
		start(v.operator, both(obey), usual())
		v.after(time.Minute, "").click("default/a").sees("undecodable for 2 min", "terminating for 60 s, held by "+ours)
		v.patch("a", `{"metadata":{"finalizers":null}}`)
		v.after(time.Second, "").misses("default/a")
	})
	w.run(t, "a restart, and a reason that alternates", func(v *visit) {
		passes := 0
		alternate := both(func(context.Context, *request) (ctrlkit.Action, error) {
			if passes++; passes%2 == 0 {
				return ctrlkit.Pending("not yet", time.Second), nil
			}
			return ctrlkit.Done(), errors.New("no")
		})
		start(v.operator, alternate, config{Finalizer: ours})
		v.widget("a", "")
		v.after(5*time.Minute, "").click("default/a").sees("ing for 5 min")
		v.stop()
		start(v.operator, both(obey), usual())
		v.widget("b", "fail")
		time.Sleep(7 * time.Minute)
		v.stop()
		start(v.operator, both(obey), usual())
		v.after(18*time.Second, "").click("default/b").sees("failing for 7 min")
	})
	w.run(t, "all workers hang", func(v *visit) {
		cfg := usual()
		cfg.Workers = 1
		start(v.operator, both(obey), cfg)
		v.widget("deleted", "")
		time.Sleep(time.Second)
		v.widget("hung", "hang")
		time.Sleep(time.Second)
		v.remove("deleted")
		v.widget("new", "")
		v.after(10*time.Second, "").sees("running Widget default/hung widget 11 s a pass has run for 11 s, and is in CreateOrUpdate",
			"queued Widget default/new widget 10 s a pass has waited 10 s for a worker", "queued Widget default/deleted", "1 terminating").misses("healthy")
		v.after(time.Minute, "").sees("overdue Widget default/hung")
	})
	w.run(t, "another finalizer holds it", func(v *visit) {
		start(v.operator, both(obey), usual())
		v.widget("done", "", foreign)
		v.widget("forced", "fail", foreign)
		time.Sleep(time.Second)
		v.remove("done")
		v.remove("forced")
		v.after(time.Minute, "q=forced").sees("failing Widget default/forced", ours+" (added by ctrlkit.dev/finalizer/"+ours+")")
		v.patch("forced", `{"metadata":{"finalizers":[%q]}}`, foreign)
		v.after(time.Second, "").sees("2 released", "terminating for 61 s, held by "+foreign+" (added by kubectl)").misses("failing").misses("departed")
		v.patch("done", `{"metadata":{"finalizers":null}}`)
		v.after(time.Second, "").sees("departed Widget default/done")
	})
	w.run(t, "the filter by terminating", func(v *visit) {
		start(v.operator, ctrlkit.Funcs[*widget]{OnDelete: obey}, usual())
		for _, value := range []string{"fail", "hang", "wait", "stays"} {
			v.widget(value, value)
		}
		time.Sleep(time.Second)
		for _, name := range []string{"fail", "wait", "hang"} {
			v.remove(name)
		}
		v.after(time.Second, "").click("3 terminating").sees("failing Widget default/fail", "pending Widget default/wait", "is in Delete").misses("stays")
	})
	w.run(t, "a fight, a loop and an outage", func(v *visit) {
		start(v.operator, both(obey), usual())
		v.widget("fought", "ours")
		v.widget("looping", "spin")
		for range 60 {
			time.Sleep(time.Second)
			v.overwrite("fought")
		}
		v.after(0, "").sees("contested Widget default/fought", `"old-job" keeps changing status.value`, "busy Widget default/looping", "last by requeue")
		v.patch("looping", `{"spec":{"value":""}}`)
		v.after(time.Minute, "").sees("2 healthy")
		outage := v.Inject(kittest.Fault{Match: func(r kittest.Request) bool { return r.Resource == "widgets" }, Refuse: 503, Times: -1})
		v.ExpireWatches("widgets")
		v.after(time.Minute, "").sees("Controller widget: its watch has been down since", "2 unknown").misses("healthy")
		outage.Remove()
		v.after(2*time.Minute, "").sees("2 healthy").misses("down")
	})
	w.run(t, "a pass hangs on after its object has gone", func(v *visit) {
		start(v.operator, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: obey}, config{Timeout: time.Hour})
		v.widget("a", "hang")
		time.Sleep(time.Second)
		v.remove("a")
		v.after(10*time.Minute, "").sees("overdue Widget default/a").click("default/a").sees("overdue for 10 min")
	})
	w.run(t, "a restart keeps the clock of what is stuck, and of nothing else", func(v *visit) {
		cfg := usual()
		cfg.Workers, cfg.TearDownIf = 1, func(w *widget) bool { return w.Spec.Value == "off" }
		start(v.operator, both(obey), cfg)
		v.widget("a", "fail")
		v.widget("b", "")
		time.Sleep(time.Second)
		v.patch("b", `{"spec":{"value":"off"}}`)
		time.Sleep(time.Hour)
		v.stop()
		v.patch("a", `{"spec":{"value":"hang"}}`)
		start(v.operator, both(obey), cfg)
		v.after(2*time.Minute, "").sees("overdue Widget default/a widget 62 min", "queued Widget default/b widget 2 min")
	})
	w.run(t, "an error that is a nil pointer", func(v *visit) {
		start(v.operator, both(func(context.Context, *request) (ctrlkit.Action, error) {
			return ctrlkit.Done(), (*ctrlkit.Failure)(nil)
		}), usual())
		v.widget("a", "")
		v.after(time.Second, "").sees("failing Widget default/a", "the error is a nil *ctrlkit.Failure")
	})
	w.run(t, "two controllers share a kind", func(v *visit) {
		start(v.operator, ctrlkit.Funcs[*widget]{}, config{Name: "billing"})
		start(v.operator, ctrlkit.Funcs[*widget]{}, config{Name: "dns"})
		v.widget("a", "")
		v.after(time.Second, "").sees("Widget default/a billing", "Widget default/a dns")
	})
}

func TestInABrowserWhatAnObjectWaitsOnIsNamed(t *testing.T) {
	w := openWindow(t)
	// A Widget uses the one that its value names, or else the one called "used".
	startUsers := func(v *visit) {
		cfg := usual()
		cfg.Uses = []ctrlkit.Use[*widget]{{Kind: &widget{}, Keys: func(w *widget) []client.ObjectKey {
			if !strings.HasPrefix(w.Name, "user") {
				return nil
			}
			return []client.ObjectKey{{Name: "used"}}
		}}}
		start(v.operator, ctrlkit.Funcs[*widget]{OnDelete: obey}, cfg)
	}
	w.run(t, "25 users", func(v *visit) {
		startUsers(v)
		v.widget("used", "")
		for i := range 24 {
			v.widget(fmt.Sprintf("user-%02d", i), "")
		}
		v.widget("user-last", "hang")
		time.Sleep(time.Second)
		v.remove("used")
		v.remove("user-last")
		time.Sleep(time.Second)
		v.widget("user-too-late", "")
		v.after(2*time.Minute, "q=used").click("default/used").sees("It waits on overdue Widget default/user-last", "and 5 more").misses("user-too-late")
		v.after(0, "").click("user-too-late").sees("It waits on pending Widget default/used", "↳ Widget default/user-last")
	})
	w.run(t, "a held child", func(v *visit) {
		startUsers(v)
		start(v.operator, &children.Set[*testapi.PlainWidget]{
			Name: "parts", Kinds: []children.Kind{{Object: &widget{}}},
			Desired: func(context.Context, *ctrlkit.Request[*testapi.PlainWidget], children.Observed) ([]client.Object, ctrlkit.Action, error) {
				return []client.Object{&widget{ObjectMeta: v.Meta("used")}}, ctrlkit.Done(), nil
			},
		}, ctrlkit.Config[*testapi.PlainWidget]{Finalizer: ours, Condition: "Ready"})
		parent := testenv.Create(v.Rig, &testapi.PlainWidget{ObjectMeta: v.Meta("parent")})
		v.widget("user", "")
		time.Sleep(time.Second)
		v.Must(v.Client().Delete(v.T.Context(), parent))
		v.after(time.Minute, "").click("PlainWidget default/parent").sees("Widget default/used is being deleted, and used by Widget default/user", "It waits on pending Widget default/used", "↳ Widget default/user")
	})
}

func TestInABrowserEachPassTellsAll(t *testing.T) {
	w := openWindow(t)
	passesOfA := func(v *visit, d time.Duration, f method) *visit {
		start(v.operator, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: f}, config{})
		v.widget("a", "")
		return v.after(d, "").click("default/a")
	}
	w.run(t, "one slow pass among equals", func(v *visit) {
		passes := 0
		passesOfA(v, 5*time.Minute, func(context.Context, *request) (ctrlkit.Action, error) {
			if passes++; passes == 7 {
				time.Sleep(3 * time.Second)
			}
			return ctrlkit.RequeueAfter(10 * time.Second), nil
		}).sees("took 0 s", "slowest 3 s").click("slowest").sees("reconcile Widget 3 s").misses("is not kept")
	})
	w.run(t, "quick retries, long ago", func(v *visit) {
		passes := 0
		passesOfA(v, 6*time.Minute, func(context.Context, *request) (ctrlkit.Action, error) {
			if passes++; passes <= 6 {
				return ctrlkit.Pending("not yet", 750*time.Millisecond), nil
			}
			return ctrlkit.Done(), nil
		}).sees("5 times in 3 s")
	})
	for verb, read := range map[string]func(context.Context, *request, client.ObjectKey) error{
		"get": func(ctx context.Context, req *request, key client.ObjectKey) error {
			return req.Client.Get(ctx, key, &corev1.Secret{})
		},
		"track": func(ctx context.Context, req *request, key client.ObjectKey) error {
			return req.Track(ctx, key, &corev1.Secret{})
		},
	} {
		w.run(t, "a "+verb+" hangs", func(v *visit) {
			v.Inject(kittest.Fault{Match: func(r kittest.Request) bool { return r.Resource == "secrets" }, Before: func() { <-v.T.Context().Done() }, Times: -1})
			passesOfA(v, 10*time.Second, func(ctx context.Context, req *request) (ctrlkit.Action, error) {
				return ctrlkit.Done(), read(ctx, req, client.ObjectKey{Namespace: "default", Name: "login"})
			}).sees("is in CreateOrUpdate › " + verb + " Secret login").click(" ago").sees(verb + " Secret login 10 s…")
		})
	}
	w.run(t, "250 creates, refusals and a slow span", func(v *visit) {
		passesOfA(v, time.Minute, func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			_ = req.Client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: v.Meta("none")})
			for i := range 251 {
				_ = req.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: v.Meta(fmt.Sprint("c", max(i, 1)))})
			}
			_, span := v.traces.Tracer("author").Start(ctx, "call the provider")
			time.Sleep(5 * time.Second)
			span.End()
			return ctrlkit.Done(), nil
		}).sees("create ConfigMap ×250", "create ConfigMap (409)", "delete ConfigMap (404)").
			click(" ago").sees("call the provider 5 s", "c1: 409 Conflict", "none: 404 Not Found", "quicker spans are not kept")
	})
	w.run(t, "a tracked object or a child wakes it", func(v *visit) {
		login, child := testenv.Create(v.Rig, &corev1.Secret{ObjectMeta: v.Meta("login")}), &corev1.ConfigMap{ObjectMeta: v.Meta("child")}
		start(v.operator, &children.Set[*widget]{
			Name: "parts", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
			Desired: func(ctx context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
				desired := &corev1.ConfigMap{ObjectMeta: v.Meta("child"), Data: map[string]string{"port": "80"}}
				return []client.Object{desired}, ctrlkit.Done(), req.Track(ctx, client.ObjectKey{Namespace: "default", Name: "login"}, &corev1.Secret{})
			},
		}, usual())
		v.widget("a", "")
		time.Sleep(time.Second)
		// The second edit of each is in the same second as the first, so the times in managedFields do not tell.
		for i, value := range []string{"b25l", "dHdv"} {
			v.Must(v.Client().Patch(v.T.Context(), login, merge(`{"data":{"key%d":%q}}`, i, value), client.FieldOwner("rotator")))
			time.Sleep(100 * time.Millisecond)
			v.Must(v.Client().Patch(v.T.Context(), child, merge(`{"data":{"key%d":%q}}`, i, value), client.FieldOwner("tuner")))
			time.Sleep(100 * time.Millisecond)
		}
		v.after(time.Second, "").click("default/a").sees("Secret default/login by rotator data.key1", "ConfigMap default/child by tuner data.key1").misses("dHdv")
	})
}

func TestInABrowserOneIsFoundAmongThousandsAndTextStaysText(t *testing.T) {
	openWindow(t).run(t, "", func(v *visit) {
		const message = `fail <img src=x onerror=alert(1)> & <a href="?">more</a>`
		for i := range 1200 {
			v.Must(v.Client().Create(v.T.Context(), &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("a-web-", i)}}))
		}
		v.widget("web-1", "")
		v.widget("odd", message)
		start(v.operator, ctrlkit.Funcs[*widget]{OnCreateOrUpdate: func(_ context.Context, req *request) (ctrlkit.Action, error) {
			if req.Object.Spec.Value != "" {
				return ctrlkit.Done(), errors.New(req.Object.Spec.Value)
			}
			return ctrlkit.Done(), nil
		}}, config{})
		for _, query := range []string{"web-1", "widget/web-1", "Widgets/web-1", "default/web-1", "Widget+default/web-1"} {
			v.after(time.Second, "q="+query).sees("why healthy Widget default/web-1 ")
		}
		v.after(0, "q=widget-prod/web-1").sees("No object matches")
		v.after(0, "q=web-1&offset=900").sees("201 to 312 of 312")
		v.after(0, "q=web-1").click("next").sees("201 to 312 of 312").click("previous").sees("1 to 200 of 312")
		v.after(0, "").do(func(b *browser.Browser) { b.Screenshots("thousands") }).sees(message)
		v.click("default/odd").sees(message).click(" ago").sees(message)
		v.after(0, "q=%22%3E%3Cb%3Ex").sees("No object matches")
	})
}
