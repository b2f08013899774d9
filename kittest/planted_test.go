package kittest_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// Each bug is one departure from the correct operator, which is the twin of them all.
type bug string

const (
	noBug           bug = "none"
	randomID        bug = "a random ID is saved after the create"
	processMemory   bug = "cleanup relies on process memory"
	lateFinalizer   bug = "the finalizer is added after the create"
	earlyRelease    bug = "the finalizer is removed before cleanup"
	staleDuplicate  bug = "a create trusts the cache"
	deleteEventOnly bug = "cleanup hangs on the delete event"
)

// bucketReconciler keeps a bucket and a ConfigMap for each Widget, without ctrlkit.
type bucketReconciler struct {
	client.Client
	cloud *cloud
	bug   bug
	known map[types.UID]string
}

func (r *bucketReconciler) reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	w := &testapi.Widget{}
	if err := r.Get(ctx, req.NamespacedName, w); err != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if w.DeletionTimestamp != nil {
		return reconcile.Result{}, r.finalize(ctx, w)
	}
	if r.bug != lateFinalizer && r.bug != deleteEventOnly {
		if err := r.hold(ctx, w); err != nil {
			return reconcile.Result{}, err
		}
	}
	id := r.bucketID(w)
	if err := r.cloud.put(ctx, id, w.Spec.Value); err != nil {
		return reconcile.Result{}, err
	}
	r.known[w.UID] = id
	if r.bug == lateFinalizer {
		if err := r.hold(ctx, w); err != nil {
			return reconcile.Result{}, err
		}
	}
	if err := r.makeConfigMap(ctx, w); err != nil || w.Status.ExternalID == id {
		return reconcile.Result{}, err
	}
	w.Status.ExternalID = id
	return reconcile.Result{}, r.Status().Update(ctx, w)
}

func (r *bucketReconciler) bucketID(w *testapi.Widget) string {
	switch {
	case r.bug != randomID:
		return string(w.UID)
	case w.Status.ExternalID != "":
		return w.Status.ExternalID
	}
	return rand.String(8)
}

func (r *bucketReconciler) hold(ctx context.Context, w *testapi.Widget) error {
	if !controllerutil.AddFinalizer(w, finalizer) {
		return nil
	}
	return r.Update(ctx, w)
}

func (r *bucketReconciler) makeConfigMap(ctx context.Context, w *testapi.Widget) error {
	var cached corev1.ConfigMapList
	if err := r.List(ctx, &cached, client.MatchingLabels{"widget": string(w.UID)}); err != nil || len(cached.Items) > 0 {
		return err
	}
	child := configMap(w.Namespace, w.Name+"-"+string(w.UID))
	if r.bug == staleDuplicate {
		child.Name, child.GenerateName = "", w.Name+"-"
	}
	child.Labels = map[string]string{"widget": string(w.UID)}
	if err := controllerutil.SetControllerReference(w, child, scheme); err != nil {
		return err
	}
	return client.IgnoreAlreadyExists(r.Create(ctx, child))
}

func (r *bucketReconciler) finalize(ctx context.Context, w *testapi.Widget) error {
	if !controllerutil.RemoveFinalizer(w, finalizer) {
		return nil
	}
	id := r.bucketID(w)
	switch r.bug {
	case processMemory:
		id = r.known[w.UID]
	case earlyRelease:
		if err := r.Update(ctx, w); err != nil {
			return err
		}
		return r.cloud.remove(ctx, id)
	}
	if err := r.cloud.remove(ctx, id); err != nil {
		return err
	}
	return r.Update(ctx, w)
}

func bucketTrial(planted bug, base func(func(client.Client, *builder.Builder) reconcile.Func) operator) func() kittest.Trial {
	return func() kittest.Trial {
		cloud := newCloud()
		return kittest.Trial{
			Operator: base(func(c client.Client, b *builder.Builder) reconcile.Func {
				b.Owns(&corev1.ConfigMap{})
				if planted == deleteEventOnly {
					b.Watches(&testapi.Widget{}, handler.Funcs{
						DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) {
							_ = cloud.remove(ctx, string(e.Object.GetUID()))
						},
					})
				}
				return (&bucketReconciler{Client: c, cloud: cloud, bug: planted, known: map[types.UID]string{}}).reconcile
			}),
			Steps: []step{createWidget, deleteWidget},
			Check: cloud.oneBucketPerWidget,
		}
	}
}

