package children_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ctrlkit/ctrlkit/internal/testing/testenv"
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
