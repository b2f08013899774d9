package kittest_test

import (
	"context"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

// This file holds the code of docs/guides/test.md.

func leakyBuckets(cloud *cloud) funcs {
	return funcs{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			w := req.Object
			if w.Status.ExternalID == "" {
				w.Status.ExternalID = rand.String(8) // saved after the pass
			}
			return ctrlkit.Done(), cloud.put(ctx, w.Status.ExternalID, w.Spec.Value)
		},
		OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.Done(), cloud.remove(ctx, req.Object.Status.ExternalID)
		},
	}
}

func buckets(cloud *cloud) funcs {
	return funcs{
		OnCreateOrUpdate: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			w := req.Object
			w.Status.ExternalID = string(w.UID)
			return ctrlkit.Done(), cloud.put(ctx, string(w.UID), w.Spec.Value)
		},
		OnDelete: func(ctx context.Context, req *request) (ctrlkit.Action, error) {
			return ctrlkit.Done(), cloud.remove(ctx, string(req.Object.UID))
		},
	}
}

func TestTheBucketIsNamedForTheUID(t *testing.T) {
	w := widget("default", "a")
	w.UID = "1234"
	action, err := buckets(newCloud()).CreateOrUpdate(t.Context(), &ctrlkit.Request[*testapi.Widget]{Object: w})
	if err != nil || action != ctrlkit.Done() || w.Status.ExternalID != "1234" {
		t.Errorf("got %v, %v and ID %q", action, err, w.Status.ExternalID)
	}
}

func TestARefusedWriteIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := kittest.InMemory(t, kittest.Options{Scheme: scheme, CRDs: testapi.CRDs()})
		c.Start(t, kit(buckets(newCloud())))
		c.Inject(kittest.Fault{Refuse: http.StatusServiceUnavailable, Times: 12})

		w := widget("default", "a")
		must(t, c.Client().Create(t.Context(), w))
		kittest.WaitFor(t, c, w, func(w *testapi.Widget) bool { return w.Status.ExternalID != "" })
		must(t, c.Client().Delete(t.Context(), w))
		kittest.WaitGone(t, c, w)
	})
}

func TestBuckets(t *testing.T) {
	t.Parallel()
	reconciler := leakyBuckets
	if os.Getenv(inSubprocess) == "" {
		wantManualsReport(t)
		reconciler = buckets
	}
	kittest.Explore(t, options, func() kittest.Trial {
		cloud := newCloud() // outlives the operator's crashes
		return kittest.Trial{
			Operator: func(ctx context.Context, cluster *rest.Config) error {
				return ctrlkit.Run(ctx, cluster, reconciler(cloud), ctrlkit.Config[*testapi.Widget]{
					Scheme: scheme, Finalizer: "example.com/bucket",
				})
			},
			Steps: []kittest.Step{createWidget, deleteWidget},
			Check: cloud.oneBucketPerWidget,
		}
	})
}

// wantManualsReport checks that the manual prints what Explore does.
func wantManualsReport(t *testing.T) {
	manual, err := os.ReadFile("../docs/guides/test.md")
	must(t, err)
	_, report, _ := strings.Cut(string(manual), "```text\n")
	report, _, _ = strings.Cut(report, "```")
	output, _ := subprocess(t, "^TestBuckets$/^step1_crash-before")
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	if report == "" || !strings.Contains(squeeze(output), squeeze(report)) {
		t.Errorf("docs/guides/test.md shows:\n%s\nbut Explore prints:\n%s", report, output)
	}
}
