package children_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// podIsUp is ready once a Pod runs, which one of the image "bad" never does for long.
func podIsUp(child client.Object) (bool, error) {
	p := child.(*corev1.Pod)
	return p.Status.Phase == corev1.PodRunning && p.Spec.Containers[0].Image != "bad", nil
}

func rollingPods(count int) set {
	return setOf([]children.Kind{{Object: &corev1.Pod{}, Update: children.Recreate, MaxUnavailable: 1, Ready: podIsUp}}, func(w *widget) (pods objects) {
		for i := count - 1; i >= 0; i-- {
			pods = append(pods, pod(fmt.Sprint("pod-", i), w.Spec.Value))
		}
		return pods
	})
}

// podsOf returns the images of the Pods in the order of their names, and how many are up.
func podsOf(ctx context.Context, c client.Client, namespace string) (images string, up int, err error) {
	var pods corev1.PodList
	err = c.List(ctx, &pods, client.InNamespace(namespace))
	for _, p := range pods.Items {
		images += p.Spec.Containers[0].Image + " "
		if ok, _ := podIsUp(&p); ok && p.DeletionTimestamp == nil {
			up++
		}
	}
	return strings.TrimSpace(images), up, err
}

func TestPodsRollOneAtATimeStopAtABadVersionAndRollBack(t *testing.T) {
	r := newRig(t)
	r.start(rollingPods(5))
	p := r.parent("p", "v1")
	comeUp := func(i int, image, all string) {
		t.Helper()
		next := &corev1.Pod{ObjectMeta: r.Meta(fmt.Sprint("pod-", i))}
		testenv.Await(r, next, func(p *corev1.Pod) bool { return p.Spec.Containers[0].Image == image })
		r.nudge(p)
		if images, _, err := podsOf(t.Context(), r.Client(), r.Namespace); err != nil || images != all {
			t.Fatalf("got %s, %v; want %s", images, err, all)
		}
		r.setStatus(next, `{"phase":"Running"}`)
	}
	for i := range 5 {
		comeUp(i, "v1", "v1 v1 v1 v1 v1")
	}
	r.ready(p)
	r.setValue(p, "v2")
	for i := 4; i >= 0; i-- {
		comeUp(i, "v2", strings.TrimSpace(strings.Repeat("v1 ", i)+strings.Repeat("v2 ", 5-i)))
	}
	r.ready(p)
	r.setValue(p, "bad")
	comeUp(4, "bad", "v2 v2 v2 v2 bad")
	r.blocked(p, "pod-4 is not ready", "pod-3 waits for its turn")
	r.setValue(p, "v2")
	comeUp(4, "v2", "v2 v2 v2 v2 v2")
	r.ready(p)
}

var exploredPods = flag.Int("pods", 2, "how many Pods the rollout under Explore has; each adds about fifty runs")

