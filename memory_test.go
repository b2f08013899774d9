package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/controlplane"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// These tests are about what the kit remembers of an object between passes.

// createsOnce makes something outside the cluster unless the status has its ID.
func createsOnce(creates *atomic.Int32, during func()) funcs {
	return funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
		if req.Object.Status.ExternalID == "" {
			req.Object.Status.ExternalID = fmt.Sprint("id-", creates.Add(1))
			during()
		}
		return nil
	})}
}

func TestAnUnsavedIDOutlastsPassing404s(t *testing.T) {
	for _, times := range []int{3, 7} {
		t.Run(fmt.Sprint(times), func(t *testing.T) {
			r, cfg := newRig(t), usual()
			cfg.Backoff.Max = 50 * time.Millisecond
			var creates atomic.Int32
			start(r, createsOnce(&creates, func() {
				if creates.Load() == 1 {
					r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "a" }, Refuse: 404, Times: times})
				}
			}), cfg)
			if w := r.ready(r.widget("a")); w.Status.ExternalID != "id-1" || creates.Load() != 1 {
				t.Errorf("%d creates, and the ID is %q", creates.Load(), w.Status.ExternalID)
			}
		})
	}
}

func TestAnUnsavedIDOutlastsASpecThatDoesNotDecode(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Backoff.Min = time.Hour
	var creates atomic.Int32
	outage := r.Inject(kittest.Fault{Match: isStatus, Refuse: 500, Times: -1})
	c := start(r, createsOnce(&creates, func() {}), cfg)
	w := r.widget("a")
	r.waitPasses("a", 1)
	r.patch(w, `{"spec":{"interval":"1d"}}`)
	r.warning("a", "DecodeFailed")
	r.settle()
	outage.Remove()
	r.patch(w, `{"spec":{"interval":"24h"}}`)
	if w = r.ready(w); w.Status.ExternalID != "id-1" {
		t.Errorf("the ID is %q", w.Status.ExternalID)
	}
	r.remove(w)
	r.eventually("it is forgotten", func() bool { return !slices.Contains(c.Remembered(), w.UID) })
}

func TestAFinalizerThatAWebhookPutsBackIsReportedAndRetried(t *testing.T) {
	r, cfg := newRig(t), usual()
	cfg.Name, cfg.Backoff.Max = r.namespace, 200*time.Millisecond
	var fixed atomic.Bool
	testenv.Webhook(t, r.Cluster, r.namespace, "widgets", func(_ admission.Request, obj *unstructured.Unstructured) error {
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
	r.gone(w)
}

func TestAStatusThatAWebhookDeniesIsNotReplayed(t *testing.T) {
	for _, condition := range []string{"Ready", ""} {
		t.Run("Condition="+condition, func(t *testing.T) {
			r := newRig(t)
			testenv.Webhook(t, r.Cluster, r.namespace, "widgets/status", func(_ admission.Request, obj *unstructured.Unstructured) error {
				if note, _, _ := unstructured.NestedString(obj.Object, "status", "note"); note != "" {
					return errors.New("notes are not allowed")
				}
				return nil
			})
			start(r, funcs{OnCreateOrUpdate: does(func(_ context.Context, req *request) error {
				if req.Object.Status.Value = req.Object.Spec.Value; req.Object.Spec.Value == "bad" {
					req.Object.Status.Note = "refused"
				}
				return nil
			})}, config{Condition: condition})
			w := r.widget("a")
			r.setValue(w, "bad")
			r.warning("a", "Failed")
			if condition != "" {
				r.wantContains(readiness(r.reaches(w, "Failed")).Message, "denied the request")
			}
			r.setValue(w, "good")
			r.waitFor(w, func(w *widget) bool { return w.Status.Value == "good" && readiness(w).Status != "False" })
		})
	}
}

func TestEveryWatchFollowsARestoreOfEtcd(t *testing.T) {
	t.Parallel()
	testenv.Plane(t) // which skips the test where it cannot run
	plane, err := controlplane.Start(t.Context(), controlplane.Options{CRDs: testapi.CRDs()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = plane.Stop() })
	r := rigOn(t, kittest.Connect(t, plane.Config(), kittest.Options{Scheme: testapi.Scheme(), Timeout: 3 * time.Minute}), "default")
	source := create(r, &corev1.ConfigMap{ObjectMeta: r.meta("source"), Data: map[string]string{"value": "kept"}})
	secret := func(name string) *corev1.Secret { return &corev1.Secret{ObjectMeta: r.meta(name)} }
	holds := func(value string) func(*corev1.Secret) bool {
		return func(s *corev1.Secret) bool { return string(s.Data["value"]) == value }
	}
	start(r, children.Set[*widget]{
		Name: "copies", Kinds: []children.Kind{{Object: &corev1.Secret{}}},
		Desired: func(ctx context.Context, req *request, _ children.Observed) ([]client.Object, ctrlkit.Action, error) {
			var tracked corev1.ConfigMap
			err := req.Track(ctx, client.ObjectKeyFromObject(source), &tracked)
			value := tracked.Data["value"]
			same, named := secret("copy"), secret("named-"+value)
			same.Data = map[string][]byte{"value": []byte(value + req.Object.Spec.Value)}
			return []client.Object{same, named}, ctrlkit.Done(), err
		},
	}, usual())
	w := r.ready(r.widget("a"))
	restore, err := plane.Backup(t.Context())
	r.must(err)

	r.patch(source, `{"data":{"value":"lost"}}`)
	kittest.WaitFor(t, r.Cluster, secret("copy"), holds("lost"))
	r.gone(secret("named-kept"))
	r.must(restore(t.Context()))

	r.setValue(w, "!")
	kittest.WaitFor(t, r.Cluster, secret("copy"), holds("kept!"))
	r.gone(secret("named-lost"))
	// The child that was pruned is back, and is known to be: it goes again.
	r.patch(source, `{"data":{"value":"next"}}`)
	r.gone(secret("named-kept"))
	r.ready(w)
}
