package children_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
	"github.com/ctrlkit/ctrlkit/kittest"
	"github.com/ctrlkit/ctrlkit/memcluster"
)

func TestChildrenLiveInAnotherRealClusterThoughTheOperatorIsKilledAtEveryRequest(t *testing.T) {
	t.Parallel()
	testenv.Plane(t) // which skips the test where it cannot run
	// The spoke has the parent's CRD, so its collector would take a child that had an owner reference.
	far := kittest.Real(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()})
	play := func(t *testing.T, killAt int32) (requests int32) {
		r := &rig{Rig: testenv.AloneOnServer(t)}
		spoke := &rig{Rig: testenv.NewRig(t, kittest.Connect(t, far.Config(), kittest.Options{Scheme: testapi.Scheme()}))}
		spoke.Namespace = testenv.Create(spoke, namespace(r.Namespace)).Name
		operate := func(ctx context.Context, wrap func(*rest.Config) *rest.Config) error {
			s := listed()
			s.Cluster = func(context.Context, *request) (*rest.Config, error) { return wrap(spoke.Server), nil }
			s.Kinds[0].Ready = func(obj client.Object) (bool, error) { return obj.(*corev1.ConfigMap).Data["ready"] != "", nil }
			return ctrlkit.Run(quiet(ctx), wrap(r.Server), s, config{Scheme: testapi.Scheme(), Selector: r.selector(), Finalizer: finalizer, Condition: "Ready"})
		}
		life, kill := context.WithCancel(t.Context())
		defer kill()
		var tap wire.Tap
		var count atomic.Int32
		tap.Inject(wire.Fault{Before: kill, Match: func(q wire.Request) bool { return count.Add(1) == killAt }})
		ended := make(chan error, 1)
		go func() {
			_ = operate(life, func(c *rest.Config) *rest.Config { return tap.WrapUntil(life, c) }) // its line is cut
			ended <- operate(t.Context(), rest.CopyConfig)
		}()
		t.Cleanup(func() { <-ended })

		p := r.blocked(r.selected("p", "a=1 b"), "/a is not ready")
		a, b := spoke.configMap("a"), spoke.configMap("b")
		spoke.patch(a, `{"data":{"key":"drift","ready":"yes"}}`)
		testenv.Await(spoke, a, func(m *corev1.ConfigMap) bool { return m.Data["key"] == "1" })
		r.roll(p, "a=2")
		if spoke.survives(a); len(spoke.configMap("a").OwnerReferences) > 0 || spoke.exists(b) || r.exists(a) {
			t.Error("a has an owner or is in the hub, or b is not pruned")
		}
		r.delete(p)
		if r.Gone(p); spoke.exists(a) {
			t.Error("the child has outlived its parent")
		}
		return count.Load()
	}
	var requests int32
	t.Run("not killed", func(t *testing.T) { requests = play(t, 0) })
	for killAt := range requests {
		t.Run(fmt.Sprint("killed at ", killAt+1), func(t *testing.T) { t.Parallel(); play(t, killAt+1) })
	}
}

func TestAnUnreachableClusterHoldsUpOnlyItsOwnParentsUntilItIsBack(t *testing.T) {
	for name, m := range map[string]mood{"connection refused": refusing, "does not answer": silent} {
		t.Run(name, func(t *testing.T) {
			r, good, bad := newRig(t), spokeInMemory(t), spokeInMemory(t)
			// With one worker and no timeout in sight, a pass that waited for its cluster would stop all others.
			r.run(placed("main"), func(cfg *config) {
				cfg.Workers, cfg.Timeout, cfg.Backoff = 1, time.Hour, ctrlkit.Backoff{Min: time.Hour}
			})
			living, leaving := r.ready(r.parentOn(bad, "living", "default/a")), r.ready(r.parentOn(bad, "leaving", "default/b"))
			bad.become(m)
			r.delete(leaving)
			r.ready(r.parentOn(good, "other", "default/c"))
			r.blocked(living, bad.server(), name)
			r.blocked(leaving, bad.server(), "kubectl annotate")

			bad.become(serving)
			r.Gone(leaving)
			if r.ready(living); bad.has("b") || !bad.has("a") {
				t.Error("the wrong children are left")
			}
		})
	}
}

