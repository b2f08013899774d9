package run

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/kittest/internal/testbed"
)

// A subject is an object under one controller, as far as a logger's values name them.
type subject struct{ controller, kind, namespace, name string }

func (s subject) String() string { return " " + s.controller + " " + s.namespace + " " + s.name }

// is reports whether obj may be the subject. Only some controllers log their kind.
func (s subject) is(obj unstructured.Unstructured) bool {
	return obj.GetNamespace() == s.namespace && obj.GetName() == s.name && (s.kind == "" || obj.GetKind() == s.kind)
}

// A Failing is an object whose passes all log an error, and go on doing so or end in a terminal one.
type Failing struct {
	Step   int // after which that was first so
	Object string
	Err    string
}

// passes follows which passes log an error.
type passes struct {
	mu       sync.Mutex
	subjects map[subject]*health
}

type health struct {
	streak int       // of the latest passes that have failed in a row
	clear  bool      // a pass has begun since, and has not failed
	err    string    // the last
	at     time.Time // of that error
	final  bool      // that error is terminal, so no retry follows

	whenWell *string  // what the status said when a step last ended without failures
	unmended *Failing // nil once it has worked again
}

func (p *passes) begin(s subject) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.subjects == nil {
		p.subjects = map[subject]*health{}
	}
	if p.subjects[s] == nil {
		p.subjects[s] = &health{}
	}
	h := p.subjects[s]
	if h.clear {
		h.streak = 0
	}
	h.clear = true
}

func (p *passes) fail(s subject, err string, final bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	h := p.subjects[s]
	if h.clear {
		h.streak++
	}
	h.clear, h.err, h.at, h.final = false, err, time.Now(), final
}

// keepsFailing reports whether the retries of a pass have failed up to now.
func (h *health) keepsFailing() bool {
	const often = 3
	return !h.clear && h.streak >= often && time.Since(h.at) <= testbed.FakePace.Quiet
}

// gaveUp reports whether the last pass has failed for good.
func (h *health) gaveUp() bool { return !h.clear && h.final }

// failing returns what still fails once a step has settled. That is as it should be if a later step
// mends it, or if the object has worked before and its status now tells the user of the bad input.
func (r *run) failing(step int, objects []unstructured.Unstructured) (found []Failing) {
	r.passes.mu.Lock()
	defer r.passes.mu.Unlock()
	for s, h := range r.passes.subjects {
		var obj *unstructured.Unstructured
		if i := slices.IndexFunc(objects, s.is); i >= 0 {
			obj = &objects[i]
		}
		if !h.keepsFailing() && (obj == nil || !h.gaveUp()) {
			if obj != nil {
				h.whenWell, h.unmended = new(verdictOf(obj)), nil
			}
			continue
		}
		f := Failing{Step: step, Object: strings.TrimSpace(s.kind + " " + path.Join(s.namespace, s.name)), Err: h.err}
		found = append(found, f)
		told := obj != nil && obj.GetDeletionTimestamp() == nil && h.whenWell != nil && *h.whenWell != verdictOf(obj)
		if h.unmended == nil && !told && (obj == nil || !r.ignores(obj)) {
			h.unmended = &f
		}
	}
	slices.SortFunc(found, Failing.compare)
	return found
}

// verdictOf returns the parts of a status that say whether all is well.
func verdictOf(obj *unstructured.Unstructured) string {
	status, _ := obj.Object["status"].(map[string]any)
	conditions, _ := status["conditions"].([]any)
	parts := []string{fmt.Sprint(status["phase"], status["state"])}
	for _, condition := range conditions {
		fields, _ := condition.(map[string]any)
		parts = append(parts, fmt.Sprint(fields["type"], fields["status"]))
	}
	slices.Sort(parts)
	return fmt.Sprint(parts)
}

func (p *passes) neverMended() (found []Failing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, h := range p.subjects {
		if h.unmended != nil {
			found = append(found, *h.unmended)
		}
	}
	slices.SortFunc(found, Failing.compare)
	return found
}

func (f Failing) compare(other Failing) int {
	return cmp.Or(f.Step-other.Step, strings.Compare(f.Object, other.Object), strings.Compare(f.Err, other.Err))
}
