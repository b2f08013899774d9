package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

type configMap = corev1.ConfigMap

func startForConfigMaps(r *rig, finalizer string) *ctrlkit.Controller {
	return start(r, ctrlkit.Funcs[*configMap]{}, ctrlkit.Config[*configMap]{Finalizer: finalizer})
}

func waitHolds[T client.Object](r *rig, obj T, want ...string) T {
	r.T.Helper()
	return kittest.WaitFor(r.T, r.Cluster, obj, func(obj T) bool {
		return slices.Equal(slices.Sorted(slices.Values(obj.GetFinalizers())), slices.Sorted(slices.Values(want)))
	})
}

func TestAnObjectDeletedJustBeforeTheApplyIsNotRecreated(t *testing.T) {
	r := newRig(t)
	w := r.widget("a")
	r.Inject(kittest.Fault{Match: isApply, Before: func() { r.remove(w) }})
	start(r, funcs{}, usual())
	r.waitPasses("a", 1)
	r.settle()
	if err := r.Client().Get(t.Context(), client.ObjectKeyFromObject(w), &widget{}); !apierrors.IsNotFound(err) {
		t.Errorf("the object came back: %v", err)
	}
	r.wantCalls("a")
	r.wantNoFailure()
}

func TestANamesakeIsNotTouchedForItsPredecessor(t *testing.T) {
	for name, moment := range map[string]func(kittest.Request) bool{"add": isApply, "status": isStatus, "release": isRelease} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var finalizers []string
			if name == "release" {
				finalizers = []string{ours}
			}
			w := r.widget("a", finalizers...)
			if name == "release" {
				r.remove(w)
			}
			namesake := make(chan *widget, 1)
			r.Inject(kittest.Fault{Match: moment, Before: func() {
				t.Cleanup(r.HoldWatches("widgets"))
				r.forceOff(w)
				r.Check(client.IgnoreNotFound(r.Client().Delete(t.Context(), w)))
				namesake <- r.widget("a", finalizers...)
			}})
			start(r, funcs{}, usual())
			made := receive(r, "the namesake", namesake)
			r.waitPasses("a", 1)
			if now := testenv.Get(r, made); now.ResourceVersion != made.ResourceVersion {
				t.Errorf("the namesake was written to: %+v", now)
			}
			r.wantNoFailure()
		})
	}
}

func TestAnotherControllerCanStillWithdrawItsFinalizerByApply(t *testing.T) {
	r := newRig(t)
	theirs := func(finalizers ...string) {
		r.Must(r.Client().Apply(t.Context(), corev1ac.ConfigMap("a", r.Namespace).WithFinalizers(finalizers...), client.FieldOwner("other")))
	}
	theirs(foreign)
	startForConfigMaps(r, ours)
	m := waitHolds(r, &configMap{ObjectMeta: r.Meta("a")}, foreign, ours)
	theirs()
	r.wantFinalizers(m, ours)
}

func TestTwoControllersKeepToTheirOwnFinalizers(t *testing.T) {
	long := strings.Repeat(strings.Repeat("d", 62)+".", 4) + "x/"
	for name, pair := range map[string][2]string{"short": {ours, foreign}, "longer than a field manager": {long + "one", long + "two"}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			startForConfigMaps(r, pair[0])
			startForConfigMaps(r, pair[1])
			var all []*configMap
			for i := range 10 {
				all = append(all, testenv.Create(r, &configMap{ObjectMeta: r.Meta(fmt.Sprint("m", i))}))
			}
			for _, m := range all {
				r.remove(waitHolds(r, m, pair[:]...))
			}
			for _, m := range all {
				r.Gone(m)
				if applies := slices.DeleteFunc(r.writesTo(m.Name), isRelease); len(applies) != 2 {
					t.Errorf("the controllers fought: %v", applies)
				}
			}
			r.wantNoFailure()
		})
	}
}

func TestAFinalizerFromAManifestGoesEvenIfListedTwice(t *testing.T) {
	r := newRig(t)
	once, twice := r.widget("once", ours), r.widget("twice", ours, foreign, ours)
	start(r, funcs{}, usual())
	r.remove(r.ready(once))
	r.remove(r.ready(twice))
	r.Gone(once)
	waitHolds(r, twice, foreign)
	r.wantWrites("once", 2)
}