func withOutcome(verdicts []kittest.Verdict, outcome string) (faults []string) {
	for _, v := range verdicts {
		if v.Outcome == outcome {
			faults = append(faults, v.Fault)
		}
	}
	return faults
}

func TestExploreCatchesEachPlantedBugByTheFaultsThatExposeIt(t *testing.T) {
	t.Parallel()
	const leaked, doubled = `Check failed: the cloud has buckets ["small"], want []`, `buckets ["small" "small"], want ["small"]`
	for _, test := range []struct {
		bug    bug
		faults []string // exactly these fail
		report []string // of the first
	}{
		{bug: noBug},
		{bug: randomID, report: []string{doubled}, faults: []string{
			"step1_refused_create_configmaps_default_a-UID",
			"step1_reply-lost_create_configmaps_default_a-UID",
			"step1_crash-before_create_configmaps_default_a-UID",
			"step1_crash-after_create_configmaps_default_a-UID",
			"step1_downtime-before_create_configmaps_default_a-UID",
			"step1_downtime-after_create_configmaps_default_a-UID",
			"step1_next-step-at_create_configmaps_default_a-UID",
			"step1_watch-held_update_widgets_default_a",
			"step1_refused_update_widgets_status_default_a",
			"step1_crash-before_update_widgets_status_default_a",
			"step1_watch-held_update_widgets_status_default_a",
			"step1_watch-expired_update_widgets_status_default_a",
			"step1_downtime-before_update_widgets_status_default_a",
			"step1_next-step-at_update_widgets_status_default_a",
		}},
		{bug: processMemory, report: []string{leaked}, faults: []string{
			"step1_downtime-before_create_configmaps_default_a-UID",
			"step1_downtime-after_create_configmaps_default_a-UID",
			"step1_downtime-before_update_widgets_status_default_a",
			"step1_downtime-after_update_widgets_status_default_a",
			"step2_downtime",
		}},
		{bug: lateFinalizer, report: []string{leaked}, faults: []string{
			"step1_downtime-before_update_widgets_default_a",
			"step1_next-step-at_update_widgets_default_a",
		}},
		{bug: earlyRelease, report: []string{leaked}, faults: []string{
			"step2_reply-lost_update_widgets_default_a",
			"step2_crash-after_update_widgets_default_a",
		}},
		{bug: staleDuplicate, report: []string{"ConfigMap default/a-?????", "clean run: present", "this run:  2 objects"}, faults: []string{
			"step1_watch-held_create_configmaps_default_a-?????",
			"step1_watch-expired_create_configmaps_default_a-?????",
		}},
		{bug: deleteEventOnly, report: []string{leaked}, faults: []string{
			"step1_downtime-before_create_configmaps_default_a-UID",
			"step1_downtime-after_create_configmaps_default_a-UID",
			"step1_downtime-before_update_widgets_status_default_a",
			"step1_downtime-after_update_widgets_status_default_a",
			"step2_downtime",
		}},
	} {
		t.Run(string(test.bug), func(t *testing.T) {
			t.Parallel()
			verdicts, err := kittest.Verdicts(t, options, bucketTrial(test.bug, plain))
			must(t, err)
			// They all trust their cache, which the next test is about.
			verdicts = slices.DeleteFunc(verdicts, func(v kittest.Verdict) bool { return strings.Contains(v.Fault, "stale-restart") })
			failures := withOutcome(verdicts, "failed")
			if !slices.Equal(failures, test.faults) {
				t.Errorf("these faults failed:\n%s\nwant:\n%s", strings.Join(failures, "\n"), strings.Join(test.faults, "\n"))
			}
			if survived := withOutcome(verdicts, "survived"); len(survived)+len(failures) != len(verdicts) || len(survived) == 0 {
				t.Errorf("of %d faults, %d were survived, and these not tried: %q", len(verdicts), len(survived), withOutcome(verdicts, "untried"))
			}
			if i := slices.IndexFunc(verdicts, func(v kittest.Verdict) bool { return v.Outcome == "failed" }); i >= 0 {
				wantText(t, verdicts[i].Report, test.report...)
			}
		})
	}
}

func TestAnOldCopyOfADeletedObjectMustNotBringItsBucketBack(t *testing.T) {
	t.Parallel()
	wantCaught(t, bucketTrial(noBug, plain), "^step2_stale-restart", `the cloud has buckets ["small"], want []`)
	wantSurvived(t, bucketTrial(noBug, wary), "stale-restart")
}
