package contract

import (
	"context"
	"testing"
	"time"

	"github.com/go-logr/logr"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/external"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// This operator stores a hold, an intent and a pause. It made their fixtures, so it must
// stay as it is.

var (
	format1Controls = fixtureSet{namespace: "controls", file: "internal/testing/contract/testdata/controls.yaml"}
	format2Controls = fixtureSet{namespace: "format-2", file: "internal/testing/contract/testdata/format-2.yaml"}
)

func startControls(t *testing.T, c *kittest.Cluster, namespace string, traces trace.TracerProvider, create func()) (stop func()) {
	unseen := external.Resource[*widget, string]{
		Find: func(_ context.Context, req *request) (string, bool, error) {
			return "", req.Object.Name != "unseen", nil
		},
		Create: func(context.Context, *request) error {
			create()
			return nil
		},
		Destroy: func(context.Context, *request, string) (ctrlkit.Action, error) { return ctrlkit.Done(), nil },
		Lag:     100 * 365 * 24 * time.Hour,
	}
	controller, err := ctrlkit.Start(logr.NewContext(t.Context(), logr.Discard()), c.Config(), unseen, ctrlkit.Config[*widget]{
		Finalizer: "test.ctrlkit.dev/cleanup", Condition: "Ready",
		Scheme: testapi.Scheme(), Namespaces: []string{namespace}, TracerProvider: traces,
		PauseIf: func(w *widget) bool { return w.Spec.Value == "paused" },
		Uses: []ctrlkit.Use[*widget]{{Kind: &corev1.Secret{}, Keys: func(w *widget) []client.ObjectKey {
			return []client.ObjectKey{{Name: "for-" + w.Name}}
		}}},
	})
	expect.NoError(t, err)
	stop = func() { expect.NoError(t, controller.Stop(context.Background())) }
	t.Cleanup(stop)
	return stop
}

func setValue(t *testing.T, c *kittest.Cluster, w *widget, value string) {
	expect.NoError(t, c.Client().Patch(t.Context(), w, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"value":"`+value+`"}}`))))
}

func has(condition string) func(*widget) bool {
	return func(w *widget) bool { return meta.FindStatusCondition(w.Status.Conditions, condition) != nil }
}

func TestNewObjectsGetTheHoldsIntentsAndPausesOfTheFixtures(t *testing.T) {
	format2Controls.compare(t, func(c *kittest.Cluster, namespace string) {
		defer startControls(t, c, namespace, nil, func() {})()
		for _, name := range []string{"unseen", "paused"} {
			w := &widget{ObjectMeta: named(namespace, name)}
			expect.NoError(t, c.Client().Create(t.Context(), &corev1.Secret{ObjectMeta: named(namespace, "for-"+name)}))
			expect.NoError(t, c.Client().Create(t.Context(), w))
			kittest.WaitFor(t, c, w, func(w *widget) bool {
				return len(w.Finalizers) > 0 && (name == "unseen" && has("Reconciling")(w) || meta.IsStatusConditionTrue(w.Status.Conditions, "Ready"))
			})
		}
		paused := &widget{ObjectMeta: named(namespace, "paused")}
		setValue(t, c, paused, "paused")
		kittest.WaitFor(t, c, paused, has("Paused"))
	})
}

func TestTheHoldsIntentsAndPausesOfFormat1AreUnderstoodAndMigratedInOneWrite(t *testing.T) {
	wantUnderstood(t, format1Controls, 1)
}

func TestTheLedgersOfFormat2AreUnderstoodWithNoWrite(t *testing.T) {
	wantUnderstood(t, format2Controls, 0)
}

func wantUnderstood(t *testing.T, fixtures fixtureSet, wantWrites int) {
	c, _ := testenv.New(t)
	namespace, ended := fixtures.namespace, make(passEnds, 100)
	fixtures.store(t, c)
	startControls(t, c, namespace, sdktrace.NewTracerProvider(sdktrace.WithSyncer(ended)), func() { t.Error("a second create, in spite of the intent") })
	ended.wait(t, 2)
	if writes := c.Writes(); len(writes) != wantWrites {
		t.Fatalf("writes: %v", writes)
	}

	paused, secret := &widget{ObjectMeta: named(namespace, "paused")}, &corev1.Secret{ObjectMeta: named(namespace, "for-paused")}
	setValue(t, c, paused, "")
	kittest.WaitFor(t, c, paused, func(w *widget) bool { return !has("Paused")(w) })
	expect.NoError(t, c.Client().Delete(t.Context(), secret))
	kittest.WaitFor(t, c, secret, nil)
	expect.NoError(t, c.Client().Delete(t.Context(), paused))
	kittest.WaitGone(t, c, secret)
}
