package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/examples/cloud/provider"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestTheStoryPlaysToItsEnd(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	expect.NoError(t, run(t.Context(), &out, story.play))
	expect.Contains(t, out.String(), "waiting for Secret shop/credentials, which does not exist", "ins-0003 Ready=True Available",
		"Paused=True", `spec.deletionPolicy is "keep"`, "shop is gone. The provider has: net-0004\n")
}

// inProcess reaches a handler with no socket.
type inProcess struct{ http.Handler }

func (h inProcess) RoundTrip(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, req)
	return recorder.Result(), nil
}

func through(transport http.RoundTripper) provider.Client {
	return provider.Client{URL: "http://cloud.invalid", HTTP: &http.Client{Transport: transport}}
}

func TestDeletingTheNamespaceEmptiesTheProviderThoughTheOperatorIsKilled(t *testing.T) {
	t.Parallel()
	testenv.Plane(t) // which skips the test where it cannot run
	// A plane of its own, whose namespace controller knows the CRDs from the start.
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: crds(), Collector: true})
	expect.NoError(t, err)
	t.Cleanup(func() { _ = plane.Stop() })
	c := kittest.Connect(t, plane.Config(), kittest.Options{Scheme: newScheme(), Timeout: 3 * time.Minute})
	s := story{out: io.Discard, cluster: c.Client(), cloud: &provider.Cloud{Token: "t"}, namespace: "shop"}

	life, kill := context.WithCancel(t.Context())
	defer kill()
	killedAtFirstDelete := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if life.Err() != nil {
			http.Error(w, "the caller is dead", http.StatusBadGateway)
			return
		}
		if s.cloud.ServeHTTP(w, r); r.Method == http.MethodDelete {
			kill()
		}
	})
	first := make(chan error)
	go func() {
		first <- operate(life, new(wire.Tap).WrapUntil(life, plane.Config()), through(inProcess{killedAtFirstDelete}), time.Second)
	}()
	expect.NoError(t, s.build(t.Context()))
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}
	expect.NoError(t, c.Client().Delete(t.Context(), namespace))
	<-first
	if left := s.cloud.Things(); len(left) != 2 {
		t.Fatalf("half-way the provider has %v", left)
	}

	c.Start(t, func(ctx context.Context, cluster *rest.Config) error {
		return operate(ctx, cluster, through(inProcess{s.cloud}), time.Second)
	})
	kittest.WaitGone(t, c, namespace)
	if left := s.cloud.Things(); len(left) > 0 {
		t.Errorf("the provider still has %v", left)
	}
}

func TestDuringAnHoursBanAnObjectMakesOneCallAndStaysReady(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, kittest.Options{Scheme: newScheme(), CRDs: crds()})
		s := story{out: io.Discard, cluster: c.Client(), cloud: &provider.Cloud{Token: "t"}, namespace: "shop"}
		c.Start(t, func(ctx context.Context, cluster *rest.Config) error {
			return operate(ctx, cluster, through(inProcess{s.cloud}), time.Second)
		})
		expect.NoError(t, s.build(t.Context()))
		time.Sleep(time.Minute)
		s.cloud.Ban(time.Hour)
		calls, writes := s.cloud.Calls(), len(c.Writes())
		time.Sleep(59 * time.Minute)
		if made := s.cloud.Calls() - calls; made != 3 {
			t.Errorf("three objects made %d calls", made)
		}
		time.Sleep(10 * time.Minute)
		instance := kittest.WaitFor(t, c, s.instance(), nil)
		if len(c.Writes()) != writes || !meta.IsStatusConditionTrue(instance.Status.Conditions, "Ready") || s.cloud.Calls() < calls+6 {
			t.Errorf("afterwards: writes %v, %d calls, status %+v", c.Writes()[writes:], s.cloud.Calls()-calls, instance.Status)
		}
	})
}

