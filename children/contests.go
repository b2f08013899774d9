package children

import (
	"context"
	"crypto/sha256"
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/fights"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// contests holds the last write to each child that had been there before. To make the
// same write again is a round of a fight: someone has undone it.
type contests map[childKey]*contest

type contest struct {
	// sum is that of the body, and zero for a delete.
	sum   [sha256.Size]byte
	at    time.Time
	fight fights.Fight
	// replacing means that the write has deleted the child, and a create is still to follow.
	replacing bool
}

func sumOf(body *unstructured.Unstructured) (sum [sha256.Size]byte) {
	if body == nil {
		return sum
	}
	return apply.Sum(body.Object)
}

// wait is how long writing body, or deleting the child if that is nil, has to wait.
func (c contests) wait(key childKey, body *unstructured.Unstructured) time.Duration {
	last := c[key]
	if last == nil || last.replacing || last.fight.Remaining() == 0 || last.sum != sumOf(body) {
		return 0
	}
	return last.fight.Remaining()
}

// write is one that has been made: body, or a delete if that is nil, over what was there before.
type write struct {
	key          childKey
	body, before *unstructured.Unstructured
	replacing    bool
}

// note records a write, and reports it if it has been made too often.
func (c contests) note(ctx context.Context, from source, w write) {
	last, sum := c[w.key], sumOf(w.body)
	if last == nil || last.sum != sum {
		c[w.key] = &contest{sum: sum, at: time.Now(), replacing: w.replacing}
		return
	}
	completes := last.replacing
	last.at, last.replacing = time.Now(), w.replacing
	if completes || last.fight.Round(from.Backoff) == 0 {
		return
	}
	report := fights.Report{Object: w.key.String()}
	if w.before != nil {
		paths := []object.Path{{"metadata"}} // whoever made it
		if w.body != nil {
			paths = apply.Differences(w.body, w.before)
			report.Fields = object.Texts(paths)
		}
		report.Managers = object.Managers(w.before, paths)
	}
	from.ReportFight(ctx, report)
}

func (c contests) dropFinished() {
	maps.DeleteFunc(c, func(_ childKey, last *contest) bool { return time.Since(last.at) > fights.Peace && last.fight.IsOver() })
}

// isDamped reports whether writing body, or deleting the child if that is nil, has to
// wait, and then asks for a pass at the end of that wait.
func (r *run) isDamped(key childKey, body *unstructured.Unstructured) bool {
	wait := r.inventory.memory.contests.wait(key, body)
	if wait > 0 {
		r.waiting[key] = key.String() + " keeps being changed by another writer"
		r.retry = ctrlkit.Merge(r.retry, ctrlkit.RequeueAfter(wait))
	}
	return wait > 0
}

// noteWrite counts a write that has changed a child which was there before.
func (r *run) noteWrite(ctx context.Context, w write, o outcome) {
	unchanged := w.before != nil && o.live != nil && o.live.GetResourceVersion() == w.before.GetResourceVersion()
	if w.key.name == "" || unchanged {
		return
	}
	m := r.inventory.memory
	if m.contests == nil {
		m.contests = contests{}
	}
	w.replacing = w.body != nil && o.live != nil && o.live.GetDeletionTimestamp() != nil
	m.contests.note(ctx, r.inventory.source, w)
}
