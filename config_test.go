package ctrlkit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
)

type noRequests struct{ t *testing.T }

func (n noRequests) RoundTrip(req *http.Request) (*http.Response, error) {
	n.t.Errorf("a request was sent: %s", req.URL)
	return nil, errors.New("no server")
}

func offline(t *testing.T) *rest.Config {
	return &rest.Config{Host: "127.0.0.1", Transport: noRequests{t}}
}

func startError[T client.Object](t *testing.T, r ctrlkit.Reconciler[T], cfg ctrlkit.Config[T]) error {
	_, err := ctrlkit.Start(t.Context(), offline(t), r, cfg)
	return err
}

func wantInvalid(t *testing.T, err error, lines ...string) {
	t.Helper()
	if !errors.Is(err, ctrlkit.ErrInvalidConfig) || strings.Count(err.Error(), "\n") != len(lines) {
		t.Fatalf("want ErrInvalidConfig with %d problems, got: %v", len(lines), err)
	}
	for _, line := range lines {
		if !strings.Contains(err.Error(), line) {
			t.Errorf("%q is missing from: %v", line, err)
		}
	}
}

func TestABadConfigIsReportedWholeBeforeAnyRequest(t *testing.T) {
	wantInvalid(t, startError(t, nil, config{
		Name: "my controller", Finalizer: "cleanup", FormerFinalizers: []string{"", "cleanup", "orphan"}, Condition: "not ready",
		Workers: -1, Timeout: -1, Debounce: -1, ShutdownGrace: -1, Backoff: ctrlkit.Backoff{Min: time.Minute, Max: time.Second},
		Watches:    []ctrlkit.Watch{{}, ctrlkit.Owns(nil), ctrlkit.Watches(&configMap{}, nil), ctrlkit.Source(nil), ctrlkit.Owns(&configMap{}, nil)},
		Namespaces: []string{""}, Selector: labels.Nothing(),
	}),
		"Reconciler: is nil", `Name: "my controller"`, `Finalizer: "cleanup" has no domain: use`,
		"FormerFinalizers: has an empty name", "is the current Finalizer", "belongs to the garbage collector", `Condition: "not ready"`,
		"Workers: -1 is negative", "Timeout: -1ns", "Debounce: -1ns", "ShutdownGrace: -1ns", "Backoff: Min (1m0s) is above Max (1s)",
		"Watches[0]: is empty", "Watches[1]: the kind is nil", "Watches[2]: toKeys is nil", "Watches[3]: the source is nil", "Watches[4]: a predicate",
		`Namespaces: ""`, "Selector: selects nothing", "Scheme: *testapi.Widget is not in the scheme: add it")

	wantInvalid(t, startError(t, ctrlkit.Funcs[*unstructured.Unstructured]{}, ctrlkit.Config[*unstructured.Unstructured]{}),
		"Object: the *unstructured.Unstructured has no kind")
	wantInvalid(t, startError(t, ctrlkit.Funcs[*metav1.PartialObjectMetadata]{}, ctrlkit.Config[*metav1.PartialObjectMetadata]{Condition: "Ready"}),
		"has no kind", "has no status.conditions")
	wantInvalid(t, startError(t, (*ctrlkit.Funcs[*configMap])(nil), ctrlkit.Config[*configMap]{Condition: "Ready", Finalizer: "example.com/a b", Backoff: ctrlkit.Backoff{Min: -1, Max: -1}}),
		"Reconciler: is nil", "Condition: *v1.ConfigMap has no status.conditions", `Finalizer: "example.com/a b"`, "Backoff.Min", "Backoff.Max")
	wantInvalid(t, startError(t, ctrlkit.Funcs[client.Object]{}, ctrlkit.Config[client.Object]{}), "is not a pointer to an object")
	wantInvalid(t, ctrlkit.Run(t.Context(), nil, ctrlkit.Funcs[*configMap]{}, ctrlkit.Config[*configMap]{}), "cluster: is nil")
	_, err := ctrlkit.Release(t.Context(), nil, &widget{}, "")
	wantInvalid(t, err, "finalizer: is empty", "client: is nil")
}

func TestRegisterRefusesWhatBelongsToTheManager(t *testing.T) {
	mgr, err := manager.New(offline(t), manager.Options{Scheme: testapi.Scheme(), Metrics: metricsserver.Options{BindAddress: "0"}})
	if err != nil {
		t.Fatal(err)
	}
	wantInvalid(t, ctrlkit.Register(mgr, funcs{}, config{
		Scheme: testapi.Scheme(), Namespaces: []string{"a"}, Selector: labels.Everything(),
		Manager: func(*manager.Options) {}, Setup: func(context.Context, manager.Manager) error { return nil },
	}), "set manager.Options.Scheme", "Cache.DefaultNamespaces", "Cache.ByObject", "Manager: is for Start", "Setup: is for Start")
	if err := ctrlkit.Register(mgr, funcs{}, usual()); err != nil {
		t.Error(err)
	}
}

// Replicas of two releases must agree on these names, or both would lead.
func TestAnElectionWithNoLeaseNameIsRefusedWithTheNameThatWasDerived(t *testing.T) {
	for text, want := range map[string]string{"": `"my-widgets"`, "a=1,b=2": `"my-widgets-06beefe2b4"`, "b==2, a=1": `"my-widgets-06beefe2b4"`} {
		selector, err := labels.Parse(text)
		expect.NoError(t, err)
		wantInvalid(t, startError(t, funcs{}, config{
			Name: "My_Widgets", Scheme: testapi.Scheme(), Selector: selector, Manager: func(o *manager.Options) { o.LeaderElection = true },
		}), want)
	}
	_, err := ctrlkit.NewManager(offline(t), manager.Options{LeaderElection: true, LeaderElectionNamespace: "default"})
	wantInvalid(t, err, "LeaderElectionID: is empty")
}

func TestMerge(t *testing.T) {
	done, soon, late := ctrlkit.Done(), ctrlkit.RequeueAfter(time.Second), ctrlkit.RequeueAfter(time.Hour)
	describe := func(a ctrlkit.Action) string { return fmt.Sprint(fmt.Sprint(a.Pending()), " ", fmt.Sprint(a.Delay())) }
	for want, got := range map[string]ctrlkit.Action{
		"false 0s false":    ctrlkit.Merge(done, ctrlkit.Merge()),
		"false 0s true":     ctrlkit.Merge(soon, ctrlkit.RequeueAfter(-time.Hour)),
		"false 1s true":     ctrlkit.Merge(late, done, soon),
		"true 0s false":     ctrlkit.Merge(done, ctrlkit.Pending("", 0)),
		"atrue 1s true":     ctrlkit.Merge(ctrlkit.Pending("a", time.Hour), soon),
		"a; btrue 1ms true": ctrlkit.Merge(ctrlkit.Pending("a", 0), ctrlkit.Pending("b", time.Millisecond), ctrlkit.Pending("a", 0)),
	} {
		if describe(got) != want || (got == ctrlkit.Action{}) != (want == "false 0s false") {
			t.Errorf("got %q, want %q", describe(got), want)
		}
	}
}
