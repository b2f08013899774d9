// Package tolerant keeps objects that do not decode out of a typed informer, which
// would otherwise stop for all objects at the first such one.
//
// It filters the informer's responses on the wire. The source that a cache hands
// out hides its namespace and selectors, so it cannot be rebuilt as an
// unstructured one without losing the author's cache options.
package tolerant

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/redact"
)

// Broken is an object that does not decode.
type Broken struct {
	Meta *metav1.PartialObjectMetadata
	// Err names the field at fault, and not its value.
	Err error
}

// Filter guards the informers of one Go type.
type Filter struct {
	// Type is the pointer type that objects must decode into.
	Type reflect.Type
	// Report is called for each version of an object that is held back.
	Report func(Broken)

	mu sync.Mutex
	// broken is kept per informer, since each starts afresh on its own.
	broken []map[client.ObjectKey]Broken
}

// Install makes a cache built from opts use the filter. opts must have an
// HTTPClient and a NewInformer.
func (f *Filter) Install(opts *cache.Options) {
	httpClient := *opts.HTTPClient
	if httpClient.Transport == nil {
		httpClient.Transport = http.DefaultTransport
	}
	httpClient.Transport = transport{httpClient.Transport}
	opts.HTTPClient = &httpClient

	newInformer := opts.NewInformer
	opts.NewInformer = func(source toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		if reflect.TypeOf(example) == f.Type {
			source = f.mark(toolscache.ToListerWatcherWithContext(source))
		}
		return newInformer(source, example, resync, indexers)
	}
}

// mark tags the requests of source, so that the transport filters them and no others.
func (f *Filter) mark(source toolscache.ListerWatcherWithContext) toolscache.ListerWatcher {
	s := &sieve{filter: f, broken: map[client.ObjectKey]Broken{}}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broken = append(f.broken, s.broken)
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			if opts.Continue == "" {
				s.reset()
			}
			return source.ListWithContext(context.WithValue(ctx, sieveKey{}, s), opts)
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			if opts.SendInitialEvents != nil && *opts.SendInitialEvents {
				s.reset()
			}
			return source.WatchWithContext(context.WithValue(ctx, sieveKey{}, s), opts)
		},
	}
}

// All returns the objects that are being held back.
func (f *Filter) All() (all []Broken) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, broken := range f.broken {
		all = slices.AppendSeq(all, maps.Values(broken))
	}
	return all
}

// Err returns why the object under key is held back, or nil.
func (f *Filter) Err(key client.ObjectKey) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, broken := range f.broken {
		if b, ok := broken[key]; ok {
			return b.Err
		}
	}
	return nil
}

// sieve is the filter's part for one informer.
type sieve struct {
	filter *Filter
	broken map[client.ObjectKey]Broken
}

func (s *sieve) reset() {
	s.filter.mu.Lock()
	defer s.filter.mu.Unlock()
	clear(s.broken)
}

// holdBack returns the metadata of an object that does not decode, and nil for
// one that does.
func (s *sieve) holdBack(data []byte, deleted bool) *metav1.PartialObjectMetadata {
	obj := s.filter.newObject()
	failure := utiljson.Unmarshal(data, obj)
	if failure == nil {
		s.note(client.ObjectKeyFromObject(obj), nil)
		return nil
	}
	meta := &metav1.PartialObjectMetadata{}
	if utiljson.Unmarshal(data, meta) != nil {
		return nil // not an object at all: for the informer to report
	}
	key := client.ObjectKeyFromObject(meta)
	if deleted {
		s.note(key, nil)
		return meta
	}
	err := fmt.Errorf("%s %s does not decode into %s and gets no pass until it is corrected: %s: %s", meta.Kind,
		toolscache.ObjectName(key), s.filter.Type, s.filter.locate(data), redact.Quotes(failure.Error()))
	broken := Broken{Meta: meta, Err: err}
	s.note(key, &broken)
	s.filter.Report(broken)
	return meta
}

func (s *sieve) note(key client.ObjectKey, broken *Broken) {
	s.filter.mu.Lock()
	defer s.filter.mu.Unlock()
	if broken == nil {
		delete(s.broken, key)
	} else {
		s.broken[key] = *broken
	}
}

func (f *Filter) newObject() client.Object {
	return reflect.New(f.Type.Elem()).Interface().(client.Object)
}

// locate finds the field that does not decode by trying each alone: a custom
// decoder, such as that of a duration, does not say where it was called.
func (f *Filter) locate(data []byte) string {
	var path []string
	fails := func(path []string, value json.RawMessage) bool {
		for _, key := range slices.Backward(path) {
			value, _ = json.Marshal(map[string]json.RawMessage{key: value}) // value is valid JSON
		}
		return utiljson.Unmarshal(value, f.newObject()) != nil
	}
	for {
		var fields map[string]json.RawMessage
		if json.Unmarshal(data, &fields) != nil || fails(path, json.RawMessage("{}")) {
			return strings.Join(path, ".")
		}
		keys := slices.Sorted(maps.Keys(fields))
		i := slices.IndexFunc(keys, func(key string) bool { return fails(append(path, key), fields[key]) })
		if i < 0 {
			return strings.Join(path, ".")
		}
		path, data = append(path, keys[i]), fields[keys[i]]
	}
}
