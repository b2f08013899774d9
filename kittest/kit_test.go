package kittest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/dag"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

type (
	request = ctrlkit.Request[*testapi.Widget]
	funcs   = ctrlkit.Funcs[*testapi.Widget]
)

func kit(r ctrlkit.Reconciler[*testapi.Widget], edits ...func(*ctrlkit.Config[*testapi.Widget])) operator {
	cfg := ctrlkit.Config[*testapi.Widget]{Scheme: scheme, Finalizer: finalizer, Condition: "Ready"}
	for _, edit := range edits {
		edit(&cfg)
	}
	return func(ctx context.Context, cluster *rest.Config) error { return ctrlkit.Run(ctx, cluster, r, cfg) }
}

// surviveAll is Explore, but a fault that was not tried is a failure too.
func surviveAll(t *testing.T, opts kittest.Options, newTrial func() kittest.Trial) {
	t.Helper()
	verdicts, err := kittest.Verdicts(t, opts, newTrial)
	must(t, err)
	for _, v := range verdicts {
		if v.Outcome != "survived" {
			t.Errorf("%s: %s\n%s", v.Fault, v.Outcome, v.Report)
		}
	}
	t.Logf("%d faults", len(verdicts))
}

// widgetsAreReady is a Check.
func widgetsAreReady(ctx context.Context, c client.Client) error {
	var widgets testapi.WidgetList
	if err := c.List(ctx, &widgets); err != nil {
		return err
	}
	for _, w := range widgets.Items {
		if !meta.IsStatusConditionTrue(w.Status.Conditions, "Ready") || w.Status.ObservedGeneration != w.Generation {
			return fmt.Errorf("%s is not ready on generation %d: %+v", w.Name, w.Generation, w.Status)
		}
	}
	return nil
}

func allOf(checks ...step) step {
	return func(ctx context.Context, c client.Client) error {
		var errs []error
		for _, check := range checks {
			errs = append(errs, check(ctx, c))
		}
		return errors.Join(errs...)
	}
}

func TestTheKitSurvivesWithAPlainReconciler(t *testing.T) {
	t.Parallel()
	replaceWidget := allOf(deleteWidget, func(ctx context.Context, c client.Client) error {
		return c.Create(ctx, widget("default", "b"))
	})
	surviveAll(t, options, func() kittest.Trial {
		cloud := newCloud()
		return kittest.Trial{
			Operator: kit(buckets(cloud)),
			Steps:    []step{createWidget, editWidget, replaceWidget},
			Check:    allOf(cloud.oneBucketPerWidget, widgetsAreReady),
		}
	})
}

func TestTheKitSurvivesWithLeaderElection(t *testing.T) {
	t.Parallel()
	elect := func(cfg *ctrlkit.Config[*testapi.Widget]) {
		cfg.Manager = func(o *manager.Options) {
			o.LeaderElection, o.LeaderElectionNamespace, o.LeaderElectionID = true, "default", "widget"
			// At the default of two seconds, renewals would take most of the test's time.
			o.LeaseDuration, o.RenewDeadline, o.RetryPeriod = new(4*time.Minute), new(3*time.Minute), new(time.Minute)
		}
	}
	surviveAll(t, options, func() kittest.Trial {
		cloud := newCloud()
		return kittest.Trial{Operator: kit(buckets(cloud), elect), Steps: []step{createWidget}, Check: allOf(cloud.oneBucketPerWidget, widgetsAreReady)}
	})
}

// part is a dag step that keeps one bucket, and objects if it is made or removed out of order.
func part(cloud *cloud, name string, after, before []string, disorder func(string)) dag.Step[*testapi.Widget] {
	return dag.Step[*testapi.Widget]{Name: name, After: after, Run: funcs{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			for _, needed := range after {
				if !slices.Contains(cloud.values(), needed) || req.Object.Status.Details[needed] != req.Object.Spec.Value {
					disorder(name + " was made before " + needed)
				}
			}
			if err := cloud.put(ctx, string(req.Object.UID)+name, name); err != nil {
				return ctrlkit.Done(), err
			}
			if req.Object.Status.Details == nil {
				req.Object.Status.Details = map[string]string{}
			}
			req.Object.Status.Details[name] = req.Object.Spec.Value
			if name == "network" {
				return ctrlkit.Done(), req.SaveStatus(ctx)
			}
			return ctrlkit.RequeueAfter(10 * time.Minute), nil
		},
		OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			for _, dependent := range before {
				if slices.Contains(cloud.values(), dependent) {
					disorder(name + " was removed before " + dependent)
				}
			}
			return ctrlkit.Done(), cloud.remove(ctx, string(req.Object.UID)+name)
		},
	}}
}

func TestTheKitSurvivesWithAGraph(t *testing.T) {
	t.Parallel()
	surviveAll(t, options, func() kittest.Trial {
		cloud, disorders := newCloud(), make(chan string, 1000)
		disorder := func(what string) { disorders <- what }
		graph, err := dag.New([]dag.Step[*testapi.Widget]{
			part(cloud, "network", nil, []string{"disk", "queue"}, disorder),
			part(cloud, "disk", []string{"network"}, []string{"app"}, disorder),
			part(cloud, "queue", []string{"network"}, []string{"app"}, disorder),
			part(cloud, "app", []string{"disk", "queue"}, nil, disorder),
		})
		if err != nil {
			panic(err)
		}
		complete := func(ctx context.Context, c client.Client) error {
			if len(disorders) > 0 {
				return errors.New(<-disorders)
			}
			var widgets testapi.WidgetList
			if err := c.List(ctx, &widgets); err != nil {
				return err
			}
			if got := cloud.values(); len(got) != 4*len(widgets.Items) {
				return fmt.Errorf("%d Widgets have the parts %q", len(widgets.Items), got)
			}
			return nil
		}
		return kittest.Trial{Operator: kit(graph), Steps: []step{createWidget, editWidget, deleteWidget}, Check: allOf(complete, widgetsAreReady)}
	})
}

func TestIgnoreLeavesOutWhatDependsOnHistory(t *testing.T) {
	t.Parallel()
	kept := children.Set[*testapi.Widget]{
		Name: "kept", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}},
		Desired: func(context.Context, *request, children.Observed) ([]client.Object, ctrlkit.Action, error) {
			return []client.Object{&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "kept"}}}, ctrlkit.Done(), nil
		},
		Retain: func(*testapi.Widget, client.Object) bool { return true },
	}
	surviveAll(t, options, func() kittest.Trial {
		return kittest.Trial{
			Operator: kit(kept), Steps: []step{createWidget, deleteWidget},
			Ignore: func(obj client.Object) bool { return obj.GetName() == "kept" },
		}
	})
}
