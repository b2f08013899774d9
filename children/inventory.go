package children

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/internal/apply"
	"github.com/ctrlkit/ctrlkit/internal/child"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/ledger"
	"github.com/ctrlkit/ctrlkit/internal/link"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// inventory is what exists under the names of one set, as far as one call of
// CreateOrUpdate or Delete knows. Only the calling goroutine changes it.
type inventory struct {
	family family
	source source
	// home is the parent's cluster, wherever the children are.
	home site
	// pass is nil for a Request literal.
	pass    link.Pass
	setting *link.Setting
	// parent is the Request's Object.
	parent client.Object
	// ledger is the parent's as the call began. It is empty unless keepsLedger is set.
	ledger      ledger.Ledger
	keepsLedger bool
	// mayMove is set for a set with a Cluster. Its entry ties it to one, and so has only the kinds that have children.
	mayMove bool
	// server is only read from.
	server apply.Writer
	client client.Client
	memory *memory

	kinds map[schema.GroupKind]*kind
	// absent holds the listed and the recorded kinds that cannot be looked at.
	absent map[schema.GroupKind]*kind
	// forbidden holds the kinds that are only recorded, and that the role may not list.
	forbidden []*kind
	// live may hold others' objects, and is never modified.
	live map[childKey]*unstructured.Unstructured
	// claimed holds the names that are about to be taken over.
	claimed map[childKey]bool
	// failed holds the names that are not tried again in this call.
	failed map[childKey]error
	// completed counts the tasks that have ended well, and postponed those for which time ran out.
	completed, postponed int
	throttled            bool
	// inForeground is set while the parent is known to be deleted so, which strips anchored children of their owner reference.
	inForeground bool
	// parentStays is set once the server has said so.
	parentStays bool
}

// memory is what a set knows of one parent's children beyond the view. It holds no objects.
type memory struct {
	sync.Mutex
	records map[childKey]record
	lastUse use
	// nameShared stays set once two sets were found to go by this name.
	nameShared bool
	// ranOutOfTime is set if the last call did, and wasThrottled if that was the client's rate limit.
	ranOutOfTime, wasThrottled bool
	// confirmed is set once the server has listed the children.
	confirmed bool
	// announced holds the data that announceData has last seen.
	announced sets.Set[types.UID]
}

// memories holds those of one parent, by the names of its sets.
type memories map[string]*memory

// state is one version of a child, and the digest of what was desired of it then.
type state struct{ digest, version string }

type record struct {
	// uid and version are those of the set's own child when it was last seen.
	uid     types.UID
	version string
	gone    bool
	// unsure means that only the server can tell: a reply was lost, or the name is
	// taken by an object that the cache does not show.
	unsure bool
	// asDesired is the child when it last needed no write.
	asDesired state
	// wantedIn is the last pass that desired the child.
	wantedIn types.UID
	// settled is the sum of a body that gave this version and yet does not match it,
	// as when a webhook rewrites a Secret. Applying it again would change nothing.
	settled *[sha256.Size]byte
}

// openInventory takes the set's memory of the parent until close.
func openInventory[T client.Object](f family, req *ctrlkit.Request[T], at site) *inventory {
	f.namespaces = map[string]types.UID{}
	in := &inventory{
		family: f, source: at.source, home: homeOf(req, f.Parent),
		pass: link.PassOf(req), setting: link.SettingOf(req, req.Object, req.Client), parent: req.Object, client: req.Client,
		server:  apply.Writer{Client: at.client, Reader: at.reader, Manager: f.manager()},
		kinds:   map[schema.GroupKind]*kind{},
		absent:  map[schema.GroupKind]*kind{},
		live:    map[childKey]*unstructured.Unstructured{},
		claimed: map[childKey]bool{},
		failed:  map[childKey]error{},
	}
	if in.keepsLedger = in.pass != nil && in.setting.Holds(req.Object); in.keepsLedger {
		in.ledger = in.pass.Ledger()
	}
	if req.Recorder != nil {
		in.server.OnRemoved = func(live *unstructured.Unstructured, fields []string) {
			req.Recorder.Eventf(req.Object, live, corev1.EventTypeNormal, "FieldsRemoved", "Apply", "Removed %s from %s, since the server would not take it beside what is desired",
				strings.Join(fields, ", "), child.Name(live))
		}
	}
	object.Remember(link.RecordOf(req), func(all *memories) {
		if (*all)[f.set] == nil {
			*all = object.With(*all, f.set, &memory{records: map[childKey]record{}})
		}
		in.memory = (*all)[f.set]
	})
	in.memory.Lock()
	return in
}

