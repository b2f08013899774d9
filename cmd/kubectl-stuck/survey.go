package main

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

// survey is one run: which objects it is about, and what it has seen of them.
type survey struct {
	*cluster
	opts  *options
	index *index
	// kind is nil for all kinds, and namespace is empty for all namespaces or none.
	kind      *kind
	namespace string

	// path has the objects from a root down to the one that is being explained.
	path  []ledger.Ref
	shown map[ledger.Ref]bool
	// apiServices has the answer for each silent API that has been looked up, and nil if there was none.
	apiServices map[schema.GroupVersion]*unstructured.Unstructured
}

func newSurvey(c *cluster, opts *options) (*survey, error) {
	s := &survey{cluster: c, opts: opts, shown: map[ledger.Ref]bool{}, apiServices: map[schema.GroupVersion]*unstructured.Unstructured{}}
	if opts.kind != "" {
		var err error
		if s.kind, err = c.resolve(opts.kind); err != nil {
			return nil, err
		}
	}
	switch {
	case s.kind == nil && opts.namespaceGiven:
		s.namespace = opts.namespace
	case s.kind == nil:
	case !s.kind.resource.Namespaced && opts.namespaceGiven && opts.release != "":
		return nil, fmt.Errorf("%s have no namespace, so -n would not narrow the release: leave it out, and name the objects to release only some", s.kind)
	case !s.kind.resource.Namespaced:
	case opts.allNamespaces && len(opts.names) > 0:
		return nil, fmt.Errorf("a name does not go with -A, since %s have a namespace: give it with -n", s.kind)
	case !opts.allNamespaces:
		s.namespace = opts.namespace
	}
	s.index = &index{reader: c.client, home: s.namespace, fallback: opts.namespace, byKind: map[*kind]*listing{}}
	if s.kind != nil && s.kind.is(namespaceKind) && len(opts.names) == 1 {
		s.index.home, s.index.fallback = opts.names[0], opts.names[0]
	}
	return s, nil
}

// scope says where the survey looks, for the end of a sentence.
func (s *survey) scope() string {
	if s.namespace == "" {
		return "in the cluster"
	}
	return "in the namespace " + s.namespace
}

// targets returns the objects that the command line names, or else all of its kind.
func (s *survey) targets(ctx context.Context) (found []*object, err error) {
	if len(s.opts.names) == 0 {
		l := s.index.list(ctx, s.namespace, s.kind)[0]
		if !l.covers(s.namespace) {
			return nil, fmt.Errorf("%w; narrow it with -n or a name, or ask as a user who can list them", l.err)
		}
		return slices.Clone(l.in(s.namespace)), nil
	}
	for _, name := range s.opts.names {
		o, err := s.get(ctx, s.kind, client.ObjectKey{Namespace: s.namespace, Name: name})
		if apierrors.IsNotFound(err) {
			return nil, fmt.Errorf("%w %s: it has gone, or the name or namespace is wrong", err, s.scope())
		} else if err != nil {
			return nil, err
		}
		found = append(found, o)
	}
	return found, nil
}

func (s *survey) get(ctx context.Context, k *kind, key client.ObjectKey) (*object, error) {
	live := k.blank()
	if err := s.client.Get(ctx, key, live); err != nil {
		return nil, err
	}
	return newObject(k, live), nil
}

// everythingTerminating leaves out what is in a terminating namespace, which is shown under that.
func (s *survey) everythingTerminating(ctx context.Context) (found []*object) {
	kinds := s.kindsWhere(func(k *kind) bool { return k.resource.Namespaced || s.namespace == "" })
	for _, l := range s.index.list(ctx, s.namespace, kinds...) {
		found = append(found, onlyTerminating(l.in(s.namespace))...)
	}
	leaving := map[string]bool{}
	for _, o := range found {
		if o.kind.is(namespaceKind) {
			leaving[o.Name] = true
		}
	}
	return slices.DeleteFunc(found, func(o *object) bool { return leaving[o.Namespace] })
}

func onlyTerminating(objects []*object) []*object {
	return slices.DeleteFunc(slices.Clone(objects), func(o *object) bool { return !o.terminating() })
}

// roots returns the objects that the trees begin with.
func (s *survey) roots(ctx context.Context) ([]*object, error) {
	if s.kind != nil {
		found, err := s.targets(ctx)
		if len(s.opts.names) == 0 {
			found = onlyTerminating(found)
		}
		return found, err
	}
	if namespaces, err := s.resolve("namespaces"); err == nil && s.namespace != "" {
		// A user who is confined to a namespace may not be allowed to read it, and still gets what is in it.
		switch o, err := s.get(ctx, namespaces, client.ObjectKey{Name: s.namespace}); {
		case apierrors.IsNotFound(err):
			return nil, fmt.Errorf("%w: it has gone, or the name is wrong", err)
		case err == nil && o.terminating():
			return []*object{o}, nil
		}
	}
	return s.everythingTerminating(ctx), nil
}
