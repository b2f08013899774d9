package kittest_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func explode() { panic("out of cheese") }

func TestAPanicInTheCleanRunFailsWithItsValueAndStack(t *testing.T) {
	t.Parallel()
	for name, op := range map[string]operator{
		"a plain reconciler": watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
			defer explode()
			return makeConfigMap(ctx, c, w)
		}),
		"the kit": kit(funcs{OnCreateOrUpdate: func(context.Context, *request) (ctrlkit.Action, error) {
			explode()
			return ctrlkit.Done(), nil
		}}),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := kittest.Verdicts(t, options, trialOf(op, createWidget))
			expect.Error(t, err, "fault: none", "panic: out of cheese", "kittest_test.explode(")
		})
	}
}

func TestAPanicUnderAFaultFailsUnlessTheOperatorHadCrashed(t *testing.T) {
	t.Parallel()
	inAPass := trialOf(watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if makeConfigMap(ctx, c, w) != nil {
			explode()
		}
		return nil
	}), createWidget)
	wantCaught(t, inAPass, "refused", "panic: out of cheese")
	wantSurvived(t, inAPass, "crash")

	atTheStart := trialOf(func(ctx context.Context, cluster *rest.Config) error {
		c, err := client.New(cluster, client.Options{})
		if err != nil || makeConfigMap(ctx, c, widget("default", "a")) != nil {
			explode()
		}
		<-ctx.Done()
		return nil
	}, createWidget)
	wantCaught(t, atTheStart, "refused", "panic: out of cheese")
}

// degrading has a condition from the first time that it finds no ConfigMap.
func degrading(ctx context.Context, c client.Client, w *testapi.Widget) error {
	missing := c.Get(ctx, client.ObjectKeyFromObject(w), &corev1.ConfigMap{}) != nil
	condition := metav1.Condition{Type: "Degraded", Status: metav1.ConditionFalse, Reason: "Looked"}
	if missing {
		condition.Status = metav1.ConditionTrue
	}
	if (missing || len(w.Status.Conditions) > 0) && meta.SetStatusCondition(&w.Status.Conditions, condition) {
		return c.Status().Update(ctx, w)
	}
	return nil
}

func TestAStateThatTheOperatorNeverSawIsNoAlarm(t *testing.T) {
	t.Parallel()
	op := watching(degrading, &corev1.ConfigMap{})
	supply := func(ctx context.Context, c client.Client) error { return c.Create(ctx, configMap("default", "a")) }
	wantSurvived(t, trialOf(op, createWidget, supply), "downtime|next-step")
	inOneStep := allOf(createWidget, kittest.Sleep(time.Second), supply)
	wantSurvived(t, trialOf(op, inOneStep), "downtime")
}

func TestSkippingAStateExcusesNoOperatorThatNeedsToSeeIt(t *testing.T) {
	t.Parallel()
	cleansUpOnTheEvent := plain(func(c client.Client, b *builder.Builder) reconcile.Func {
		b.WithEventFilter(predicate.Funcs{DeleteFunc: func(event.DeleteEvent) bool {
			_ = c.Delete(context.Background(), configMap("default", "a"))
			return false
		}})
		return func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, makeConfigMap(ctx, c, widget(req.Namespace, req.Name))
		}
	})
	trial := trialOf(cleansUpOnTheEvent, createWidget, deleteWidget)
	wantCaught(t, trial, "^step1_downtime-after", "clean run: absent")
	wantCaught(t, trial, "^step2_downtime$", "clean run: absent")
}

func TestNormalizeRemovesWhatDependsOnHistory(t *testing.T) {
	t.Parallel()
	trial := func(normalize func(*unstructured.Unstructured)) func() kittest.Trial {
		return func() kittest.Trial {
			attempts := int32(0)
			return kittest.Trial{Normalize: normalize, Steps: []step{createWidget},
				Operator: watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
					if w.Status.Count > 0 {
						return nil
					}
					attempts++
					w.Status.Count = attempts
					return c.Status().Update(ctx, w)
				})}
		}
	}
	wantCaught(t, trial(nil), "refused", "status.count\n    clean run: 1\n    this run:  2")
	wantSurvived(t, trial(func(obj *unstructured.Unstructured) { unstructured.RemoveNestedField(obj.Object, "status", "count") }), "refused.*a$")
}

// arbitrary makes a Secret that is full of values which no two runs share, and swallows the error if careless.
func arbitrary(careless bool) operator {
	return watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: "a-" + string(w.UID)[:8]}}
		_, err := controllerutil.CreateOrUpdate(ctx, c, secret, func() error {
			if secret.Data == nil {
				secret.Data = map[string][]byte{"password": []byte(rand.String(12)), "user": []byte("admin")}
				secret.Annotations = map[string]string{"made": time.Now().String(), "version": w.ResourceVersion}
			}
			return controllerutil.SetControllerReference(w, secret, scheme)
		})
		if careless {
			return nil
		}
		return err
	})
}

