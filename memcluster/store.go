package memcluster

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// historyLength is how many changes of one resource a watch or a paged list can always go back.
const historyLength = 1000

// firstVersion is that of the standard objects.
const firstVersion = 1

type object = unstructured.Unstructured

// location says where an object is stored.
type location struct {
	resource        schema.GroupResource
	namespace, name string
}

// key orders objects as etcd does.
func (l location) key() string { return l.namespace + "/" + l.name }

func compareLocations(a, b location) int {
	return cmp.Or(cmp.Compare(a.resource.Group, b.resource.Group), cmp.Compare(a.resource.Resource, b.resource.Resource), cmp.Compare(a.key(), b.key()))
}

// record is one version of an object. It never changes, so readers need no copy and no lock.
type record struct {
	location
	obj       *object
	written   *object // obj before it was read back: a write that equals this one is dropped
	writtenAs *kind
	owners    []metav1.OwnerReference

	decode  sync.Once // see typed
	decoded runtime.Object
}

func (r *record) terminating() bool { return r.obj.GetDeletionTimestamp() != nil }

// waitsFor reports whether the object is being deleted and still holds the finalizer.
func (r *record) waitsFor(finalizer string) bool {
	return r.terminating() && slices.Contains(r.obj.GetFinalizers(), finalizer)
}

// change is one write. before is nil for a creation, and after for a removal.
type change struct {
	location
	version       uint64
	before, after *record
}

// table holds the objects of one resource.
type table struct {
	kind    *kind // the version in which they are stored
	records map[string]*record
	history []change
	oldest  uint64 // history holds every change after this version

	definition *record // the CRD as last acted on; nil for a built-in resource
	emptied    bool    // its CRD is terminating, and each of its objects has been deleted
}

// serve makes k reachable, and gives it a table if it is a stored version.
func (c *Cluster) serve(k *kind) {
	if !k.hidden {
		c.kinds[k.gvk.GroupVersion().WithResource(k.plural)] = k
	}
	if k.stored != k || k.action {
		return
	}
	if t := c.tables[k.resource()]; t != nil {
		t.kind = k
		return
	}
	c.tables[k.resource()] = &table{kind: k, records: map[string]*record{}, oldest: c.version}
}

func (c *Cluster) lookup(at location) *record {
	if t := c.tables[at.resource]; t != nil {
		return t.records[at.key()]
	}
	return nil
}

// put stores obj, which is of the stored version k, and takes ownership of it.
func (c *Cluster) put(k *kind, obj *object) *record {
	c.version++
	obj.SetResourceVersion(formatVersion(c.version))
	at := location{k.resource(), obj.GetNamespace(), obj.GetName()}
	after := &record{location: at, obj: k.readBack(obj), written: obj, writtenAs: k, owners: obj.GetOwnerReferences()}
	before := c.lookup(at)
	c.tables[at.resource].records[at.key()] = after
	c.announce(change{at, c.version, before, after})
	return after
}

func (c *Cluster) remove(before *record) {
	c.version++
	delete(c.tables[before.resource].records, before.key())
	c.announce(change{before.location, c.version, before, nil})
}

func (c *Cluster) announce(ch change) {
	t := c.tables[ch.resource]
	t.history = append(t.history, ch)
	if len(t.history) == 2*historyLength {
		t.oldest = t.history[historyLength-1].version
		t.history = slices.Clone(t.history[historyLength:])
	}
	delete(c.hooks, ch.resource)
	c.indexOwners(ch)
	if ch.resource == services {
		c.pool.Record(serviceIn(ch.before), serviceIn(ch.after))
	}
	if left := c.remains[ch.namespace]; left != nil {
		left.count(ch.before, -1)
		left.count(ch.after, 1)
	}
	c.unsettled = append(c.unsettled, ch)
	for w := range c.watchers {
		w.offer(ch)
	}
}

// at returns the records as of a version no older than t.oldest, in key order.
// An empty namespace means all of them.
func (t *table) at(version uint64, namespace string) []*record {
	records := t.records
	if later := t.since(version); len(later) > 0 {
		records = maps.Clone(records)
		for _, ch := range slices.Backward(later) {
			records[ch.key()] = ch.before
		}
	}
	var keys []string
	for key, r := range records {
		if r != nil && (namespace == "" || r.namespace == namespace) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	sorted := make([]*record, len(keys))
	for i, key := range keys {
		sorted[i] = records[key]
	}
	return sorted
}

func (t *table) since(version uint64) []change {
	i, found := slices.BinarySearchFunc(t.history, version, func(ch change, v uint64) int { return cmp.Compare(ch.version, v) })
	if found {
		i++
	}
	return t.history[i:]
}

func formatVersion(version uint64) string { return strconv.FormatUint(version, 10) }

// draw returns the next pseudo-random bytes for a seed, and the same again until c.issued[seed] is raised. Each
// seed has its own sequence, so two runs give an object the same UID and name however their other requests interleave.
func (c *Cluster) draw(seed string) [sha256.Size]byte {
	return sha256.Sum256(fmt.Appendf(nil, "%s#%d", seed, c.variation<<32+c.issued[seed]+1))
}

func uidSeed(at location, dryRun bool) string {
	return fmt.Sprint("uid ", dryRun, at.resource, at.namespace, "/", at.name)
}

// useUID is called once a create is certain, so that one which is refused does not change a later UID.
func (c *Cluster) useUID(at location, dryRun bool) { c.issued[uidSeed(at, dryRun)]++ }

func (c *Cluster) nextUID(at location, dryRun bool) types.UID {
	b := c.draw(uidSeed(at, dryRun))
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // the marks of a version 4 UUID
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16]))
}

func (c *Cluster) newName(r *request, prefix string) string {
	const alphabet, suffixLength, maxPrefix = "bcdfghjklmnpqrstvwxz2456789", 5, 58
	prefix = prefix[:min(len(prefix), maxPrefix)]
	for {
		name := []byte(prefix)
		seed := fmt.Sprint("name ", r.dryRun, r.kind.stored.resource(), r.namespace, "/", prefix)
		random := c.draw(seed)
		c.issued[seed]++
		for _, b := range random[:suffixLength] {
			name = append(name, alphabet[int(b)%len(alphabet)])
		}
		if c.lookup(r.locate(string(name))) == nil {
			return string(name)
		}
	}
}
