package children_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func TestAParentThatMovesBetweenShardsFindsItsChildren(t *testing.T) {
	r := newRig(t)
	for _, shard := range []string{"shard!=b", "shard=b"} {
		selector, err := labels.Parse(shard)
		r.Must(err)
		r.start(listed(), func(cfg *config) { cfg.Selector = selector })
	}
	moveTo := func(p *widget, shard string) {
		r.patch(p, `{"metadata":{"labels":{"shard":%q}}}`, shard)
		r.nudge(p)
	}
	moveTo(r.ready(r.parent("resident", "r")), "b") // so that both shards watch ConfigMaps
	p := r.ready(r.parent("p", "a b"))
	a, b := r.configMap("a"), r.configMap("b")

	for _, shard := range []string{"b", "a"} {
		sent := r.since(false)
		moveTo(p, shard)
		r.expect(sent(), "get configmaps a", "get configmaps b")
		r.Eventually("they are cached", func() bool {
			sent = r.since(false)
			r.nudge(p)
			return len(sent()) == 0
		})
	}

	// It loses a child on the way, which the new shard has to find in order to prune it.
	r.patch(p, `{"metadata":{"labels":{"shard":"b"}},"spec":{"value":"a"}}`)
	r.Gone(b)
	r.untouched(a)
	r.patch(a, `{"data":{"key":"drift"}}`)
	testenv.Await(r, a, func(m *corev1.ConfigMap) bool { return m.Data["key"] == "" })
}

func TestAParentThatIsTornDownAsItMovesLosesItsChildrenThoughTheWatchLags(t *testing.T) {
	r := newRig(t)
	shard := func(r *rig, selector string) {
		parsed, err := labels.Parse(selector)
		r.Must(err)
		r.start(listed(), func(cfg *config) {
			cfg.Selector, cfg.TearDownIf = parsed, func(w *widget) bool { return w.Spec.Size > 0 }
		})
	}
	b := &rig{Rig: testenv.NewRig(t, kittest.Connect(t, testenv.Plane(t).Config(), kittest.Options{Scheme: testapi.Scheme()}))}
	b.Namespace = r.Namespace
	shard(r, "shard!=b")
	shard(b, "shard=b")
	resident := &widget{ObjectMeta: r.Meta("resident")}
	resident.Labels = map[string]string{"shard": "b"}
	r.ready(testenv.Create(r, resident)) // so that the shard watches ConfigMaps
	defer b.HoldWatches("configmaps")()

	p := r.ready(r.parent("p", "a"))
	child := r.configMap("a")
	r.patch(p, `{"metadata":{"labels":{"shard":"b"}},"spec":{"size":1}}`)
	testenv.Await(r, p, func(w *widget) bool { return len(w.Finalizers) == 0 })
	if r.exists(child) {
		t.Error("the child has stayed")
	}
}
