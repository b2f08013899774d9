package kittest_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/kittest"
)

func operatorClient(t *testing.T, c *kittest.Cluster) client.WithWatch {
	t.Helper()
	cl, err := client.NewWithWatch(c.Config(), client.Options{Scheme: scheme})
	must(t, err)
	return cl
}

func exists(t *testing.T, c *kittest.Cluster, namespace, name string) bool {
	err := c.Client().Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, &corev1.ConfigMap{})
	if client.IgnoreNotFound(err) != nil {
		t.Error(err)
	}
	return err == nil
}

func TestWritesAreTheOperatorsAloneWithoutHousekeeping(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		ctx, op, w := t.Context(), operatorClient(t, c), widget(ns, "w")
		must(t, c.Client().Create(ctx, configMap(ns, "the-tests")))
		must(t, op.Create(ctx, configMap(ns, "protobuf")))
		must(t, op.Create(ctx, w))
		must(t, op.Get(ctx, client.ObjectKeyFromObject(w), w))
		must(t, op.Status().Update(ctx, w))
		must(t, op.Apply(ctx, corev1ac.ConfigMap("applied", ns), client.FieldOwner("test"), client.DryRunAll))
		must(t, op.Delete(ctx, configMap(ns, "protobuf"), client.DryRunAll))
		must(t, client.IgnoreNotFound(op.Delete(ctx, configMap(ns, "absent"))))
		must(t, op.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "lease"}}))
		must(t, op.Create(ctx, &corev1.Event{ObjectMeta: metav1.ObjectMeta{Namespace: ns, Name: "event"}, InvolvedObject: corev1.ObjectReference{Namespace: ns}}))

		want := fmt.Sprintf("[create configmaps %[1]s/protobuf: 201 create widgets %[1]s/w: 201 update widgets/status %[1]s/w: 200 "+
			"apply configmaps %[1]s/applied (dry run): 201 delete configmaps %[1]s/protobuf (dry run): 200 delete configmaps %[1]s/absent: 404]", ns)
		if got := fmt.Sprint(c.Writes()); got != want {
			t.Errorf("writes\n%s\nwant\n%s", got, want)
		}
		wantText(t, fmt.Sprint(c.Requests()), "get widgets "+ns+"/w: 200", "create leases", "create events")
	})
}

func TestARefusedRequestNeverReachesTheServer(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		op := operatorClient(t, c)
		fault := c.Inject(kittest.Fault{Refuse: http.StatusForbidden, Times: 2})
		for range 2 {
			if err := op.Create(t.Context(), configMap(ns, "a")); !apierrors.IsForbidden(err) || exists(t, c, ns, "a") {
				t.Fatalf("got %v, want a refusal and no object", err)
			}
		}
		fault.Wait(t)
		must(t, op.Create(t.Context(), configMap(ns, "a")))
		if fault.Fired() != 2 {
			t.Errorf("fired %d times, want 2", fault.Fired())
		}
	})
}

func TestALostReplyHidesAWriteThatHappened(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		op := operatorClient(t, c)
		fault := c.Inject(kittest.Fault{LoseReply: true, Times: -1, Match: func(r kittest.Request) bool { return r.Name == "b" }})
		must(t, op.Create(t.Context(), configMap(ns, "a")))
		if err := op.Create(t.Context(), configMap(ns, "b")); err == nil || !exists(t, c, ns, "b") {
			t.Fatalf("got %v, want an error and the object", err)
		}
		fault.Remove()
		must(t, op.Delete(t.Context(), configMap(ns, "b")))
	})
}

func TestCallbacksBracketTheRequest(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		var seen []bool
		look := func() { seen = append(seen, exists(t, c, ns, "a")) }
		c.Inject(kittest.Fault{Before: look, After: look})
		must(t, operatorClient(t, c).Create(t.Context(), configMap(ns, "a")))
		if !slices.Equal(seen, []bool{false, true}) {
			t.Errorf("the object existed before and after: %v", seen)
		}
	})
}

func watchConfigMaps(t *testing.T, c *kittest.Cluster, ns string) <-chan watch.Event {
	events, err := operatorClient(t, c).Watch(t.Context(), &corev1.ConfigMapList{}, client.InNamespace(ns))
	must(t, err)
	t.Cleanup(events.Stop)
	return events.ResultChan()
}

func TestAHeldWatchDeliversEverythingOnlyAfterTheLastRelease(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		events := watchConfigMaps(t, c, "default")
		first, second := c.HoldWatches("configmaps"), c.HoldWatches("configmaps")
		must(t, c.Client().Create(t.Context(), configMap("default", "a")))
		must(t, c.Client().Create(t.Context(), configMap("default", "b")))
		first()
		first()
		synctest.Wait()
		select {
		case event := <-events:
			t.Fatalf("got %v during the hold", event)
		default:
		}
		second()
		for _, want := range []string{"a", "b"} {
			if got := (<-events).Object.(*corev1.ConfigMap).Name; got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func TestAnExpiredWatchLosesItsHeldEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, c *kittest.Cluster, ns string) {
		events := watchConfigMaps(t, c, ns)
		defer c.HoldWatches("configmaps")()
		must(t, c.Client().Create(t.Context(), configMap(ns, "a")))
		c.Settle(t)
		if others, these := c.ExpireWatches("secrets"), c.ExpireWatches("configmaps"); others != 0 || these != 1 {
			t.Fatalf("expired %d and %d watches, want 0 and 1", others, these)
		}
		if event := <-events; event.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
			t.Errorf("got %v, want 410", event)
		}
		if event, open := <-events; open {
			t.Errorf("got %v, want the end", event)
		}
	})
}

func TestWaitingForAFaultThatNeverFiresFails(t *testing.T) {
	inMemory(t, func(t *testing.T, c *kittest.Cluster) {
		wantFailure(t, c.Inject(kittest.Fault{LoseReply: true}).Wait, "waited 2h0m0s for the fault to strike")
	})
}

func TestAFaultThatNeverFiresFailsItsTest(t *testing.T) {
	onSecrets := kittest.Fault{Refuse: http.StatusConflict, Match: func(r kittest.Request) bool { return r.Resource == "secret" }}
	with := func(body func(*kittest.Cluster)) func(testing.TB) {
		return func(tb testing.TB) {
			c := kittest.InMemory(tb, options)
			body(c)
			_ = operatorClient(t, c).Create(t.Context(), configMap("default", "a")) // a fault may refuse it
		}
	}
	wantFailure(t, with(func(c *kittest.Cluster) { c.Inject(onSecrets) }), "injected at faults_test.go:", "never fired", "create configmaps default/a")
	wantFailure(t, with(func(c *kittest.Cluster) { c.Inject(kittest.Fault{LoseReply: true}).Remove() }), "never fired")
	for why, body := range map[string]func(*kittest.Cluster){
		"it fired":         func(c *kittest.Cluster) { c.Inject(kittest.Fault{Refuse: http.StatusConflict}) },
		"the test counts":  func(c *kittest.Cluster) { c.Inject(onSecrets).Fired() },
		"it only looks on": func(c *kittest.Cluster) { c.Inject(kittest.Fault{Match: onSecrets.Match}) },
	} {
		if s := spyOn(t, with(body)); s.Failed() {
			t.Errorf("%s, and yet: %s", why, &s.output)
		}
	}
}
