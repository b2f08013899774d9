// Package track remembers which parents have read which objects.
//
// It watches only the names and versions of a kind, and reads the contents of the
// few objects that are asked for when their version moves. An ordinary informer
// would hold every ConfigMap of the cluster for the sake of one, and a watch per
// object would not scale to many.
package track

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/informers"
	"github.com/ctrlkit/ctrlkit/internal/redact"
	"github.com/ctrlkit/ctrlkit/internal/version"
)

// Ref names a tracked object, which need not exist.
type Ref struct {
	Kind schema.GroupVersionKind
	Key  client.ObjectKey
}

func (r Ref) String() string { return r.Kind.String() + " " + r.Key.String() }

// Tracker serves Request.Track for one controller.
type Tracker struct {
	Pool   *informers.Pool
	Reader client.Reader
	// Confined keeps every watch to one namespace.
	Confined bool
	// Wake is called for each parent that has read an object that changed.
	Wake func(parent types.UID, changed Ref, resourceVersion string)

	mu       sync.Mutex
	objects  map[Ref]*tracked
	byParent map[types.UID]sets.Set[Ref]
	// narrow holds the kinds that may be watched in some namespaces but not in all.
	narrow sync.Map
}

type tracked struct {
	parents sets.Set[types.UID]
	// lock makes concurrent passes share one read. It guards copies.
	lock   chan struct{}
	copies map[reflect.Type]client.Object
}

// Get reads the object under key for parent, and returns what it now tracks.
func (t *Tracker) Get(ctx context.Context, parent types.UID, ref Ref, into client.Object) (Ref, error) {
	if ref.Key.Name == "" {
		return ref, fmt.Errorf("the key of the %s has no name", ref.Kind.Kind)
	}
	mapping, err := informers.Mapping(t.Pool.Mapper, ref.Kind)
	if err != nil {
		return ref, err
	}
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		ref.Key.Namespace = ""
	} else if ref.Key.Namespace == "" {
		return ref, fmt.Errorf("%s is a namespaced kind: give the key of %q a namespace", ref.Kind.Kind, ref.Key.Name)
	}
	// Before the read, so that no change falls between the two.
	object := t.add(parent, ref)
	store, err := t.store(ctx, ref)
	if err != nil {
		return ref, err
	}
	item, exists, err := store.GetByKey(toolscache.ObjectName(ref.Key).String())
	if err != nil {
		return ref, err
	}
	if !exists {
		return ref, apierrors.NewNotFound(mapping.Resource.GroupResource(), ref.Key.Name)
	}
	return ref, object.read(ctx, t.Reader, ref, item.(client.Object).GetResourceVersion(), into)
}

func (o *tracked) read(ctx context.Context, reader client.Reader, ref Ref, wanted string, into client.Object) error {
	select {
	case o.lock <- struct{}{}:
		defer func() { <-o.lock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	goType := reflect.TypeOf(into)
	held := o.copies[goType]
	if held == nil || !version.Covers(held.GetResourceVersion(), wanted) {
		held = reflect.New(goType.Elem()).Interface().(client.Object)
		held.GetObjectKind().SetGroupVersionKind(ref.Kind)
		if err := reader.Get(ctx, ref.Key, held); err != nil {
			return redact.Reply(err)
		}
		held.GetObjectKind().SetGroupVersionKind(ref.Kind)
		o.copies[goType] = held
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(held.DeepCopyObject()).Elem())
	return nil
}

// store returns the versions of ref's kind: in all namespaces where that is
// allowed, which takes one watch however many are asked for.
func (t *Tracker) store(ctx context.Context, ref Ref) (toolscache.Store, error) {
	setup := func(informer toolscache.SharedIndexInformer) error {
		if err := informer.SetTransform(keepIdentity); err != nil {
			return err
		}
		_, err := informer.AddEventHandler(informers.Handler(func(event informers.Event) { t.changed(ref.Kind, event) }))
		return err
	}
	spec := informers.Spec{Kind: ref.Kind, MetadataOnly: true}
	if _, narrow := t.narrow.Load(ref.Kind); !narrow && !t.Confined {
		store, err := t.Pool.Get(ctx, spec, setup)
		if !apierrors.IsForbidden(err) || ref.Key.Namespace == "" {
			return store, err
		}
	}
	spec.Namespace = ref.Key.Namespace
	store, err := t.Pool.Get(ctx, spec, setup)
	if err == nil {
		t.narrow.Store(ref.Kind, true)
	} else if apierrors.IsForbidden(err) {
		t.narrow.Delete(ref.Kind)
	}
	return store, err
}

// keepIdentity drops annotations and managed fields, which can be as large as the object.
func keepIdentity(item any) (any, error) {
	if obj, ok := item.(*metav1.PartialObjectMetadata); ok {
		obj.ObjectMeta = metav1.ObjectMeta{Name: obj.Name, Namespace: obj.Namespace, UID: obj.UID, ResourceVersion: obj.ResourceVersion}
	}
	return item, nil
}

func (t *Tracker) changed(kind schema.GroupVersionKind, event informers.Event) {
	if event.Initial {
		return // every read of this store comes later
	}
	ref := Ref{Kind: kind, Key: client.ObjectKeyFromObject(event.Object())}
	var parents []types.UID
	t.mu.Lock()
	if object := t.objects[ref]; object != nil {
		parents = object.parents.UnsortedList()
	}
	t.mu.Unlock()
	for _, parent := range parents {
		t.Wake(parent, ref, event.Version())
	}
}

func (t *Tracker) add(parent types.UID, ref Ref) *tracked {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.objects == nil {
		t.objects, t.byParent = map[Ref]*tracked{}, map[types.UID]sets.Set[Ref]{}
	}
	if t.objects[ref] == nil {
		t.objects[ref] = &tracked{parents: sets.New[types.UID](), lock: make(chan struct{}, 1), copies: map[reflect.Type]client.Object{}}
	}
	if t.byParent[parent] == nil {
		t.byParent[parent] = sets.New[Ref]()
	}
	t.byParent[parent].Insert(ref)
	t.objects[ref].parents.Insert(parent)
	return t.objects[ref]
}

// Retain stops tracking for parent all but the given objects.
func (t *Tracker) Retain(parent types.UID, keep ...Ref) {
	t.mu.Lock()
	defer t.mu.Unlock()
	refs := t.byParent[parent]
	for ref := range refs {
		if slices.Contains(keep, ref) {
			continue
		}
		delete(refs, ref)
		if t.objects[ref].parents.Delete(parent).Len() == 0 {
			delete(t.objects, ref)
		}
	}
	if len(refs) == 0 {
		delete(t.byParent, parent)
	}
}