var suggested = regexp.MustCompile(`kubectl annotate --overwrite widget.test.ctrlkit.dev p (\S+)=(\S+) -n \S+`)

// giveUp does as the parent's condition says, and expects to be told what that leaves behind.
func (r *rig) giveUp(p *widget, parts ...string) {
	r.T.Helper()
	command := suggested.FindStringSubmatch(r.blocked(p, append(parts, "kubectl annotate")...).Status.Conditions[0].Message)
	r.annotate(p, command[1], command[2])
	expect.Contains(r.T, r.AwaitEvent(r.Namespace, "p", "ChildrenGivenUp").Note, command[2], "ctrlkit.dev/parent-uid="+string(p.UID))
}

func TestAClusterThatHasGoneForGoodIsGivenUpByOneCommand(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	r.run(r.graph(step{Name: "data", Run: placed("data")}, step{Name: "backup", BeforeDelete: placed("backup"), After: []string{"data"}}))
	p := r.ready(r.parentOn(far, "p", "default/a"))
	far.become(refusing)
	r.delete(p)
	r.giveUp(p, "cannot be reached")
	r.Gone(p)
}

func TestAParentThatHasNeverReachedItsClusterCanBeCorrectedOrDeleted(t *testing.T) {
	r, typo, far := newRig(t), spokeInMemory(t), spokeInMemory(t)
	typo.become(refusing)
	r.run(placed("main"))
	corrected, deleted := r.blocked(r.parentOn(typo, "corrected", "default/a"), "cannot be reached"), r.blocked(r.parentOn(typo, "deleted", "default/b"))
	r.annotate(corrected, serverKey, far.server())
	r.ready(corrected)
	r.delete(deleted)
	r.Gone(deleted)
}

func TestAParentThatNamesAnotherClusterGoesOnOnlyIfNothingIsLeftBehind(t *testing.T) {
	begin := func(t *testing.T) (*rig, *spoke, *widget) {
		r, first := newRig(t), spokeInMemory(t)
		r.run(placed("main"))
		return r, first, r.ready(r.parentOn(first, "p", "default/a"))
	}
	t.Run("the same cluster at another address", func(t *testing.T) {
		r, first, p := begin(t)
		r.annotate(p, serverKey, newSpoke(t, first.Cluster).server())
		r.touch(p)
		first.become(refusing)
		r.delete(p)
		if r.Gone(p); first.has("a") {
			t.Error("the child is left")
		}
	})
	t.Run("emptied first", func(t *testing.T) {
		r, first, p := begin(t)
		r.roll(p, "")
		second := spokeInMemory(t)
		r.annotate(p, serverKey, second.server())
		if r.roll(p, "default/a"); first.has("a") || !second.has("a") {
			t.Error("the child has not moved")
		}
	})
	for _, then := range []string{"lives", "is deleted", "comes home"} {
		t.Run("another cluster, and it "+then, func(t *testing.T) {
			r, first, p := begin(t)
			second := spokeInMemory(t)
			if then == "comes home" {
				r.patch(p, `{"metadata":{"annotations":{%q:null}},"spec":{"value":"a"}}`, serverKey)
			} else {
				r.annotate(p, serverKey, second.server())
			}
			if r.blocked(p, "has children in the cluster "+first.server()); second.has("a") {
				t.Error("it has gone on")
			}
			if then == "is deleted" {
				r.delete(p)
			}
			if r.giveUp(p, first.server()); then == "is deleted" {
				r.Gone(p)
			} else if r.ready(p); second.has("a") != (then == "lives") {
				t.Error("the child is in the wrong cluster")
			}
		})
	}
	t.Run("from the parent's own", func(t *testing.T) {
		r, far := newRig(t), spokeInMemory(t)
		r.run(placed("main"))
		p := r.ready(r.selected("p", "a"))
		r.annotate(p, serverKey, far.server())
		r.blocked(p, "has children in the cluster local")
		r.delete(p)
		r.Gone(p)
	})
}