func TestNoFaultTakesTwoPodsDown(t *testing.T) {
	t.Parallel()
	pods := *exploredPods
	parent := func(value string) *widget {
		return &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}, Spec: testapi.WidgetSpec{Value: value}}
	}
	desire := func(value string) kittest.Step {
		return func(ctx context.Context, c client.Client) error {
			return c.Patch(ctx, parent(""), client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"spec":{"value":%q}}`, value)))
		}
	}
	kittest.Explore(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()[:1], Workloads: true}, func() kittest.Trial {
		user, violation := make(chan client.Client, 1), make(chan error, 1)
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				cluster = rest.CopyConfig(cluster)
				cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
					return roundTripper(func(req *http.Request) (*http.Response, error) {
						if req.Method != http.MethodDelete {
							return next.RoundTrip(req)
						}
						c := <-user
						defer func() { user <- c }()
						_, before, _ := podsOf(context.Background(), c, "default")
						resp, err := next.RoundTrip(req)
						if images, up, _ := podsOf(context.Background(), c, "default"); up < before && up < pods-1 && len(violation) == 0 {
							violation <- fmt.Errorf("a delete left %d Pods up, of %s", up, images)
						}
						return resp, err
					})
				})
				return ctrlkit.Run(quiet(ctx), cluster, rollingPods(pods), config{Scheme: testapi.Scheme()})
			},
			Steps: []kittest.Step{
				func(ctx context.Context, c client.Client) error { user <- c; return c.Create(ctx, parent("v1")) },
				desire("bad"), desire("v2"),
			},
			// Which Pods a stalled rollout has reached depends on which existed when it began.
			Normalize: func(obj *unstructured.Unstructured) {
				if containers, _, _ := unstructured.NestedSlice(obj.Object, "spec", "containers"); len(containers) > 0 && containers[0].(map[string]any)["image"] != "v2" {
					unstructured.RemoveNestedField(obj.Object, "spec", "containers")
					unstructured.RemoveNestedField(obj.Object, "status", "containerStatuses")
				}
			},
			Check: func(context.Context, client.Client) error {
				if len(violation) > 0 {
					return <-violation
				}
				return nil
			},
		}
	})
}

func TestAStatefulSetIsReplacedOnlyForAnImmutableFieldAndKeepsItsPods(t *testing.T) {
	r := newRig(t)
	if !testenv.Plane(t).Collecting() {
		t.Skip("there is no garbage collector")
	}
	r.start(single(children.Kind{Update: children.RecreateIfImmutable, Propagation: metav1.DeletePropagationOrphan}, func(value string) *appsv1.StatefulSet {
		s, replicas, size := statefulSet("a", "image"), int32(1), "1Gi"
		_, _ = fmt.Sscan(value, &replicas, &size)
		s.Spec.Replicas, s.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests["storage"] = &replicas, resource.MustParse(size)
		return s
	}))
	p := r.ready(r.parent("p", "1 1Gi"))
	first, member := live(r, statefulSet("a", "")), pod("a-0", "image")
	member.Namespace, member.OwnerReferences = r.Namespace, []metav1.OwnerReference{*metav1.NewControllerRef(first, appsv1.SchemeGroupVersion.WithKind("StatefulSet"))}
	testenv.Create(r, member)

	r.roll(p, "3 1Gi")
	r.survives(first)
	r.roll(p, "3 2Gi")
	if second := live(r, statefulSet("a", "")); second.UID == first.UID || second.Spec.VolumeClaimTemplates[0].Spec.Resources.Requests.Storage().String() != "2Gi" {
		t.Errorf("it was not replaced: %+v", second)
	}
	r.survives(member)
	if owners := live(r, member).OwnerReferences; len(owners) > 0 {
		t.Errorf("the Pod still belongs to %v, and will be collected", owners)
	}
}

func TestAFightOverChildrenIsDampedNamedAndWon(t *testing.T) {
	for name, c := range map[string]struct {
		strategy     children.Strategy
		older, newer string
		says         string
	}{
		"different data":  {children.InPlace, "a=old", "a=new", "keeps changing data.key of ConfigMap default/a"},
		"replaced":        {children.Recreate, "a=old", "a=new", "keeps changing data.key of ConfigMap default/a"},
		"different names": {children.InPlace, "b=old", "a=new", "keeps changing ConfigMap default/"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				version := func(value string) set {
					s := listed()
					desired := s.Desired
					s.Kinds[0].Update = c.strategy
					s.Desired = func(ctx context.Context, _ *request, have children.Observed) (objects, ctrlkit.Action, error) {
						time.Sleep(5 * time.Millisecond)
						return desired(ctx, fakeRequest(value), have)
					}
					return s
				}
				p := r.parent("p", "")
				stopOlder := r.start(version(c.older))
				r.start(version(c.newer))
				time.Sleep(10 * time.Second)
				if writes := slices.DeleteFunc(r.Writes(), func(q kittest.Request) bool { return q.DryRun || q.Resource == "widgets" }); len(writes) >= 100 {
					r.T.Fatalf("%d writes", len(writes))
				}
				var notes string
				for _, event := range r.Events(r.Namespace, "Contested") {
					notes += event.Note
				}
				expect.Contains(r.T, notes, c.says, `field manager "ctrlkit.dev/children/`)
				stopOlder()
				time.Sleep(time.Minute)
				if r.ready(p); r.configMap("a").Data["key"] != "new" || r.exists(&corev1.ConfigMap{ObjectMeta: r.Meta("b")}) {
					r.T.Error("the fight was not won")
				}
			})
		})
	}
}

