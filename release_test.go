package ctrlkit_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestReleaseFreesWhatItCanAndNamesTheRest(t *testing.T) {
	r := newRig(t)
	for i := range 5 {
		r.widget(fmt.Sprint("w", i), foreign, ours)
	}
	r.widget("not-held", foreign)
	broken := r.widget("broken", ours)
	r.patch(broken, `{"spec":{"interval":"1d"}}`)
	r.remove(broken)
	r.Inject(kittest.Fault{Match: func(q kittest.Request) bool { return q.Name == "w1" && q.IsWrite() }, Refuse: 403})
	server := testenv.User(t, r.Cluster, r.Namespace, rule(testapi.GroupVersion.Group, "widgets", "get", "list", "patch"))
	c, err := client.New(server, client.Options{Scheme: testapi.Scheme()})
	r.Must(err)

	released, err := ctrlkit.Release(t.Context(), c, &widget{}, ours, client.InNamespace(r.Namespace), client.Limit(2))
	if released != 5 || !apierrors.IsForbidden(err) {
		t.Fatalf("released %d, with error %v", released, err)
	}
	r.wantContains(err.Error(), r.Namespace+"/w1")
	r.Gone(broken)
	r.wantFinalizers(&widget{ObjectMeta: r.Meta("w1")}, foreign, ours)
	r.wantFinalizers(&widget{ObjectMeta: r.Meta("w4")}, foreign)
	r.wantWrites("not-held", 0)
	if pages := slices.DeleteFunc(r.Requests(), func(q kittest.Request) bool { return q.Verb != "list" }); len(pages) != 4 {
		t.Errorf("%d pages, want 4", len(pages))
	}
}

func TestReleaseReachesEveryObjectThroughACachedClient(t *testing.T) {
	r := newRig(t)
	for i := range 3 {
		r.widget(fmt.Sprint("w", i), ours)
	}
	var cached client.Client
	start(r, funcs{}, config{Setup: func(_ context.Context, mgr manager.Manager) error { cached = mgr.GetClient(); return nil }})
	if released, err := ctrlkit.Release(t.Context(), cached, &widget{}, ours, client.Limit(2)); released != 3 || err != nil {
		t.Errorf("released %d, with error %v", released, err)
	}
}