func TestARemoteSetThatHasLeftTheCodeIsCleanedUpOrGivenUp(t *testing.T) {
	begin := func(t *testing.T, later reconciler) (*rig, *spoke, *widget) {
		r, far := newRig(t), spokeInMemory(t)
		stop := r.run(placed("old"))
		p := r.ready(r.parentOn(far, "p", "default/a default/b"))
		stop()
		r.setValue(p, "default/a")
		r.run(later)
		r.delete(r.ready(p))
		return r, far, p
	}
	t.Run("another set connects", func(t *testing.T) {
		r, far, p := begin(t, placed("new"))
		if r.Gone(p); far.has("a") || far.has("b") {
			t.Error("a child is left")
		}
	})
	t.Run("none does", func(t *testing.T) {
		r, _, p := begin(t, ctrlkit.Funcs[*widget]{})
		r.giveUp(p, `set "old" has left the code`)
		r.Gone(p)
	})
}

func TestOrphanDeletionKeepsChildrenInAnotherCluster(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	r.run(placed("main"))
	p := r.ready(r.parentOn(far, "p", "default/a"))
	r.delete(p, orphan)
	if r.Gone(p); !far.has("a") {
		t.Error("it has gone")
	}
}

func TestParentsShareAConnectionThatFollowsTheirCredentialsAndEndsWithTheLast(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	spans := tracetest.NewSpanRecorder()
	c, err := ctrlkit.Start(r.Context(), r.Server, placed("main"), config{
		Scheme: testapi.Scheme(), Namespaces: []string{r.Namespace}, Finalizer: finalizer, Condition: "Ready",
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
	})
	r.Must(err)
	t.Cleanup(func() { r.Check(c.Stop(context.Background())) })
	watches := func(want int32) {
		t.Helper()
		r.Eventually(fmt.Sprint(want, " watches"), func() bool { return far.open.Load() == want })
	}
	parents := []*widget{r.ready(r.parentOn(far, "p0", "default/p0"))}
	watches(1)
	before := far.requests.Load()
	for i := 1; i < 10; i++ {
		parents = append(parents, r.ready(r.parentOn(far, fmt.Sprint("p", i), fmt.Sprint("default/p", i))))
	}
	// A request that is slow to be answered is followed by a probe.
	isNoWork := func(q kittest.Request) bool { return q.Resource == "" || wire.Behind(q).Query().Get("limit") == "1" }
	if sent := slices.DeleteFunc(far.Requests(), isNoWork); len(sent) != 10+4 {
		t.Errorf("%d requests for the first parent, and in all: %v", before, sent)
	}

	writes := len(far.Writes())
	for _, p := range parents {
		r.annotate(p, tokenKey, "2")
		r.touch(p)
	}
	watches(1)
	far.revoked.Store(new("hunter"))
	if failures := r.Logged("Pass failed"); len(failures) > 0 || len(far.Writes()) > writes {
		t.Errorf("the new token has cost %q and %v", failures, far.Writes()[writes:])
	}
	r.annotate(parents[0], tokenKey, "")
	stuck := r.blocked(parents[0], "refuses the credentials")
	said := fmt.Sprint(stuck.Annotations, stuck.Status, r.Logged(""), r.AwaitEvent(r.Namespace, "p0", "ClusterUnreachable"))
	for _, span := range spans.Ended() {
		said += fmt.Sprint(span.Attributes(), span.Events(), span.Status())
	}
	if strings.Contains(said, "hunter") {
		t.Errorf("the token is in: %s", said)
	}

	r.annotate(parents[0], tokenKey, "2")
	for _, p := range parents {
		r.delete(p)
		r.Gone(p)
	}
	watches(0)
}

