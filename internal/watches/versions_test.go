package watches

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAVersionStoreAgreesWithAMap(t *testing.T) {
	random, want := rand.New(rand.NewPCG(1, 2)), map[client.ObjectKey]string{}
	s := newVersionStore(func(client.ObjectKey) bool { return false })
	for i := range 10_000 {
		key := client.ObjectKey{Namespace: []string{"", "a", "ab"}[random.IntN(3)], Name: fmt.Sprint(random.IntN(500))}
		before := want[key]
		var old client.Object
		if random.IntN(3) == 0 {
			old = s.Remove(key)
			delete(want, key)
		} else {
			want[key] = fmt.Sprint("v/", i) // an aggregated server may hand out any text
			old = s.Put(identity(key, want[key], nil))
		}
		if (old == nil) != (before == "") || old != nil && old.GetResourceVersion() != before || s.versionOf(key) != want[key] {
			t.Fatalf("%v went from %v to %q, want from %q to %q", key, old, s.versionOf(key), before, want[key])
		}
	}
	if keys := s.Keys(); len(keys) != len(want) || !sets.New(keys...).Equal(sets.KeySet(want)) || len(s.buckets)*bucketSize < len(want) {
		t.Errorf("%d keys in %d buckets, want %d", len(keys), len(s.buckets), len(want))
	}
}
