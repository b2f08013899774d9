package view

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/discovery"
	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
)

// tracked is what the readers of one object share. The store's lock guards it.
type tracked struct {
	readers sets.Set[types.UID]
	// copies holds the entry's version in each Go type that was asked for.
	copies []client.Object
	// former is a copy of the version before. It is kept only once a visit has asked what has changed.
	former      client.Object
	keepsFormer bool
	// reading makes concurrent readers share one read.
	reading chan struct{}
}

// outdate drops the copies, since the object has changed.
func (t *tracked) outdate() {
	if t.keepsFormer && len(t.copies) > 0 {
		t.former = t.copies[0]
	}
	t.copies = nil
}

// formerOf returns the copy of a tracked object from before its last change, or nil.
func (s *store) formerOf(name string) client.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[name]; e != nil {
		e.tracked.keepsFormer = true
		return e.tracked.former
	}
	return nil
}

// Track reads one object, and has the listener told of its changes until the end of the reader's next
// visit. The copy is no older than the version that atLeast returns for it, if any.
//
// Only the metadata of the kind is watched, and the few objects that are asked for are read when their
// version moves. An informer would hold every ConfigMap of the cluster for the sake of one, and a watch
// for each object would not scale to many.
func (r *Visit) Track(ctx context.Context, ref Ref, atLeast map[Ref]string, into client.Object) error {
	if ref.Key.Name == "" {
		return fmt.Errorf("the key of the %s has no name", ref.Kind.Kind)
	}
	mapping, err := r.Kinds.Mapping(ctx, ref.Kind)
	if err != nil {
		return err
	}
	if !discovery.IsNamespaced(mapping) {
		ref.Key.Namespace = ""
	} else if ref.Key.Namespace == "" {
		return fmt.Errorf("%s is a namespaced kind: give the key of %q a namespace", ref.Kind.Kind, ref.Key.Name)
	}
	name, version := object.Name(ref.Key), ""
	defer func() { r.Seen.MarkRead(ref.String(), version) }()
	// The lease comes before the read, so that no change falls between the two.
	src, err := r.Select("track", ref.Kind, func() Query { return Query{MetadataOnly: true, Namespaces: r.Namespaces} }).reach(ctx, r.Reader, ref.Key.Namespace, name)
	r.renew(lease{src, name})
	if err != nil {
		return err
	}
	kind := object.Kind{GVK: ref.Kind, Type: reflect.TypeOf(into)}
	obj, err := src.store.read(ctx, name, kind.Type, atLeast[ref], func() (client.Object, error) {
		fresh := kind.New()
		return fresh, errkit.RedactReply(r.Server.Get(ctx, ref.Key, fresh))
	})
	if err != nil {
		return err
	}
	if obj == nil {
		return apierrors.NewNotFound(mapping.Resource.GroupResource(), ref.Key.Name)
	}
	version = obj.GetResourceVersion()
	if r.OnChange != nil {
		if former := src.store.formerOf(name); reflect.TypeOf(former) == kind.Type {
			r.OnChange(ref, former, obj)
		}
	}
	object.Assign(into, kind.Copy(obj))
	return nil
}

// read returns a tracked object in one Go type, from get if the store lacks it. It is nil if there is none.
func (s *store) read(ctx context.Context, name string, goType reflect.Type, atLeast string, get func() (client.Object, error)) (client.Object, error) {
	e, obj, known := s.lookUp(name, goType, atLeast)
	if known {
		return obj, nil
	}
	select {
	case e.tracked.reading <- struct{}{}:
		defer func() { <-e.tracked.reading }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if _, obj, known = s.lookUp(name, goType, atLeast); known {
		return obj, nil
	}
	obj, err := get()
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if version := obj.GetResourceVersion(); e.version == "" || isNewer(version, e.version) && s.isAhead(name, version) {
		e.version, e.gone = version, false
		e.tracked.outdate()
	}
	if e.version == obj.GetResourceVersion() && !e.gone {
		e.tracked.copies = append(e.tracked.copies, obj)
	}
	return obj, nil
}

func (s *store) lookUp(name string, goType reflect.Type, atLeast string) (e *entry, obj client.Object, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e = s.entries[name]; e == nil {
		return nil, nil, true // the visit has ended
	}
	if atLeast != "" && !object.Covers(e.version, atLeast) {
		return e, nil, false
	}
	if i := slices.IndexFunc(e.tracked.copies, func(c client.Object) bool { return reflect.TypeOf(c) == goType }); i >= 0 {
		return e, e.tracked.copies[i], true
	}
	return e, nil, e.gone
}