func TestArbitraryValuesAndNamesAreMasked(t *testing.T) {
	t.Parallel()
	wantSurvived(t, trialOf(arbitrary(false), createWidget), `^step1_(refused|crash-before|downtime)`)
}

func TestTheReportLeadsWithTheCausesAndSaysWhatWasMasked(t *testing.T) {
	t.Parallel()
	if os.Getenv(inSubprocess) != "" {
		kittest.Explore(t, options, trialOf(arbitrary(true), createWidget))
		return
	}
	output, _ := subprocess(t, t.Name(), "-test.v=false")
	causes, subtests, _ := strings.Cut(output, "    --- FAIL")
	expect.Contains(t, causes, "cause 1 of 1, behind ", `fault: in step 1, "create secrets default/a-*" is refused`+"\n",
		"Secret default/a-*: data.password, metadata.annotations.made, metadata.annotations.version\n")
	expect.Contains(t, subtests, "/step1_deleted_Secret_default_a-*", "cause 1: Secret default/a-* is absent", "/after_step1_crash-before")
	if n := strings.Count(output, "what led there"); n != 1 {
		t.Errorf("the report has %d stories:\n%s", n, output)
	}
}

func TestWritesOfOneInstantLandInTheSameOrderInEveryRun(t *testing.T) {
	t.Parallel()
	var orders []string
	wantSurvived(t, func() kittest.Trial {
		return kittest.Trial{
			Steps: []step{createWidget},
			Operator: watching(func(ctx context.Context, c client.Client, _ *testapi.Widget) error {
				var wg sync.WaitGroup
				for i := range 8 {
					wg.Go(func() { _ = c.Create(ctx, configMap("default", fmt.Sprint("c", i))) })
				}
				wg.Wait()
				return nil
			}),
			Check: func(ctx context.Context, c client.Client) error {
				var made corev1.ConfigMapList
				err := c.List(ctx, &made, client.InNamespace("default"))
				slices.SortFunc(made.Items, func(a, b corev1.ConfigMap) int {
					return cmp.Or(len(a.ResourceVersion)-len(b.ResourceVersion), strings.Compare(a.ResourceVersion, b.ResourceVersion))
				})
				var names []string
				for _, item := range made.Items {
					names = append(names, item.Name)
				}
				orders = append(orders, strings.Join(names, " "))
				return err
			},
		}
	}, "^step1_reply-lost")
	if len(slices.Compact(orders)) != 1 {
		t.Errorf("the runs gave these orders: %q", orders)
	}
}

func TestPassesOfOneInstantBeginInTheSameOrderInEveryRun(t *testing.T) {
	t.Parallel()
	var orders []string
	wantSurvived(t, func() kittest.Trial {
		begun := make(chan string, 100)
		setUp := func(mgr manager.Manager) (err error) {
			for _, name := range strings.Fields("one two three four five six") {
				pass := func(context.Context, reconcile.Request) (reconcile.Result, error) {
					begun <- name
					return reconcile.Result{}, nil
				}
				err = errors.Join(err, builder.ControllerManagedBy(mgr).Named(name).For(&testapi.Widget{}).Complete(reconcile.Func(pass)))
			}
			return err
		}
		return kittest.Trial{
			Operator: kittest.Manager(scheme, setUp),
			Steps:    []step{createWidget},
			Check: func(context.Context, client.Client) error {
				order := ""
				for len(begun) > 0 {
					order += " " + <-begun
				}
				orders = append(orders, order)
				return nil
			},
		}
	}, "downtime")
	if len(slices.Compact(orders)) != 1 || len(strings.Fields(orders[0])) != 6 {
		t.Errorf("the runs gave these orders: %q", orders)
	}
}

func TestAManagerMeetsExistingObjectsInTheSameOrderAtEveryStart(t *testing.T) {
	t.Parallel()
	var orders []string
	wantSurvived(t, func() kittest.Trial {
		var handled atomic.Int64
		begun := make(chan string, 100)
		setUp := func(mgr manager.Manager) error {
			handled.Store(0)
			count := predicate.NewPredicateFuncs(func(client.Object) bool { return handled.Add(1) > 0 })
			return builder.ControllerManagedBy(mgr).For(&corev1.Namespace{}).WithEventFilter(count).
				Complete(reconcile.Func(func(_ context.Context, req reconcile.Request) (reconcile.Result, error) {
					begun <- fmt.Sprintf("%s, after %d events", req.Name, handled.Load())
					return reconcile.Result{}, nil
				}))
		}
		return kittest.Trial{
			Operator: kittest.Manager(scheme, setUp),
			Steps:    []step{createWidget, editWidget, deleteWidget},
			Check: func(context.Context, client.Client) error {
				for len(begun) >= 4 { // the standard namespaces
					orders = append(orders, strings.Join([]string{<-begun, <-begun, <-begun, <-begun}, "; "))
				}
				return nil
			},
		}
	}, "downtime")
	if len(slices.Compact(orders)) != 1 || strings.Count(orders[0], "after 4 events") != 4 {
		t.Errorf("the starts gave these orders: %q", orders)
	}
}

