package watches

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// Ref names a tracked object, which need not exist.
type Ref struct {
	Kind schema.GroupVersionKind
	Key  client.ObjectKey
}

func (r Ref) String() string { return r.Kind.String() + " " + r.Key.String() }

// Name writes r for people, as "Kind namespace/name".
func (r Ref) Name() string { return r.Kind.Kind + " " + object.Name(r.Key) }

// Tracker serves Request.Track for one controller.
//
// It watches only the names and versions of a kind, and reads the contents of the
// few objects that are asked for when their version moves. An ordinary informer
// would hold every ConfigMap of the cluster for the sake of one, and a watch per
// object would not scale to many.
type Tracker struct {
	Pool   *Pool
	Reader client.Reader
	// Confined keeps every watch to one namespace.
	Confined bool
	// Wake is called for each parent that has read an object that changed.
	Wake func(parent types.UID, changed Ref, event Event)

	mu       sync.Mutex
	objects  map[Ref]*tracked
	byParent map[types.UID][]*tracked
	// narrow holds the kinds that may be watched in some namespaces but not in all.
	narrow sync.Map
}

// tracked is one object that passes read. With thousands of them, a pass spends its time
// fetching memory, so reading a current copy follows as few pointers as it can.
type tracked struct {
	ref     Ref
	parents sets.Set[types.UID]
	// lastParent is one of parents, or empty.
	lastParent types.UID
	// lock makes concurrent passes share one read.
	lock chan struct{}
	// copies leads to one for each Go type that was asked for. Only the holder of lock replaces it.
	copies atomic.Pointer[trackedCopy]
	// rewinds counts the events that may have undone what was read.
	rewinds atomic.Uint32
}

// trackedCopy is one read of a tracked object, and never changes.
type trackedCopy struct {
	obj client.Object
	// readAt is the version that the informer had then, and rewinds the count.
	readAt  string
	rewinds uint32
	next    *trackedCopy
}

func (c *trackedCopy) as(goType reflect.Type) *trackedCopy {
	for c != nil && reflect.TypeOf(c.obj) != goType {
		c = c.next
	}
	return c
}

func (c *trackedCopy) without(goType reflect.Type) *trackedCopy {
	if c == nil {
		return nil
	}
	if reflect.TypeOf(c.obj) == goType {
		return c.next
	}
	kept := *c
	kept.next = c.next.without(goType)
	return &kept
}

// serves reports whether the copy is still current now that the informer has version.
// Being newer is not enough: after a restore of etcd, versions go back.
func (c *trackedCopy) serves(version string, rewinds uint32) bool {
	if c == nil {
		return false
	}
	own := c.obj.GetResourceVersion()
	ahead := object.Covers(own, version) && object.Covers(version, c.readAt)
	return own == version || ahead && rewinds == c.rewinds
}

// Get reads the object under key for parent, and returns what it now tracks. The copy is
// no older than the version that known has for it, if any.
func (t *Tracker) Get(ctx context.Context, parent types.UID, ref Ref, known map[Ref]string, into client.Object) (Ref, error) {
	if ref.Key.Name == "" {
		return ref, fmt.Errorf("the key of the %s has no name", ref.Kind.Kind)
	}
	mapping, err := t.Pool.Mapping(ctx, ref.Kind)
	if err != nil {
		return ref, err
	}
	if !IsNamespaced(mapping) {
		ref.Key.Namespace = ""
	} else if ref.Key.Namespace == "" {
		return ref, fmt.Errorf("%s is a namespaced kind: give the key of %q a namespace", ref.Kind.Kind, ref.Key.Name)
	}
	// Before the read, so that no change falls between the two.
	watched := t.add(parent, ref)
	store, err := t.store(ctx, ref)
	if err != nil {
		return ref, err
	}
	version := known[ref]
	if cached := store.versionOf(ref.Key); cached != "" && !object.Covers(version, cached) {
		version = cached
	}
	if version == "" {
		return ref, apierrors.NewNotFound(mapping.Resource.GroupResource(), ref.Key.Name)
	}
	return ref, watched.read(ctx, t.Reader, version, into)
}

