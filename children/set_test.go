package children_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/children"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func fakeRequest(value string) *request {
	return &request{
		Object: &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p", UID: "1"}, Spec: testapi.WidgetSpec{Value: value}},
		Client: fake.NewClientBuilder().WithScheme(testapi.Scheme()).Build(),
	}
}

func TestABadSetOrRequestNamesTheFix(t *testing.T) {
	for says, spoil := range map[string]func(*set, *request){
		"no Name":                 func(s *set, _ *request) { s.Name = "" },
		"printable":               func(s *set, _ *request) { s.Name = "a\n" },
		"no Desired":              func(s *set, _ *request) { s.Desired = nil },
		"Kinds[0] has no Object":  func(s *set, _ *request) { s.Kinds[0].Object = (*corev1.Secret)(nil) },
		"Kinds[0].Update":         func(s *set, _ *request) { s.Kinds[0].Update = 7 },
		"Kinds[0].Propagation":    func(s *set, _ *request) { s.Kinds[0].Propagation = "orphan" },
		"Kinds[0].MaxUnavailable": func(s *set, _ *request) { s.Kinds[0].MaxUnavailable = -1 },
		"its apiVersion and kind": func(s *set, _ *request) { s.Kinds[0].Object = &unstructured.Unstructured{} },
		"ConfigMap twice":         func(s *set, _ *request) { s.Kinds = append(s.Kinds, s.Kinds[0]) },
		"no Client":               func(_ *set, req *request) { req.Client = nil },
		"no UID":                  func(_ *set, req *request) { req.Object.UID = "" },
	} {
		s, req := listed(), fakeRequest("a")
		spoil(&s, req)
		_, createErr := s.CreateOrUpdate(t.Context(), req)
		_, deleteErr := s.Delete(t.Context(), req)
		for _, err := range []error{createErr, deleteErr} {
			if err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	}
}

func TestFromApplyRefusesAConfigurationWithNoKind(t *testing.T) {
	for _, ac := range []*corev1ac.ConfigMapApplyConfiguration{nil, {}} {
		if obj, err := children.FromApply(ac); err == nil || obj != nil {
			t.Errorf("got %v, %v", obj, err)
		}
	}
}

func TestReadyDecidesTheOutcome(t *testing.T) {
	broken := errors.New("broken")
	s, req := listed(), fakeRequest("a b c d e f g")
	s.Kinds[0].Ready = func(child client.Object) (bool, error) {
		if state := child.(*corev1.ConfigMap).Data["key"]; state != "broken" {
			return state == "ready", nil
		}
		return false, broken
	}
	action, err := s.CreateOrUpdate(t.Context(), req)
	if message, _ := action.Pending(); err != nil || !containsAll(message, "ConfigMap default/a is not ready; ", "and 2 more") {
		t.Errorf("got %q, %v", message, err)
	}
	req.Object.Spec.Value = "a=ready"
	if action, err = s.CreateOrUpdate(t.Context(), req); action != ctrlkit.Done() || err != nil {
		t.Errorf("got %v, %v", action, err)
	}
	req.Object.Spec.Value = "a=broken"
	if _, err = s.CreateOrUpdate(t.Context(), req); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}

func TestAChildsConditionIsReportedWithoutItsMessage(t *testing.T) {
	r := newRig(t)
	req, child := &request{Object: r.parent("p", ""), Client: r.Client()}, &widget{ObjectMeta: metav1.ObjectMeta{Name: "child"}}
	s := set{Name: "s", Kinds: []children.Kind{{Object: &widget{}}}, Desired: func(context.Context, *request, children.Observed) ([]client.Object, ctrlkit.Action, error) {
		return []client.Object{child}, ctrlkit.Done(), nil
	}}
	if _, err := s.CreateOrUpdate(t.Context(), req); err != nil {
		t.Fatal(err)
	}
	for condition, status := range map[string]string{"Stalled": "True", "Reconciling": "True", "Ready": "False"} {
		report := fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q,"reason":"LoginRefused","message":"hunter2","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`, condition, status)
		live := &widget{ObjectMeta: metav1.ObjectMeta{Namespace: req.Object.Namespace, Name: child.Name}}
		if err := r.Client().Status().Patch(t.Context(), live, client.RawPatch("application/merge-patch+json", report)); err != nil {
			t.Fatal(err)
		}
		action, err := s.CreateOrUpdate(t.Context(), req)
		if said := fmt.Sprint(action, err); !containsAll(said, condition, "LoginRefused") || strings.Contains(said, "hunter2") || (err != nil) != (condition == "Stalled") {
			t.Errorf("%s: got %s", condition, said)
		}
	}
}

func TestAChildThatFailedForGoodCostsNoOtherItsRetry(t *testing.T) {
	r := newRig(t)
	s, terminal := listed(), reconcile.TerminalError(nil)
	s.Kinds[0].Ready = func(child client.Object) (bool, error) {
		if child.GetName() == "hopeless" {
			return false, reconcile.TerminalError(errors.New("for good"))
		}
		return false, errors.New("for now")
	}
	p := r.parent("p", "")
	for value, want := range map[string]bool{"hopeless": true, "hopeless ailing": false, "hopeless no-such-namespace/a": false} {
		p.Spec.Value = value
		_, err := s.CreateOrUpdate(t.Context(), &request{Object: p, Client: r.Client()})
		if err == nil || !strings.Contains(err.Error(), "for good") || errors.Is(err, terminal) != want {
			t.Errorf("%s: got %v, want terminal=%t", value, err, want)
		}
	}
}

func TestASetSurvivesEveryFault(t *testing.T) {
	parent := func() *widget { return &widget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "p"}} }
	desire := func(value string) func(context.Context, client.Client) error {
		return func(ctx context.Context, c client.Client) error {
			return c.Patch(ctx, parent(), client.RawPatch("application/merge-patch+json", fmt.Appendf(nil, `{"spec":{"value":%q}}`, value)))
		}
	}
	kittest.Explore(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()[:1]}, func() kittest.Trial {
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				s := listed()
				s.Kinds[0].Update = children.Recreate
				return ctrlkit.Run(quiet(ctx), cluster, s, config{Scheme: testapi.Scheme(), Finalizer: finalizer, Condition: "Ready"})
			},
			Steps: []func(context.Context, client.Client) error{
				func(ctx context.Context, c client.Client) error {
					p := parent()
					p.Spec.Value = "pruned kube-system/far=1"
					return c.Create(ctx, p)
				},
				desire("kube-system/far=2"),
				func(ctx context.Context, c client.Client) error { return c.Delete(ctx, parent()) },
			},
		}
	})
}

func TestARefusedChildDoesNotCostDesiredItsTimer(t *testing.T) {
	r := newRig(t)
	r.start(set{Name: "s", Kinds: []children.Kind{{Object: &corev1.ConfigMap{}}}, Desired: func(context.Context, *request, children.Observed) ([]client.Object, ctrlkit.Action, error) {
		return objects{&corev1.ConfigMap{ObjectMeta: r.Meta("Refused")}}, ctrlkit.RequeueAfter(50 * time.Millisecond), nil
	}}, func(cfg *config) { cfg.Backoff = ctrlkit.Backoff{Min: time.Hour} })
	r.blocked(r.parent("p", ""), "Refused")
	r.Eventually("four passes", func() bool { return len(r.history()) >= 4 })
}