func TestAManagersCacheListsByNameInEveryRun(t *testing.T) {
	t.Parallel()
	names := func(ctx context.Context, c client.Client, opts ...client.ListOption) string {
		var list corev1.NamespaceList
		found := fmt.Sprint(c.List(ctx, &list, opts...))
		for _, item := range list.Items {
			found += " " + item.Name
		}
		return found
	}
	var lists []string
	wantSurvived(t, trialOf(kittest.Manager(scheme, func(mgr manager.Manager) error {
		c := mgr.GetClient()
		return builder.ControllerManagedBy(mgr).For(&testapi.Widget{}).
			Complete(reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
				for range 20 {
					lists = append(lists, names(ctx, c)+"; "+names(ctx, c, client.Limit(2)))
				}
				return reconcile.Result{}, makeConfigMap(ctx, c, widget(req.Namespace, req.Name))
			}))
	}), createWidget), "refused")
	want := []string{"<nil> default kube-node-lease kube-public kube-system; <nil> default kube-node-lease"}
	if got := slices.Compact(lists); !slices.Equal(got, want) {
		t.Errorf("got the lists %q, want %q", got, want)
	}
}

func TestATrialsNamespaceTerminatesForSomeSeconds(t *testing.T) {
	t.Parallel()
	const scratch = "{apiVersion: v1, kind: Namespace, metadata: {name: scratch}}"
	is := func(want string) step {
		return func(ctx context.Context, c client.Client) error {
			var namespace corev1.Namespace
			err := c.Get(ctx, client.ObjectKey{Name: "scratch"}, &namespace)
			if got := cmp.Or(string(namespace.Status.Phase), "gone"); got != want {
				return fmt.Errorf("the namespace is %s, not %s", got, want)
			}
			return client.IgnoreNotFound(err)
		}
	}
	op, life := watching(makeConfigMap), allOf(createWidget, kittest.Apply(scratch), kittest.Delete(scratch))
	slowly := allOf(life, kittest.Sleep(4*time.Second), is("Terminating"), kittest.Sleep(2*time.Second), is("gone"))
	wantSurvived(t, trialOf(op, slowly), "^step1_refused")
}

func TestNamespacesOfOneStepGoInTheOrderOfTheirDeletion(t *testing.T) {
	t.Parallel()
	want := strings.Fields("a b c d e f g h")
	var namespaces []string
	for _, name := range want {
		namespaces = append(namespaces, fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name))
	}
	watchThemGo := func(ctx context.Context, c client.Client) error {
		events, err := c.(client.WithWatch).Watch(ctx, &corev1.NamespaceList{})
		if err != nil {
			return err
		}
		defer events.Stop()
		var gone []string
		for len(gone) < len(want) && ctx.Err() == nil {
			if e := <-events.ResultChan(); e.Type == watch.Deleted {
				gone = append(gone, e.Object.(client.Object).GetName())
			}
		}
		if !slices.Equal(gone, want) {
			return fmt.Errorf("they went in the order %v", gone)
		}
		return nil
	}
	life := allOf(createWidget, kittest.Apply(namespaces...), kittest.Delete(namespaces...), watchThemGo)
	wantSurvived(t, trialOf(watching(makeConfigMap), life), "^step1_refused")
}

func TestNobodyDeletesWhatBelongsToFinishedWork(t *testing.T) {
	t.Parallel()
	once := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		if !meta.SetStatusCondition(&w.Status.Conditions, metav1.Condition{Type: "Completed", Status: metav1.ConditionTrue, Reason: "Done"}) {
			return nil
		}
		owned := configMap("default", "owned")
		_ = controllerutil.SetControllerReference(w, owned, scheme)
		return errors.Join(c.Create(ctx, owned), c.Create(ctx, configMap("default", "free")), c.Status().Update(ctx, w))
	})
	var faults []string
	for v := range kittest.Matching(t, options, trialOf(once, createWidget), "^step1_deleted") {
		faults = append(faults, v.Fault)
	}
	if want := []string{"step1_deleted_ConfigMap_default_free"}; !slices.Equal(faults, want) {
		t.Errorf("got %q, want %q", faults, want)
	}
}

func TestWhatTheClusterBeganWithIsNoAlarmWhenOnlyAFaultLeadsThere(t *testing.T) {
	t.Parallel()
	// After an error it tries to delete a namespace, and so brings the standard ones into view.
	op := watching(func(ctx context.Context, c client.Client, w *testapi.Widget) error {
		err := makeConfigMap(ctx, c, w)
		if err != nil {
			_ = c.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "scratch"}})
		}
		return err
	})
	wantSurvived(t, trialOf(op, createWidget), "refused")
}
