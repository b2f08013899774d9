package status

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

func randomObject(random *rand.Rand, depth int) map[string]any {
	object := map[string]any{"always": true}
	for _, key := range []string{"a", "b", "c"} {
		switch choice := random.IntN(4); {
		case choice == 0 && depth > 0:
			object[key] = randomObject(random, depth-1)
		case choice == 1:
			object[key] = random.Int64N(2)
		case choice == 2:
			object[key] = []any{random.Int64N(2)}
		}
	}
	return object
}

func randomStatus(random *rand.Rand) Tree {
	tree := Tree(randomObject(random, 2))
	for _, i := range random.Perm(3)[:random.IntN(4)] {
		tree.SetCondition(metav1.Condition{Type: "ABC"[i : i+1], Status: []metav1.ConditionStatus{"True", "False"}[random.IntN(2)]})
	}
	return tree
}

func TestChangesAndMergePatchesBothLeadToTheTarget(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		from, to := randomStatus(random), randomStatus(random)
		applied := from.Clone()
		applied.Apply(Diff(from, to)...)

		stored, _ := json.Marshal(from)
		patch, _ := json.Marshal(to.MergePatch(from))
		result, err := jsonpatch.MergePatch(stored, patch)
		var patched map[string]any
		if err != nil || utiljson.Unmarshal(result, &patched) != nil {
			t.Fatalf("patch %s: %v", patch, err)
		}
		if len(Diff(applied, to))+len(Diff(patched, to)) > 0 {
			t.Fatalf("from %v to %v: applied %v, patched %v", from, to, applied, patched)
		}
	}
}