func TestASetWithAClusterNeedsAFinalizer(t *testing.T) {
	r := newRig(t)
	_, err := ctrlkit.Start(t.Context(), r.Server, placed("main"), config{Scheme: testapi.Scheme()})
	expect.Error(t, err, "a set with a Cluster", "Config.Finalizer")
}

func TestALiteralReachesAnotherCluster(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	p := r.parentOn(far, "p", "default/a")
	if r.literal(placed("main").CreateOrUpdate, p); !far.has("a") {
		t.Error("it was not created")
	}
	if r.literal(placed("main").Delete, p); far.has("a") {
		t.Error("it was not deleted")
	}
}

func TestATwoClusterOperatorSurvivesEveryFault(t *testing.T) {
	parent := func() *widget {
		return &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}, Spec: testapi.WidgetSpec{Value: "a b"}}
	}
	steps := []kittest.Step{
		func(ctx context.Context, c client.Client) error { return c.Create(ctx, parent()) },
		func(ctx context.Context, c client.Client) error {
			return c.Patch(ctx, parent(), client.RawPatch("application/merge-patch+json", []byte(`{"spec":{"value":"b c"}}`)))
		},
		func(ctx context.Context, c client.Client) error { return c.Delete(ctx, parent()) },
	}
	operate := func(ctx context.Context, hub, spoke *rest.Config) error {
		s := listed()
		s.Cluster = func(context.Context, *request) (*rest.Config, error) { return spoke, nil }
		return ctrlkit.Run(quiet(ctx), hub, s, config{Scheme: testapi.Scheme(), Finalizer: finalizer, Condition: "Ready"})
	}
	agree := func(ctx context.Context, hub client.Client, far *rest.Config) error {
		spoke, err := kubernetes.NewForConfig(far)
		if err != nil {
			return err
		}
		p, names := &widget{}, []string(nil)
		list, err := spoke.CoreV1().ConfigMaps("default").List(ctx, metav1.ListOptions{LabelSelector: "ctrlkit.dev/parent-uid"})
		for _, child := range list.Items {
			names = append(names, child.Name)
		}
		if err = errors.Join(err, client.IgnoreNotFound(hub.Get(ctx, client.ObjectKeyFromObject(parent()), p))); err == nil && strings.Join(names, " ") != p.Spec.Value {
			return fmt.Errorf("the spoke has %v for %q", names, p.Spec.Value)
		}
		return err
	}
	kittest.Explore(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()[:1]}, func() kittest.Trial {
		spoke, err := memcluster.New(memcluster.Options{})
		if err != nil {
			panic(err)
		}
		outside, faulty := &kittest.Outside{}, spoke.Config()
		faulty.Wrap(outside.Wrap)
		return kittest.Trial{
			Operator: func(ctx context.Context, hub *rest.Config) error { return operate(ctx, hub, faulty) },
			Outside:  outside,
			Steps:    steps,
			Check:    func(ctx context.Context, hub client.Client) error { return agree(ctx, hub, spoke.Config()) },
		}
	})
}

