package memcluster

import (
	"bytes"
	_ "embed"
	"slices"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// standardJSON holds the objects that kube-apiserver makes when it starts, one a line.
// TestANewClusterHoldsWhatABareServerMakes records them from a real server, and keeps them true.
//
//go:embed standard.jsonl
var standardJSON []byte

// standardRecords are shared by all clusters, since creating them would take longer than most tests.
var standardRecords = sync.OnceValue(func() []*record {
	var records []*record
	kinds := builtinKinds()
	for line := range bytes.Lines(standardJSON) {
		obj := &object{}
		utilruntime.Must(obj.UnmarshalJSON(line))
		k := kinds[slices.IndexFunc(kinds, func(k *kind) bool { return k.gvk == obj.GroupVersionKind() })]
		at := location{k.resource(), obj.GetNamespace(), obj.GetName()}
		obj.SetUID(new(Cluster).nextUID(location{at.resource, at.namespace, "standard " + at.name}, false))
		obj.SetResourceVersion(formatVersion(firstVersion))
		records = append(records, &record{location: at, obj: obj, written: obj, writtenAs: k})
	}
	return records
})

func (c *Cluster) addStandardObjects() {
	for _, rec := range standardRecords() {
		// Many a test runs a controller on all ConfigMaps, and has never met the server's own.
		if rec.obj.GetKind() == "ConfigMap" && !c.noCollector {
			continue
		}
		c.tables[rec.resource].records[rec.key()] = rec
	}
}
