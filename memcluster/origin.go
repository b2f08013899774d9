package memcluster

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/webhook"
)

// origins holds recent clusters as they were when new, by their originKey. They are only ever copied.
var origins = lru.New(8)

// originKey is all that the content of a new cluster depends on. Every
// fake clock starts at the same time, so the runs of one test share a key.
type originKey struct {
	second      int64 // which its objects carry
	noCollector bool
	definitions [sha256.Size]byte
}

// originOf returns the cluster that a new one with these options is a copy of.
func originOf(opts Options) (*Cluster, error) {
	hash := sha256.New()
	for i, crd := range opts.CRDs {
		if crd == nil {
			return nil, fmt.Errorf("memcluster: Options.CRDs[%d] is nil", i)
		}
		data, err := crd.Marshal()
		if err != nil {
			return nil, fmt.Errorf("memcluster: Options.CRDs[%d]: %w", i, err)
		}
		fmt.Fprintf(hash, "%d:%s", len(data), data)
	}
	key := originKey{time.Now().Unix(), opts.NoCollector, [sha256.Size]byte(hash.Sum(nil))}
	if origin, ok := origins.Get(key); ok {
		return origin.(*Cluster), nil
	}
	origin := (&Cluster{version: firstVersion, noCollector: opts.NoCollector}).clone()
	if err := origin.populate(opts.CRDs); err != nil {
		return nil, err
	}
	origins.Add(key, origin)
	return origin, nil
}

func (c *Cluster) populate(crds []*apiextensionsv1.CustomResourceDefinition) error {
	for _, k := range builtinKinds() {
		c.serve(k)
	}
	c.addStandardObjects()
	for _, name := range []string{metav1.NamespaceDefault, corev1.NamespaceNodeLease, metav1.NamespacePublic, metav1.NamespaceSystem} {
		if err := c.seed(namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}); err != nil {
			return fmt.Errorf("memcluster: creating namespace %s: %w", name, err)
		}
	}
	for i, crd := range crds {
		crd = crd.DeepCopy()
		crd.ResourceVersion = "" // it may have been read from another cluster
		if err := c.seed(definitions, crd); err != nil {
			return fmt.Errorf("memcluster: Options.CRDs[%d]: %w", i, err)
		}
		c.settle() // so that the next one can clash with it
	}
	c.settle()
	return nil
}

// clone copies a cluster that has served no request. The two share only records and kinds, which never change.
func (c *Cluster) clone() *Cluster {
	out := &Cluster{
		noCollector: c.noCollector,
		version:     c.version,
		kinds:       make(map[schema.GroupVersionResource]*kind, len(c.kinds)),
		tables:      make(map[schema.GroupResource]*table, len(c.tables)),
		dependents:  map[types.UID]map[location]struct{}{},
		watchers:    map[*watcher]struct{}{},
		issued:      map[string]uint64{},
		tokens:      map[string]token{},
		remains:     map[string]*remains{},
		hooks:       map[schema.GroupResource][]*webhook.Hook{},
	}
	maps.Copy(out.kinds, c.kinds)
	maps.Copy(out.issued, c.issued)
	for uid, dependents := range c.dependents {
		out.dependents[uid] = maps.Clone(dependents)
	}
	for resource, t := range c.tables {
		own := *t
		own.records, own.history = maps.Clone(t.records), slices.Clone(t.history)
		out.tables[resource] = &own
		if resource == services {
			for _, rec := range t.records {
				out.pool.Record(nil, serviceIn(rec))
			}
		}
	}
	return out
}