func TestATeardownTakesDataInAnotherClusterWhileItHasAccessUnlessThatIsToStay(t *testing.T) {
	for _, fate := range []string{"deleted", "deleted though hidden", "retained", "taken over"} {
		t.Run(fate, func(t *testing.T) {
			r, way := newRig(t), &access{far: spokeInMemory(t)}
			addons, heir := way.through(named("addons", namespace("addons"))), way.beside(named("heir"))
			addons.Retain = func(*widget, client.Object) bool { return fate == "retained" }
			heir.Desired = setOf(nil, func(w *widget) objects {
				if isOff(w) {
					return objects{namespace("addons")}
				}
				return nil
			}).Desired
			last := named("local", configMap("a"))
			last.Kinds = nil // as in a bundle
			if fate == "taken over" {
				last = heir
			}
			run, isDeleted := reconciler(addons), strings.HasPrefix(fate, "deleted")
			if fate == "deleted though hidden" {
				run = hide(addons)
			}
			r.run(r.graph(step{Name: "main", Run: r.graph(
				way.step(),
				step{Name: "addons", Run: run, After: []string{"access"}},
			)}, step{Name: "last", Run: last, After: []string{"main"}}))
			p := r.ready(r.selected("p", ""))
			r.setValue(p, "off")
			r.Eventually("the access has gone", func() bool { return !way.isOpen.Load() })
			if !isDeleted {
				r.patch(p, `{"spec":{"size":1}}`)
				r.giveUp(p, "revoked") // the set cannot see any more that nothing else is left
			}
			r.touch(p)
			err := way.far.Client().Get(t.Context(), client.ObjectKey{Name: "addons"}, namespace(""))
			if apierrors.IsNotFound(err) != isDeleted {
				t.Errorf("a get of the Namespace gives %v", err)
			}
			r.delete(p)
			r.Gone(p)
		})
	}
}

func TestAHiddenSetTakesOverTheDataOfOneThatIsTornDownInAnotherCluster(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	old, heir := named("old", namespace("addons")), named("heir", namespace("addons"))
	old.Cluster = func(context.Context, *request) (*rest.Config, error) {
		return &rest.Config{Host: far.server(), BearerToken: "hunter"}, nil
	}
	heir.Cluster = old.Cluster
	stop := r.run(r.graph(step{Name: "old", Run: old}))
	p := r.ready(r.selected("p", ""))
	before, after := namespace("addons"), namespace("addons")
	expect.NoError(t, far.Client().Get(t.Context(), client.ObjectKeyFromObject(before), before))
	stop()

	var hasWaited atomic.Bool
	hidden := ctrlkit.Funcs[*widget]{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			if !hasWaited.Swap(true) {
				return ctrlkit.Pending("the old set goes first", time.Millisecond), nil
			}
			return heir.CreateOrUpdate(ctx, req)
		},
		OnDelete: heir.Delete,
	}
	r.run(r.graph(step{Name: "old", Run: old, TearDownIf: func(*widget) bool { return true }}, step{Name: "heir", Run: hidden}))
	r.touch(p)
	expect.NoError(t, far.Client().Get(t.Context(), client.ObjectKeyFromObject(after), after))
	if after.UID != before.UID || after.DeletionTimestamp != nil {
		t.Errorf("the Namespace was deleted: %+v", after.ObjectMeta)
	}
}

func TestDataInAnotherClusterIsPrunedBeforeTheSecretOfAnEarlierSetThatLeadsThere(t *testing.T) {
	r, far := newRig(t), spokeInMemory(t)
	access := setOf(kinds(&corev1.Secret{}), func(w *widget) objects {
		if isOff(w) {
			return nil
		}
		return objects{&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "kubeconfig"}}}
	})
	secret, addons := &corev1.Secret{ObjectMeta: r.Meta("kubeconfig")}, named("addons", namespace("addons"))
	addons.Cluster = func(ctx context.Context, req *request) (*rest.Config, error) {
		return &rest.Config{Host: far.server(), BearerToken: "hunter"}, req.Track(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{})
	}
	r.run(r.graph(step{Name: "access", Run: access}, step{Name: "addons", Run: addons, After: []string{"access"}, TearDownIf: isOff}))
	p := r.ready(r.selected("p", ""))
	r.setValue(p, "off")
	r.Gone(secret)
	if err := far.Client().Get(t.Context(), client.ObjectKey{Name: "addons"}, namespace("")); !apierrors.IsNotFound(err) {
		t.Fatalf("a get of the Namespace gives %v", err)
	}
	r.delete(r.ready(p))
	r.Gone(p)
}