func (o *tracked) read(ctx context.Context, reader client.Reader, wanted string, into client.Object) error {
	kind := object.Kind{GVK: o.ref.Kind, Type: reflect.TypeOf(into)}
	kept := o.copies.Load().as(kind.Type)
	if !kept.serves(wanted, o.rewinds.Load()) {
		var err error
		if kept, err = o.refresh(ctx, reader, kind, wanted); err != nil {
			return err
		}
	}
	object.Assign(into, kind.Copy(kept.obj))
	return nil
}

func (o *tracked) refresh(ctx context.Context, reader client.Reader, kind object.Kind, wanted string) (*trackedCopy, error) {
	select {
	case o.lock <- struct{}{}:
		defer func() { <-o.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	copies, rewinds := o.copies.Load(), o.rewinds.Load()
	if kept := copies.as(kind.Type); kept.serves(wanted, rewinds) {
		return kept, nil
	}
	fresh := &trackedCopy{obj: kind.New(), readAt: wanted, rewinds: rewinds, next: copies.without(kind.Type)}
	if err := reader.Get(ctx, o.ref.Key, fresh.obj); err != nil {
		return nil, errkit.RedactReply(err)
	}
	o.copies.Store(fresh)
	return fresh, nil
}

// store returns the versions of ref's kind: in all namespaces where that is
// allowed, which takes one watch however many are asked for.
func (t *Tracker) store(ctx context.Context, ref Ref) (*versionStore, error) {
	kind := ref.Kind
	open := func() (*versionStore, func(Event)) {
		return newVersionStore(func(key client.ObjectKey) bool { return t.isTracked(Ref{Kind: kind, Key: key}) }), func(event Event) { t.changed(kind, event) }
	}
	spec := Spec{Kind: ref.Kind, MetadataOnly: true}
	if _, narrow := t.narrow.Load(ref.Kind); !narrow && !t.Confined {
		store, _, err := Get(ctx, t.Pool, ref.String(), spec, open)
		if !apierrors.IsForbidden(err) || ref.Key.Namespace == "" {
			return store, err
		}
	}
	spec.Namespace = ref.Key.Namespace
	store, _, err := Get(ctx, t.Pool, ref.String(), spec, open)
	if err == nil {
		t.narrow.Store(ref.Kind, true)
	} else if apierrors.IsForbidden(err) {
		t.narrow.Delete(ref.Kind)
	}
	return store, err
}

func (t *Tracker) isTracked(ref Ref) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.objects[ref] != nil
}

func (t *Tracker) changed(kind schema.GroupVersionKind, event Event) {
	if event.Initial {
		return // every read of this store comes later
	}
	ref := Ref{Kind: kind, Key: client.ObjectKeyFromObject(event.Object())}
	var parents []types.UID
	t.mu.Lock()
	if watched := t.objects[ref]; watched != nil {
		parents = watched.parents.UnsortedList()
		if event.Rewound {
			watched.rewinds.Add(1)
		}
	}
	t.mu.Unlock()
	for _, parent := range parents {
		t.Wake(parent, ref, event)
	}
}

func (t *Tracker) add(parent types.UID, ref Ref) *tracked {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.objects == nil {
		t.objects, t.byParent = map[Ref]*tracked{}, map[types.UID][]*tracked{}
	}
	o := t.objects[ref]
	if o == nil {
		o = &tracked{ref: ref, parents: sets.New[types.UID](), lock: make(chan struct{}, 1)}
		t.objects[ref] = o
	}
	if o.lastParent != parent && !o.parents.Has(parent) {
		o.parents.Insert(parent)
		t.byParent[parent] = append(t.byParent[parent], o)
	}
	o.lastParent = parent
	return o
}

// Retain stops tracking for parent all but the given objects.
func (t *Tracker) Retain(parent types.UID, keep sets.Set[Ref]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := slices.DeleteFunc(t.byParent[parent], func(o *tracked) bool {
		if keep.Has(o.ref) {
			return false
		}
		o.lastParent = ""
		if o.parents.Delete(parent).Len() == 0 {
			delete(t.objects, o.ref)
			t.Pool.Release(o.ref.String())
		}
		return true
	})
	if len(kept) == 0 {
		delete(t.byParent, parent)
	} else {
		t.byParent[parent] = kept
	}
}