func TestAnObjectThatStartsTerminatingBeforeTheApplyIsLeftAlone(t *testing.T) {
	r := newRig(t)
	w := r.widget("a", foreign)
	r.Inject(kittest.Fault{Match: isApply, Before: func() { r.remove(w) }})
	start(r, funcs{}, usual())
	r.waitPasses("a", 1)
	r.settle()
	r.wantFinalizers(w, foreign)
	r.wantCalls("a")
	r.wantNoFailure()
}

func TestAReleaseThatLosesARaceReadsAgainAndTakesOnlyOurs(t *testing.T) {
	r := newRig(t)
	w := r.widget("a", "first.example.com/x", ours, foreign)
	r.remove(w)
	r.Inject(kittest.Fault{Match: isRelease, Before: func() { r.patch(w, `{"metadata":{"finalizers":[%q,%q]}}`, ours, foreign) }})
	start(r, funcs{}, usual())
	waitHolds(r, w, foreign)
	r.settle()
	r.wantCalls("a", "delete")
	r.wantNoFailure()
}

func TestAKindWithoutAGenerationIsCleanedUpOnceThoughTheWatchLags(t *testing.T) {
	r, g := newRig(t), newGate()
	wake, watch := wakeups()
	start(r, ctrlkit.Funcs[*configMap]{OnDelete: func(ctx context.Context, _ *ctrlkit.Request[*configMap]) (ctrlkit.Action, error) {
		return ctrlkit.Done(), g.wait(ctx)
	}}, ctrlkit.Config[*configMap]{Finalizer: ours, Watches: []ctrlkit.Watch{watch}, Workers: 1})
	other := waitHolds(r, testenv.Create(r, &configMap{ObjectMeta: r.Meta("other")}), ours)
	m := waitHolds(r, testenv.Create(r, &configMap{ObjectMeta: r.Meta("a")}), ours)
	r.remove(m)
	receive(r, "Delete", g.entered)
	defer r.HoldWatches("configmaps")()
	g.open()
	r.waitPasses("a", 2)
	r.Gone(m)
	wake(m)
	wake(other)
	r.waitPasses("other", 2)
	r.wantCalls("a", "create", "delete")
	r.wantNoFailure()
}

func TestAFinalizerLostToAReplaceIsPutBack(t *testing.T) {
	r := newRig(t)
	startForConfigMaps(r, ours)
	m := waitHolds(r, testenv.Create(r, &configMap{ObjectMeta: r.Meta("a")}), ours)
	r.Must(r.Client().Update(t.Context(), &configMap{ObjectMeta: r.Meta("a")}))
	waitHolds(r, m, ours)
}

func TestAnObjectThatNoLongerFitsItsCRDIsStillHeldAndReleased(t *testing.T) {
	r := newRig(t)
	crd := testapi.CRD(r.Namespace+".example.com", "Gadget")
	testenv.InstallCRD(t, crd)
	gadget := ofKind(schema.GroupVersionKind{Group: crd.Spec.Group, Version: "v1", Kind: "Gadget"})
	cfg := ctrlkit.Config[*unstructured.Unstructured]{Object: gadget.DeepCopy(), Finalizer: ours}
	gadget.SetNamespace(r.Namespace)
	gadget.SetName("a")
	probe := gadget.DeepCopy()
	gadget.SetFinalizers([]string{foreign})
	gadget.Object["spec"] = map[string]any{"value": "text"}
	testenv.Create(r, gadget)

	crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Properties["spec"].Properties["value"] = apiextensionsv1.JSONSchemaProps{Type: "integer"}
	testenv.InstallCRD(t, crd)
	r.Eventually("applies fail", func() bool {
		return r.Client().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(probe.DeepCopy()), client.FieldOwner("probe"), client.DryRunAll) != nil
	})
	start(r, ctrlkit.Funcs[*unstructured.Unstructured]{}, cfg)
	if testenv.Before(t, "1.30") { // which refuses every write to such an object
		r.wantContains(r.warning("a", "Failed").Note, "add finalizer", "spec.value")
		r.wantCalls("a")
		return
	}
	r.remove(waitHolds(r, gadget, foreign, ours))
	waitHolds(r, gadget, foreign)
	r.wantCalls("a", "create", "delete")
	r.wantNoFailure()
}

