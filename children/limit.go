package children

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/limiter"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// This file charges the writes to children that answer another writer to the limiter.

func (in *inventory) forLimiter(k childKey) limiter.Key {
	return limiter.Key{Server: in.family.Server, Kind: k.kind, ObjectKey: k.objectKey()}
}

// costOf returns what it costs to write body to a child, or with nil to prune it.
func (in *inventory) costOf(key childKey, body *unstructured.Unstructured) limiter.Cost {
	last, live := in.memory.records[key].asDesired, in.live[key]
	switch {
	case in.pass == nil:
		return 0
	case body == nil && last.digest == "", body != nil && last.digest == child.Annotation(body, apply.DigestAnnotation):
		return limiter.Undo // someone else has made the child, or has changed or deleted it
	case body != nil && live != nil && last.version != "" && last.version != live.GetResourceVersion():
		return limiter.Answer
	}
	return 0
}

// isLimited reports whether such a write has to wait, and then asks for a pass at the end of that wait.
func (r *run) isLimited(key childKey, body *unstructured.Unstructured) bool {
	cost := r.inventory.costOf(key, body)
	if cost == 0 {
		return false
	}
	wait := r.inventory.pass.Wait(r.inventory.forLimiter(key), cost)
	if wait > 0 {
		r.waiting[key] = key.String() + " keeps being changed by another writer"
		r.retry = ctrlkit.Merge(r.retry, ctrlkit.RequeueAfter(wait))
	}
	return wait > 0
}

// charging returns the function that pays for such a write once it has been made, given the child afterwards.
func (in *inventory) charging(ctx context.Context, key childKey, body *unstructured.Unstructured) func(after *unstructured.Unstructured) {
	cost, before := in.costOf(key, body), in.live[key]
	return func(after *unstructured.Unstructured) {
		if cost == 0 || before != nil && after != nil && after.GetResourceVersion() == before.GetResourceVersion() {
			return
		}
		in.pass.Charge(ctx, in.forLimiter(key), cost, func() limiter.Report {
			report := limiter.Report{Object: key.String()}
			if before != nil && body == nil {
				report.Managers = object.Managers(before, []object.Path{{"metadata"}}) // whoever made it
			} else if before != nil {
				paths := apply.Differences(body, before)
				report.Fields, report.Managers = object.Texts(paths), object.Managers(before, paths)
			}
			return report
		})
	}
}

// noteAsDesired remembers that a child needs no write, so that the next one is known to answer someone else.
func (in *inventory) noteAsDesired(w want) {
	if live, known := in.live[w.key], in.memory.records[w.key]; live != nil && live.GetDeletionTimestamp() == nil && known.uid != "" {
		known.asDesired = state{digest: child.Annotation(w.body, apply.DigestAnnotation), version: live.GetResourceVersion()}
		in.memory.records[w.key] = known
	}
}
