package children

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// maxRequests bounds the requests that one set has in flight.
const maxRequests = 16

// run is one call of CreateOrUpdate or Delete. Only the calling goroutine changes
// it, and only that one calls the author's functions.
type run struct {
	family
	object client.Object // the parent
	pass   link.Pass     // nil for a Request literal
	client client.Client
	writer apply.Writer
	retain func(client.Object) bool // may be nil
	memory *memory

	kinds   map[schema.GroupKind]*kind
	live    map[childKey]*unstructured.Unstructured // read-only; may hold others' objects
	claimed map[childKey]bool                       // about to be taken over
	failed  map[childKey]error                      // not tried again in this run

	applied      bool // Desired was acted on
	parentExists bool // as read from the server in this run
}

// memory is what a set knows of one parent's children beyond the cache. It holds
// versions and no objects: what the cache lacks is read from the server.
type memory struct {
	sync.Mutex
	records map[childKey]record
	// nameShared stays set once two sets were found to go by this name.
	nameShared bool
	// rewinds is the pass's count of that name when the records were last trusted.
	rewinds uint32
}

type memoryKey struct{ set string }

type record struct {
	// uid and version are those of the set's own child when it was last seen.
	uid     types.UID
	version string
	gone    bool
	// unsure means that only the server can tell: a reply was lost, or the name is
	// taken by an object that the cache does not show.
	unsure bool
	// wantedIn is the last pass that desired the child.
	wantedIn types.UID
	// settled is the sum of a body that gave this version and yet does not match it,
	// as when a webhook rewrites a Secret. Applying it again would change nothing.
	settled *[sha256.Size]byte
}

func newRun(set string, parent client.Object, pass link.Pass, c client.Client, reader client.Reader) (*run, error) {
	if object.IsNil(parent) || parent.GetUID() == "" {
		return nil, errors.New("the Request's Object has no UID: read it from the server, or set one in the literal")
	}
	parentKind, err := c.GroupVersionKindFor(parent)
	if err != nil {
		return nil, fmt.Errorf("add the parent's type to the client's scheme: %w", err)
	}
	if reader == nil {
		reader = c
	}
	r := &run{
		family: family{set: set, parent: keyOf(parentKind.GroupKind(), parent), parentKind: parentKind, uid: parent.GetUID()},
		object: parent, pass: pass, client: c,
		memory:  &memory{records: map[childKey]record{}},
		kinds:   map[schema.GroupKind]*kind{},
		live:    map[childKey]*unstructured.Unstructured{},
		claimed: map[childKey]bool{},
		failed:  map[childKey]error{},
	}
	r.writer = apply.Writer{Client: c, Reader: reader, Manager: r.manager()}
	if pass != nil {
		stored, _ := pass.Memory().LoadOrStore(memoryKey{set}, r.memory)
		r.memory = stored.(*memory)
	}
	r.memory.Lock()
	if pass != nil && pass.Rewinds() != r.memory.rewinds {
		r.memory.rewinds = pass.Rewinds()
		for key, known := range r.memory.records {
			if known.gone {
				r.doubt(key) // a restore may have brought it back
			}
		}
	}
	return r, nil
}

func (r *run) end() { r.memory.Unlock() }

// learn takes live, or nil for none, as the present state of a name.
func (r *run) learn(key childKey, live *unstructured.Unstructured) {
	known := r.memory.records[key]
	if known.uid != "" && !known.gone && (live == nil || live.GetUID() != known.uid) {
		r.saw(known.uid, object.Gone)
		known.gone = true
	}
	known.unsure = false
	delete(r.claimed, key)
	if r.live[key] = live; live == nil {
		delete(r.live, key)
	}
	if r.owns(key) {
		if known.version != live.GetResourceVersion() {
			known.settled = nil
		}
		known.uid, known.version, known.gone = live.GetUID(), live.GetResourceVersion(), false
		// Never for another set's child: that set may have run on an older version.
		r.saw(known.uid, known.version)
	}
	if r.memory.records[key] = known; known == (record{}) {
		delete(r.memory.records, key)
	}
}

func (r *run) saw(child types.UID, resourceVersion string) {
	if r.pass != nil {
		r.pass.Saw(child, resourceVersion)
	}
}

// doubt makes the next run read that name from the server.
func (r *run) doubt(key childKey) {
	known := r.memory.records[key]
	known.unsure = true
	r.memory.records[key] = known
}

// task is the requests for one child. It must not change the run.
type task struct {
	key childKey
	do  func(context.Context) outcome
}

type outcome struct {
	live *unstructured.Unstructured // nil if there is no such object
	// surprise means that nothing was written because live is not what was expected.
	surprise bool
	settled  *[sha256.Size]byte
	err      error
	// untouched means that err left the server as it was for certain.
	untouched bool
}

// perform runs tasks concurrently and records how they went. It reports whether
// any met a surprise.
func (r *run) perform(ctx context.Context, tasks []task) (surprised bool) {
	outcomes := make([]outcome, len(tasks))
	concurrently(len(tasks), func(i int) {
		defer errkit.Recover(ctx, &outcomes[i].err)
		outcomes[i] = tasks[i].do(ctx)
	})
	for i, o := range outcomes {
		key := tasks[i].key
		if o.err != nil {
			r.failed[key] = o.err
			if !o.untouched {
				r.doubt(key)
			}
			continue
		}
		r.learn(key, o.live)
		if known, ok := r.memory.records[key]; ok && o.settled != nil {
			known.settled = o.settled
			r.memory.records[key] = known
		}
		surprised = surprised || o.surprise
	}
	return surprised
}

func concurrently(n int, do func(i int)) {
	if n == 1 {
		do(0)
		return
	}
	slots := make(chan struct{}, maxRequests)
	var wg sync.WaitGroup
	for i := range n {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			do(i)
		})
	}
	wg.Wait()
}

func (r *run) failures() error { return joinByKey(r.failed) }

func joinByKey(failed map[childKey]error) error {
	var errs []error
	for _, key := range sortedKeys(failed) {
		errs = append(errs, failed[key])
	}
	return errkit.Join(errs...)
}