func TestOnlyDoneWithoutAnErrorReleases(t *testing.T) {
	failure := errors.New("not yet")
	for name, tc := range map[string]struct {
		result func() (ctrlkit.Action, error)
		reason string
	}{
		"pending":  {func() (ctrlkit.Action, error) { return ctrlkit.Pending("draining", 0), nil }, "Deleting"},
		"requeue":  {func() (ctrlkit.Action, error) { return ctrlkit.RequeueAfter(0), nil }, "Deleting"},
		"error":    {func() (ctrlkit.Action, error) { return ctrlkit.Done(), failure }, "DeleteFailed"},
		"terminal": {func() (ctrlkit.Action, error) { return ctrlkit.Done(), reconcile.TerminalError(failure) }, "DeleteFailed"},
		"panic":    {func() (ctrlkit.Action, error) { panic(failure) }, "DeleteFailed"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			w := r.widget("a", ours)
			r.remove(w)
			var finished atomic.Bool
			cfg := usual()
			cfg.Backoff.Max = 20 * time.Millisecond
			cfg.OnError = func(context.Context, *request, error, time.Duration) ctrlkit.Action { return ctrlkit.Done() }
			start(r, funcs{OnDelete: func(context.Context, *request) (ctrlkit.Action, error) {
				if finished.Load() {
					return ctrlkit.Done(), nil
				}
				return tc.result()
			}}, cfg)
			r.waitPasses("a", 1)
			if slices.ContainsFunc(r.Writes(), isRelease) {
				t.Fatal("the finalizer was released")
			}
			r.waitPasses("a", 3)
			r.wantFinalizers(r.reaches(w, tc.reason), ours)
			finished.Store(true)
			r.Gone(w)
		})
	}
}

func TestAForeignFinalizerThatOutlastsOursCausesNothingMore(t *testing.T) {
	r := newRig(t)
	first := start(r, funcs{}, usual())
	w := r.ready(r.widget("a", foreign))
	r.remove(w)
	if w = waitHolds(r, w, foreign); readiness(w).Reason != "Deleted" || readiness(w).Status != "False" {
		t.Errorf("a released object says %+v", readiness(w))
	}
	r.setValue(w, "edited")
	r.settle()
	r.stop(first)
	start(r, funcs{}, usual())
	r.settle()
	r.wantCalls("a", "create", "delete")
	r.wantWrites("a", 4)
	r.wantNoFailure()
}

func TestTearDownIfCleansUpAndReleasesALiveObject(t *testing.T) {
	r := newRig(t)
	cfg := usual()
	cfg.TearDownIf = func(w *widget) bool { return w.Labels["managed"] != "yes" }
	var cached client.Reader
	cfg.Setup = func(_ context.Context, mgr manager.Manager) error { cached = mgr.GetCache(); return nil }
	optIn := func(w *widget, value string) { r.patch(w, `{"metadata":{"labels":{"managed":%q}}}`, value) }
	first := start(r, funcs{}, cfg)
	up, down := r.widget("up"), r.widget("down")
	r.widget("never")
	for _, w := range []*widget{up, down} {
		optIn(w, "yes")
		r.ready(w)
	}
	optIn(up, "no")
	waitHolds(r, up)
	r.stop(first)
	optIn(down, "no")
	start(r, funcs{}, cfg)
	waitHolds(r, down)
	optIn(up, "yes")
	r.wantFinalizers(r.ready(up), ours)

	r.wantCalls("up", "create", "delete", "create")
	r.wantCalls("down", "create", "delete")
	r.wantCalls("never")
	r.wantWrites("never", 0)
	r.Must(cached.Get(t.Context(), client.ObjectKey{Namespace: r.Namespace, Name: "never"}, &widget{}))
}