func (in *inventory) close() {
	in.memory.ranOutOfTime, in.memory.wasThrottled = in.postponed > 0, in.throttled
	in.memory.Unlock()
}

// warn tells of something that is left behind. A literal's caller can see for itself.
func (in *inventory) warn(ctx context.Context, reason, format string, args ...any) {
	if in.pass != nil {
		in.pass.Warn(ctx, reason, fmt.Sprintf("Set %q ", in.family.set)+fmt.Sprintf(format, args...))
	}
}

// saw says that the pass has dealt with a child up to a version, so that events up to there wake nobody.
func (in *inventory) saw(uid types.UID, version string) {
	if in.pass != nil {
		in.pass.View().Seen.MarkSeen(string(uid), version)
	}
}

// learn takes a reply of the server, which is nil for no object, and lays it on top of the view.
func (in *inventory) learn(key childKey, live *unstructured.Unstructured) {
	if k := in.kinds[key.kind]; live == nil || child.MetadataMap(live, "labels")[child.KindLabel] != in.family.Label() {
		k.Window.Learn(key.objectKey(), nil)
	} else if live.GetAPIVersion() == k.gvk.GroupVersion().String() {
		k.Window.Learn(key.objectKey(), live)
	}
	in.note(key, live)
}

// note takes live, or nil for none, as the present state of a name.
func (in *inventory) note(key childKey, live *unstructured.Unstructured) {
	known := in.memory.records[key]
	if known.uid != "" && !known.gone && (live == nil || live.GetUID() != known.uid) {
		in.saw(known.uid, object.Gone)
		known.gone = true
	}
	known.unsure = false
	delete(in.claimed, key)
	in.live[key] = live
	if live == nil {
		delete(in.live, key)
	}
	if in.owns(key) {
		if known.version != live.GetResourceVersion() {
			known.settled = nil
		}
		known.uid, known.version, known.gone = live.GetUID(), live.GetResourceVersion(), false
		// Never for another set's child: that set may have run on an older version.
		in.saw(known.uid, known.version)
	}
	in.memory.records[key] = known
	if known == (record{}) {
		delete(in.memory.records, key)
	}
}

// doubt makes the next call read that name from the server.
func (in *inventory) doubt(key childKey) {
	known := in.memory.records[key]
	known.unsure = true
	in.memory.records[key] = known
}

// perform runs tasks and records how they went.
func (in *inventory) perform(ctx context.Context, tasks []task) []outcome {
	atOnce := maxRequests
	if in.memory.wasThrottled {
		// More would be no faster, and tasks of several requests could all be left half done.
		atOnce = 4
	}
	outcomes := runTasks(ctx, tasks, atOnce)
	for i, o := range outcomes {
		key := tasks[i].key
		if o.err != nil {
			in.fail(ctx, key, o)
			continue
		}
		in.completed++
		in.learn(key, o.live)
		if known, ok := in.memory.records[key]; ok && o.settled != nil {
			known.settled = o.settled
			in.memory.records[key] = known
		}
	}
	return outcomes
}

func (in *inventory) fail(ctx context.Context, key childKey, o outcome) {
	in.failed[key] = o.err
	if errors.Is(o.err, errOutOfTime) || errkit.WasNotSent(o.err) || ctx.Err() != nil && errors.Is(o.err, ctx.Err()) {
		in.failed[key] = errOutOfTime
		in.postponed++
		in.throttled = in.throttled || errkit.WasNotSent(o.err)
	}
	if !o.untouched {
		in.doubt(key)
	}
}

// failures joins the errors of the children, apart from those for which time ran out.
func (in *inventory) failures() error { return joinByKey(in.failed) }

func joinByKey(failed map[childKey]error) error {
	var errs []error
	for _, key := range sortedKeys(failed) {
		if !errors.Is(failed[key], errOutOfTime) {
			errs = append(errs, failed[key])
		}
	}
	return errkit.Join(errs...)
}
