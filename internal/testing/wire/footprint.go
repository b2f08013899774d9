package wire

import (
	"maps"
	"net/http"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// Footprint remembers where clients have written, so that their objects can be
// found without listing every kind. The zero value is ready for use.
type Footprint struct {
	// Observe, if set before use, is told of each write before it is sent.
	Observe func(*http.Request, schema.GroupResource)

	mu     sync.Mutex
	places []Place
	writes int
}

// Place is one resource in one namespace or, with the names that were written there, at cluster scope.
type Place struct {
	Resource  schema.GroupVersionResource
	Namespace string
	Names     sets.Set[string]
}

// Wrap returns a copy of cfg whose writes are noted.
func (f *Footprint) Wrap(cfg *rest.Config) *rest.Config {
	cfg = rest.CopyConfig(cfg)
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return &tracker{footprint: f, next: next} })
	return cfg
}

// Places returns the places in the order of their first writes. A resource
// that was written in several versions is given in one.
func (f *Footprint) Places() []Place {
	f.mu.Lock()
	defer f.mu.Unlock()
	places := slices.Clone(f.places)
	for i := range places {
		places[i].Names = maps.Clone(places[i].Names)
	}
	return places
}

// Include adds places as if they had been written.
func (f *Footprint) Include(places []Place) {
	for _, p := range places {
		f.note(p.Resource, p.Namespace, "")
	}
}

// Writes counts the writes so far.
func (f *Footprint) Writes() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.writes
}

func (f *Footprint) note(resource schema.GroupVersionResource, namespace, name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.writes++
	for _, p := range f.places {
		if p.Namespace == namespace && p.Resource.GroupResource() == resource.GroupResource() {
			p.Names.Insert(name)
			return
		}
	}
	f.places = append(f.places, Place{Resource: resource, Namespace: namespace, Names: sets.New(name)})
}

type tracker struct {
	footprint *Footprint
	next      http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the transport below, to close its connections.
func (t *tracker) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t *tracker) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodGet {
		return t.next.RoundTrip(req)
	}
	info, err := paths.NewRequestInfo(req)
	if err != nil || !info.IsResourceRequest || Housekeeping(info.APIGroup, info.Resource) {
		return t.next.RoundTrip(req)
	}
	r := Request{Namespace: info.Namespace}
	if info.Namespace == "" || info.Resource == "namespaces" {
		if r, req, err = describe(req); err != nil {
			return nil, err
		}
	}
	t.footprint.note(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource}, r.Namespace, r.Name)
	if t.footprint.Observe != nil {
		t.footprint.Observe(req, schema.GroupResource{Group: info.APIGroup, Resource: info.Resource})
	}
	return t.next.RoundTrip(req)
}