func TestFormerFinalizersAreCleanedUpWhetherRenamedOrRetired(t *testing.T) {
	const former = "old-name"
	for name, current := range map[string]string{"renamed": ours, "retired": ""} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			live, leaving := r.widget("live", former), r.widget("leaving", former)
			r.remove(leaving)
			start(r, funcs{}, config{Finalizer: current, FormerFinalizers: []string{former}, Condition: "Ready"})
			r.Gone(leaving)
			r.ready(live)
			if current == "" {
				r.wantFinalizers(live, former)
			} else if r.wantFinalizers(live, ours); !isApply(r.writesTo("live")[0]) {
				t.Error("the former name went before the new one came")
			}
			r.remove(live)
			r.Gone(live)
			r.wantCalls("live", "create", "delete")
			r.wantCalls("leaving", "delete")
		})
	}
}

func TestWithoutAFinalizerATerminatingObjectGetsNoCall(t *testing.T) {
	r := newRig(t)
	start(r, funcs{}, config{})
	free, held := r.widget("free"), r.widget("held", foreign)
	r.settle()
	r.remove(free)
	r.remove(held)
	r.settle()
	r.wantCalls("free", "create")
	r.wantCalls("held", "create")
	if passes := r.passes("held"); len(passes) != 1 {
		t.Errorf("%d passes", len(passes))
	}
	if writes := r.Writes(); len(writes) > 0 {
		t.Errorf("writes: %v", writes)
	}
}

func TestCleanupInADeletedNamespaceShowsItsBlockerAndNeedsNoCreate(t *testing.T) {
	r := newRig(t)
	secret := testenv.Create(r, &corev1.Secret{ObjectMeta: r.Meta("credentials")})
	var waived atomic.Bool
	cfg := usual()
	cfg.Backoff.Max = 200 * time.Millisecond
	start(r, funcs{OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
		if waived.Load() {
			return ctrlkit.Done(), nil
		}
		return ctrlkit.Pending("cleaning up", 0), req.Track(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{})
	}}, cfg)
	w := r.ready(r.widget("a"))
	namespace := &corev1.Namespace{}
	namespace.Name = r.Namespace
	r.remove(namespace)
	r.wantContains(readiness(r.reaches(w, "DeleteFailed")).Message, `secrets "credentials" not found`)
	r.waitPasses("a", len(r.passes("a"))+2)
	waived.Store(true)
	r.Gone(w)
	if slices.ContainsFunc(r.Writes(), func(q kittest.Request) bool { return q.Verb == "create" }) {
		t.Errorf("finalizing created something: %v", r.Writes())
	}
}

func TestADeleteThatChangesStatusAndIsDoneWritesOnlyTheRelease(t *testing.T) {
	r := newRig(t)
	w := r.widget("a", ours)
	r.remove(w)
	start(r, funcs{OnDelete: does(func(_ context.Context, req *request) error {
		req.Object.Status.Note = "cleaned"
		return nil
	})}, usual())
	r.Gone(w)
	r.settle()
	r.wantWrites("a", 1)
	r.wantNoFailure()
}

func TestARefusedStatusDoesNotBlockTheRelease(t *testing.T) {
	r := newRig(t)
	w := r.widget("a", ours, foreign)
	r.remove(w)
	start(r, funcs{OnDelete: does(func(_ context.Context, req *request) error {
		req.Object.Status.Phase = "NotInTheSchema"
		return nil
	})}, usual())
	waitHolds(r, w, foreign)
	r.wantCalls("a", "delete")
}

func TestARefusedReleaseIsRetriedAndDoesNotFlipTheStatus(t *testing.T) {
	for _, code := range []int{403, 404} {
		t.Run(fmt.Sprint(code), func(t *testing.T) {
			r := newRig(t)
			w := r.widget("a", ours, foreign)
			r.remove(w)
			r.Inject(kittest.Fault{Match: isRelease, Refuse: code, Times: 4})
			start(r, funcs{}, usual())
			r.waitPasses("a", 5)
			r.wantFinalizers(r.reaches(w, "Deleted"), foreign)
			if writes := slices.DeleteFunc(r.writesTo("a"), isRelease); len(writes) != 3 {
				t.Errorf("status writes: %v, want Deleted, DeleteFailed, Deleted", writes)
			}
		})
	}
}

