package decode

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/errkit"
	"github.com/ctrlkit/ctrlkit/internal/object"
	"github.com/ctrlkit/ctrlkit/internal/view"
)

// Broken is an object that does not decode.
type Broken struct {
	// Type is what it does not decode into.
	Type reflect.Type
	Meta *metav1.PartialObjectMetadata
	// Err names the field at fault, and not its value.
	Err error
	// Since is when it was last written, as of the first version that was seen not to decode.
	Since time.Time
	// mendedAt is the version at which it decodes again, once that is on its way to the cache.
	mendedAt string
}

func newBroken(kind object.Kind, meta *metav1.PartialObjectMetadata, data []byte, failure error) Broken {
	err := fmt.Errorf("%s %s does not decode into %s and gets no pass until it is corrected: %s: %s", meta.Kind,
		object.Name(client.ObjectKeyFromObject(meta)), kind.Type, locate(kind, data), errkit.BlankQuotes(failure.Error()))
	since := meta.CreationTimestamp.Time
	for _, entry := range meta.ManagedFields {
		if entry.Time != nil && entry.Time.After(since) {
			since = entry.Time.Time
		}
	}
	return Broken{Type: kind.Type, Meta: meta, Err: err, Since: since}
}

// Broken returns the objects that are being kept out of the cache.
func (i *Informers) Broken() (all []Broken) {
	for _, s := range i.all() {
		all = append(all, s.broken.all()...)
	}
	slices.SortFunc(all, func(a, b Broken) int { return strings.Compare(a.Err.Error(), b.Err.Error()) })
	return all
}

// Read runs a read of the cache, and returns the objects of a Go type that it cannot have shown.
func (i *Informers) Read(goType reflect.Type, read func() error) (missed []Broken, err error) {
	for {
		// An object that breaks during the read may be missing from both, so then it is repeated.
		breaks := i.breaks.Load()
		if breaks > 0 {
			missed = slices.DeleteFunc(i.Broken(), func(b Broken) bool { return b.Type != goType })
		}
		if err = read(); breaks == i.breaks.Load() {
			return missed, err
		}
	}
}

// ShortList is the error of a list that has all but the objects that do not decode.
type ShortList []Broken

func (s ShortList) Error() string {
	const most = 5
	var texts []string
	for _, broken := range s[:min(len(s), most)] {
		texts = append(texts, broken.Err.Error())
	}
	if len(s) > most {
		texts = append(texts, fmt.Sprintf("and %d more", len(s)-most))
	}
	return "the list is incomplete: " + strings.Join(texts, "; ")
}

// IsShortList reports whether err is nothing but that.
func IsShortList(err error) bool {
	return errkit.All(err, func(err error) bool {
		_, short := err.(ShortList) //nolint:errorlint // All does the unwrapping
		return short
	})
}

// brokenSet holds the objects that one informer does not get.
type brokenSet struct {
	report func(Broken)
	// breaks counts the objects that have stopped decoding, in all informers of a cache.
	breaks *atomic.Uint64
	// cached is the informer's store.
	cached toolscache.Store
	mu     sync.Mutex
	byKey  map[client.ObjectKey]Broken
	// unconfirmed holds those that the list under way has not shown yet.
	unconfirmed map[client.ObjectKey]Broken
}

func (b *brokenSet) add(broken Broken) {
	b.mu.Lock()
	if b.byKey == nil {
		b.byKey = map[client.ObjectKey]Broken{}
	}
	key := client.ObjectKeyFromObject(broken.Meta)
	if old, known := b.byKey[key]; !known || old.mendedAt != "" {
		b.breaks.Add(1)
	} else if old.Meta.UID == broken.Meta.UID {
		broken.Since = old.Since
	}
	b.byKey[key] = broken
	delete(b.unconfirmed, key)
	b.mu.Unlock()
	b.report(broken)
}

