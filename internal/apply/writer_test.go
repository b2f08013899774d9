package apply_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func configMap(data string) string { return `{apiVersion: v1, kind: ConfigMap, data: ` + data + `}` }

func (b bed) expectData(live *unstructured.Unstructured, want string) {
	b.t.Helper()
	if got := fmt.Sprint(live.Object["data"]); got != want {
		b.t.Errorf("got %s, want %s", got, want)
	}
}

func TestCreateTakesOneRequestAndNeverTouchesWhatExists(t *testing.T) {
	for _, manifest := range []string{configMap("{a: b}"), service, widget} {
		b := newBed(t)
		body := b.body("a", manifest)
		first := b.create(body)
		for _, req := range b.Requests() {
			if req.Resource != "" && (req.PatchType != types.ApplyPatchType || req.Code != http.StatusCreated) {
				t.Errorf("a further request: %v", req)
			}
		}
		body.SetLabels(map[string]string{"second": "try"})
		live, created, err := b.Create(t.Context(), body)
		if writes := b.Writes(); err != nil || created || live.GetResourceVersion() != first.GetResourceVersion() || len(writes) != 2 || writes[1].Code != http.StatusConflict {
			t.Errorf("created=%t, error %v, after %v", created, err, writes)
		}
	}
}

func TestCreateFallsBackOnAServerThatRefusesTheVersion(t *testing.T) {
	b := newBed(t)
	b.Inject(kittest.Fault{Refuse: http.StatusConflict})
	body := b.body("a", configMap("{kept: a, dropped: a}"))
	live := b.create(body)
	if writes := b.Writes(); writes[len(writes)-1].Verb != "create" || !apply.Matches(body, live, b.Manager) {
		t.Fatalf("no match after %v", writes)
	}
	live, err := b.Update(t.Context(), b.body("a", configMap("{kept: a}")), live)
	expect.NoError(t, err)
	b.expectData(live, "map[kept:a]")
}

func TestGuardedWritesLoseToAnyOtherChange(t *testing.T) {
	b := newBed(t)
	ctx, other := t.Context(), b.Cluster.Client()
	for name, change := range map[string]func(*unstructured.Unstructured){
		"edited":  func(u *unstructured.Unstructured) { u.Object["data"] = nil; expect.NoError(t, other.Update(ctx, u)) },
		"deleted": func(u *unstructured.Unstructured) { expect.NoError(t, other.Delete(ctx, u)) },
		"replaced": func(u *unstructured.Unstructured) {
			expect.NoError(t, other.Delete(ctx, u))
			expect.NoError(t, other.Create(ctx, b.body(u.GetName(), configMap("{}"))))
		},
	} {
		stale := b.create(b.body(name, configMap("{a: old}")))
		change(stale.DeepCopy())
		want, err := b.Get(ctx, stale)
		expect.NoError(t, err)

		_, updateErr := b.Update(ctx, b.body(name, configMap("{a: new}")), stale)
		_, patchErr := b.PatchMetadata(ctx, stale, map[string]any{"labels": map[string]any{"a": "b"}})
		deleteErr := b.Delete(ctx, stale, "")
		if !apply.Raced(updateErr) || !apply.Raced(patchErr) || apply.Raced(deleteErr) != (want != nil) {
			t.Errorf("%s: got %v; %v; %v", name, updateErr, patchErr, deleteErr)
		}
		if got, err := b.Get(ctx, stale); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: it became %v, %v", name, got, err)
		}
	}
}

func TestUpdateTakesOverWhatTheBodyNamesAndNoMore(t *testing.T) {
	b := newBed(t)
	for name, makeIt := range map[string]func(*unstructured.Unstructured) error{
		"created": func(u *unstructured.Unstructured) error { return b.Cluster.Client().Create(t.Context(), u) },
		"applied": func(u *unstructured.Unstructured) error {
			return b.Cluster.Client().Apply(t.Context(), client.ApplyConfigurationFromUnstructured(u), client.FieldOwner("them"))
		},
	} {
		live := b.body(name, configMap("{kept: a, dropped: a, theirs: a}"))
		live.SetAnnotations(nil)
		expect.NoError(t, makeIt(live))
		live, err := b.Update(t.Context(), b.body(name, configMap("{kept: a, dropped: a}")), live)
		expect.NoError(t, err)
		writes := len(b.Writes())
		live, err = b.Update(t.Context(), b.body(name, configMap("{kept: a}")), live)
		expect.NoError(t, err)
		b.expectData(live, "map[kept:a theirs:a]")
		if extra := b.Writes()[writes:]; len(extra) != 1 {
			t.Errorf("the second update took %v", extra)
		}
	}
}

func TestAMisspeltFieldIsRefused(t *testing.T) {
	b := newBed(t)
	for _, manifest := range []string{configMap("{a: b}"), widget} {
		live, misspelt := b.create(b.body("a", manifest)), b.body("a", manifest)
		misspelt.Object["sepc"] = "x"
		_, updateErr := b.Update(t.Context(), misspelt, live)
		misspelt.SetName("b")
		_, _, createErr := b.Create(t.Context(), misspelt)
		for _, err := range []error{updateErr, createErr} {
			if err == nil || !strings.Contains(err.Error(), "sepc") {
				t.Errorf("%s: got %v", live.GetKind(), err)
			}
		}
	}
}