func TestATornDownObjectIsNotLeftReadyByAnOutage(t *testing.T) {
	r := newRig(t)
	cfg := usual()
	cfg.TearDownIf = func(w *widget) bool { return w.Spec.Value == "off" }
	start(r, funcs{}, cfg)
	w := r.ready(r.widget("a"))
	r.Inject(kittest.Fault{Match: isStatus, Refuse: 503, Times: 7})
	r.setValue(w, "off")
	if w = waitHolds(r, w); readiness(w).Reason != "Deleted" {
		t.Errorf("released with %+v", readiness(w))
	}
}

func TestAnEditThatDoesNotDecodeIsNotQuotedByTheApply(t *testing.T) {
	r := newRig(t)
	w := r.widget("a")
	r.Inject(kittest.Fault{Match: isApply, Before: func() { r.patch(w, `{"spec":{"interval":"hunter2"}}`) }})
	start(r, funcs{}, usual())
	if said := fmt.Sprint(r.waitPasses("a", 1)[0].Status(), r.Logged("")); strings.Contains(said, "hunter2") || !strings.Contains(said, "add finalizer") {
		t.Errorf("reported: %s", said)
	}
	r.wantCalls("a")
}

func TestARefusedFinalizerKeepsTheAuthorOutAndSaysWhy(t *testing.T) {
	r := newRig(t)
	refusal := r.Inject(kittest.Fault{Match: isApply, Refuse: 403, Times: -1})
	start(r, funcs{}, usual())
	w := r.reaches(r.widget("a"), "Failed")
	r.wantContains(readiness(w).Message, "add finalizer")
	r.wantCalls("a")
	refusal.Remove()
	r.wantFinalizers(r.ready(w), ours)
}

func TestAFinalizerThatAWebhookPutsBackIsReportedAndRetried(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Name, cfg.Backoff.Max = r.Namespace, 200*time.Millisecond
	var fixed atomic.Bool
	testenv.Webhook(t, r.Cluster, r.Namespace, "widgets", func(_ admission.Request, obj *unstructured.Unstructured) error {
		if !fixed.Load() && !slices.Contains(obj.GetFinalizers(), ours) {
			obj.SetFinalizers(append(obj.GetFinalizers(), ours))
		}
		return nil
	})
	start(r, funcs{}, cfg)
	w := r.ready(r.widget("a"))
	r.remove(w)
	r.wantContains(readiness(r.reaches(w, "DeleteFailed")).Message, "mutating webhook")
	r.warning("a", "DeleteFailed")
	r.waitSeries(map[string]float64{"ctrlkit_finalizer_waiting_objects": 1})
	fixed.Store(true)
	r.Gone(w)
}

func TestAServerWithoutApplyGetsTheGuardedPatch(t *testing.T) {
	r := newRig(t)
	refusals := r.Inject(kittest.Fault{Match: isApply, Refuse: http.StatusUnsupportedMediaType, Times: -1})
	start(r, funcs{}, usual())
	r.wantFinalizers(r.ready(r.widget("a", foreign)), foreign, ours)
	r.wantFinalizers(r.ready(r.widget("b")), ours)
	if refusals.Fired() != 1 {
		t.Errorf("%d applies were tried", refusals.Fired())
	}
}

func TestAFinalizerThatLandsAtTheLastTryCounts(t *testing.T) {
	for _, conflicts := range []int{9, 10} {
		t.Run(fmt.Sprint(conflicts), func(t *testing.T) {
			onFakeClock(t, func(r *rig) {
				r.Inject(kittest.Fault{Match: isApply, Refuse: 415})
				r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.PatchType == types.MergePatchType && q.Subresource == "" }, Refuse: 409, Times: conflicts})
				start(r, funcs{}, usual())
				r.wantFinalizers(r.ready(r.widget("a")), ours)
				if failures := r.Logged(`"error"=`); len(failures) != conflicts-9 || len(r.Logged("panic")) > 0 {
					r.T.Errorf("logged %v", failures)
				}
			})
		})
	}
}