func TestALargeSetMakesProgressInEveryPass(t *testing.T) {
	const count = 100
	for _, adopted := range []bool{false, true} {
		t.Run(fmt.Sprint("adopted=", adopted), func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				var names []string
				for i := range count {
					if names = append(names, fmt.Sprint("child-", i)); adopted {
						testenv.Create(r, &corev1.ConfigMap{ObjectMeta: r.Meta(names[i])})
					}
				}
				s := listed()
				s.Kinds[0].Adopt = adopted
				r.Server.RateLimiter = flowcontrol.NewTokenBucketRateLimiter(20, 5)
				r.start(s, func(cfg *config) {
					cfg.Timeout = 1500 * time.Millisecond
					// Discovery runs under a mutex, where waiting for the limiter would stop the fake clock.
					cfg.Manager = func(o *manager.Options) {
						o.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return r.Client().RESTMapper(), nil }
					}
				})
				p := r.parent("p", strings.Join(names, " "))
				time.Sleep(time.Minute)
				if got := r.history(); slices.ContainsFunc(got, func(p pass) bool { return errors.Is(p.err, context.DeadlineExceeded) }) || len(got) < 3 {
					r.T.Fatalf("passes: %v", got)
				}
				var ours corev1.ConfigMapList
				if r.Must(r.Client().List(r.T.Context(), &ours, client.HasLabels{"ctrlkit.dev/parent-uid"})); len(ours.Items) != count {
					r.T.Fatalf("%d children after a minute", len(ours.Items))
				}
				r.delete(r.ready(p))
				if time.Sleep(time.Minute); r.exists(p) {
					r.T.Error("the parent is still there")
				}
			})
		})
	}
}

func TestTogglingAChildIsNoFight(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.start(listed())
		p := r.parent("p", "")
		for i := range 8 {
			r.setValue(p, "a")
			time.Sleep(2 * time.Second)
			r.setValue(p, "")
			time.Sleep(time.Second)
			r.nudge(p)
			time.Sleep(time.Second)
			if events := r.Events(r.Namespace, "Contested"); len(events) > 0 {
				r.T.Fatalf("after %d toggles by the user, with no other writer: %s", i+1, events[0].Note)
			}
		}
	})
}

func TestAChildWhoseWriteAlwaysHangsKeepsFailing(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.Server.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				if req.Method == http.MethodPatch && strings.HasSuffix(req.URL.Path, "/configmaps/a") {
					<-req.Context().Done()
					return nil, req.Context().Err()
				}
				return next.RoundTrip(req)
			})
		})
		r.start(listed(), func(cfg *config) { cfg.Timeout = 5 * time.Second })
		r.parent("p", "a")
		time.Sleep(time.Minute)
		if passes := r.history(); passes[len(passes)-1].err == nil {
			r.T.Errorf("no progress in %d passes, and no error: %v", len(passes), passes[len(passes)-1])
		}
	})
}

func TestARefusalThatIsNotAboutImmutabilityReplacesNothing(t *testing.T) {
	for _, code := range []int{http.StatusForbidden, http.StatusBadRequest} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				s := listed()
				s.Kinds[0].Update = children.RecreateIfImmutable
				r.start(s)
				p := r.ready(r.parent("p", "a=1"))
				first := r.configMap("a")
				r.Inject(kittest.Fault{Match: writeTo("configmaps", "a"), Refuse: code, Times: 1})
				r.setValue(p, "a=2")
				time.Sleep(time.Minute)
				r.survives(first)
			})
		})
	}
}

func TestAnEditOfTheParentNeverWaitsForAFightOverItsChild(t *testing.T) {
	onFakeClock(t, func(r *rig) {
		r.start(listed())
		p := r.ready(r.parent("p", "a=1"))
		drift := func() string {
			r.patch(r.configMap("a"), `{"data":{"key":"theirs"}}`)
			time.Sleep(10 * time.Millisecond)
			return r.configMap("a").Data["key"]
		}
		for round := range 10 {
			if drift() != "1" {
				r.T.Fatalf("round %d had to wait", round+1)
			}
		}
		if drift() != "theirs" {
			r.T.Fatal("the eleventh round did not wait")
		}
		if r.nudge(p); r.configMap("a").Data["key"] != "1" {
			r.T.Error("an edit had to wait")
		}
	})
}