func TestAChangedImportDeletesNothing(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, kittest.Options{Scheme: newScheme(), CRDs: crds()})
		s := story{out: io.Discard, cluster: c.Client(), cloud: &provider.Cloud{Token: "t"}, namespace: "default"}
		person := through(inProcess{s.cloud})
		person.Token = "t"
		wrong, err := person.Create(t.Context(), provider.Networks, "", "")
		expect.NoError(t, err)
		c.Start(t, func(ctx context.Context, cluster *rest.Config) error {
			return operate(ctx, cluster, through(inProcess{s.cloud}), time.Second)
		})
		network := s.network()
		network.Spec.Import = wrong.ID
		expect.NoError(t, s.create(t.Context(), s.credentials(), network))
		time.Sleep(time.Minute)
		expect.NoError(t, s.patch(t.Context(), network, `{"spec":{"import":"net-0099"}}`))
		expect.NoError(t, c.Client().Delete(t.Context(), network))
		time.Sleep(time.Minute)
		ready := meta.FindStatusCondition(kittest.WaitFor(t, c, network, nil).Status.Conditions, "Ready")
		if left := s.cloud.Things(); len(left) != 1 || ready.Reason != "ImportChanged" {
			t.Errorf("the provider has %v, and the condition is %+v", left, ready)
		}
	})
}

func TestNoFaultDoublesOrLeaksAResource(t *testing.T) {
	t.Parallel()
	kittest.Explore(t, kittest.Options{Scheme: newScheme(), CRDs: crds(), Role: "role.yaml"}, func() kittest.Trial {
		s := story{cloud: &provider.Cloud{Token: "t", SearchLag: 20 * time.Second}, namespace: "default"}
		outside := &kittest.Outside{}
		each := func(do func(context.Context, client.Client, client.Object) error) kittest.Step {
			return func(ctx context.Context, c client.Client) error {
				for _, obj := range []client.Object{s.credentials(), s.network(), s.subnet(), s.instance()} {
					if err := do(ctx, c, obj); err != nil {
						return err
					}
				}
				return nil
			}
		}
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				return operate(ctx, cluster, through(outside.Transport(s.cloud)), 30*time.Second)
			},
			Outside:   outside,
			Normalize: func(obj *unstructured.Unstructured) { unstructured.RemoveNestedField(obj.Object, "status", "id") },
			Steps: []kittest.Step{
				each(func(ctx context.Context, c client.Client, obj client.Object) error { return c.Create(ctx, obj) }),
				each(func(ctx context.Context, c client.Client, obj client.Object) error { return c.Delete(ctx, obj) }),
			},
			Check: func(ctx context.Context, c client.Client) error {
				objects := 0
				for _, obj := range []managed{s.network(), s.subnet(), s.instance()} {
					if c.Get(ctx, client.ObjectKeyFromObject(obj), obj) == nil {
						objects++
						if obj.GetDeletionTimestamp() != nil {
							return fmt.Errorf("%s cannot go: %+v", obj.GetName(), obj.body().Status)
						}
					}
				}
				if things := s.cloud.Things(); len(things) != objects {
					return fmt.Errorf("%d objects, and the provider has %v", objects, things)
				}
				return nil
			},
		}
	})
}

func TestAfterARestoreWithNewUIDsTheResourcesAreFoundAgain(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cloud := &provider.Cloud{Token: "t"}
		cluster := func() (*kittest.Cluster, story, func()) {
			c := kittest.InMemory(t, kittest.Options{Scheme: newScheme(), CRDs: crds()})
			return c, story{out: io.Discard, cluster: c.Client(), cloud: cloud, namespace: "shop"}, c.Start(t, func(ctx context.Context, cluster *rest.Config) error {
				return operate(ctx, cluster, through(inProcess{cloud}), time.Second)
			})
		}
		lost, s, stop := cluster()
		expect.NoError(t, s.build(t.Context()))
		stop()

		c, s, _ := cluster()
		expect.NoError(t, s.create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}, s.credentials()))
		for _, obj := range []managed{s.instance(), s.subnet(), s.network()} {
			saved := kittest.WaitFor(t, lost, obj, nil)
			obj.SetAnnotations(saved.GetAnnotations()) // a backup tool restores no status
			obj.SetFinalizers(saved.GetFinalizers())
			expect.NoError(t, s.create(t.Context(), obj))
		}
		time.Sleep(time.Hour)
		if instance := kittest.WaitFor(t, c, s.instance(), nil); len(cloud.Things()) != 3 || !meta.IsStatusConditionTrue(instance.Status.Conditions, "Ready") {
			t.Errorf("the provider has %v, and the instance %+v", cloud.Things(), instance.Status)
		}
	})
}