func (b *brokenSet) get(key client.ObjectKey) (Broken, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	broken, ok := b.byKey[key]
	return broken, ok
}

// mend notes that obj decodes. Until the informer has stored it, it stays in the set, or a read
// would find it in neither and take it for deleted.
func (b *brokenSet) mend(obj client.Object) {
	b.mu.Lock()
	defer b.mu.Unlock()
	key := client.ObjectKeyFromObject(obj)
	if broken, known := b.byKey[key]; known {
		broken.mendedAt = obj.GetResourceVersion()
		b.byKey[key] = broken
		delete(b.unconfirmed, key)
	}
}

func (b *brokenSet) all() []Broken {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.byKey, func(key client.ObjectKey, broken Broken) bool {
		stored, exists, _ := b.cached.GetByKey(object.Name(key))
		return exists && object.Covers(stored.(client.Object).GetResourceVersion(), broken.mendedAt)
	})
	return slices.Collect(maps.Values(b.byKey))
}

func (b *brokenSet) remove(key client.ObjectKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.byKey, key)
}

func (b *brokenSet) beginList() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.unconfirmed = maps.Clone(b.byKey)
}

func (b *brokenSet) endList() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for key := range b.unconfirmed {
		delete(b.byKey, key)
	}
	b.unconfirmed = nil
}

// placeholderMark never leaves the process.
const placeholderMark = "ctrlkit.dev/undecodable"

// IsPlaceholder reports whether obj, from a delete event, is only the metadata of
// an object that does not decode.
func IsPlaceholder(obj metav1.Object) bool {
	_, marked := obj.GetAnnotations()[placeholderMark]
	return marked
}

func placeholder(kind object.Kind, meta *metav1.PartialObjectMetadata) (client.Object, error) {
	marked, obj := meta.DeepCopy(), kind.New()
	metav1.SetMetaDataAnnotation(&marked.ObjectMeta, placeholderMark, "")
	data, err := json.Marshal(marked)
	if err != nil {
		return nil, err
	}
	return obj, utiljson.Unmarshal(data, obj)
}

// shieldedInformer tells no handler but the kit's that an object has left the cache
// because it does not decode. The others would take it for deleted.
type shieldedInformer struct {
	toolscache.SharedIndexInformer
	broken *brokenSet
}

func (s shieldedInformer) shield(h toolscache.ResourceEventHandler) toolscache.ResourceEventHandler {
	if view.IsHandler(h) {
		return h
	}
	return toolscache.ResourceEventHandlerDetailedFuncs{AddFunc: h.OnAdd, UpdateFunc: h.OnUpdate, DeleteFunc: func(obj any) {
		if last := view.LastState(obj); last != nil {
			broken, ok := s.broken.get(client.ObjectKeyFromObject(last))
			if IsPlaceholder(last) || ok && broken.Meta.UID == last.GetUID() {
				return
			}
		}
		h.OnDelete(obj)
	}}
}

func (s shieldedInformer) AddEventHandler(h toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	return s.SharedIndexInformer.AddEventHandler(s.shield(h))
}

func (s shieldedInformer) AddEventHandlerWithResyncPeriod(h toolscache.ResourceEventHandler, period time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return s.SharedIndexInformer.AddEventHandlerWithResyncPeriod(s.shield(h), period)
}

func (s shieldedInformer) AddEventHandlerWithOptions(h toolscache.ResourceEventHandler, opts toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return s.SharedIndexInformer.AddEventHandlerWithOptions(s.shield(h), opts)
}

// locate finds the field that does not decode by trying each alone: a custom
// decoder, such as that of a duration, does not say where it was called.
func locate(kind object.Kind, data []byte) string {
	var path []string
	fails := func(path []string, value json.RawMessage) bool {
		for _, key := range slices.Backward(path) {
			value, _ = json.Marshal(map[string]json.RawMessage{key: value}) // value is valid JSON
		}
		return utiljson.Unmarshal(value, kind.New()) != nil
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
