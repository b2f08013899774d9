package memcluster_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/ctrlkit/ctrlkit/internal/testing/expect"
)

var objects = flag.Int("objects", 12, "how many random objects of each kind to compare")

type part = map[string]any

// parts describes objects as a base with any of the valid parts, and perhaps an invalid one, laid over it.
type parts struct {
	PodSpec        string
	Base           part
	Valid, Invalid []part
}

// overlay merges maps and joins lists. A null removes a field.
func overlay(base, top part) part {
	merged := part{}
	maps.Copy(merged, base)
	for name, value := range top {
		switch value := value.(type) {
		case nil:
			delete(merged, name)
		case part:
			below, _ := merged[name].(part)
			merged[name] = overlay(below, value)
		case []any:
			below, _ := merged[name].([]any)
			merged[name] = append(slices.Clone(below), value...)
		default:
			merged[name] = value
		}
	}
	return merged
}

func nest(path string, inner part) part {
	for _, name := range slices.Backward(strings.Split(path, ".")) {
		inner = part{name: inner}
	}
	return inner
}

func loadParts[T any](t *testing.T, name string) (loaded T) {
	data, err := os.ReadFile("testdata/parts/" + name + ".yaml")
	expect.NoError(t, err)
	expect.NoError(t, yaml.UnmarshalStrict(data, &loaded))
	return loaded
}

// levels holds the parts of a kind and, if it has a Pod's spec, those of that spec and of its first container.
type levels []parts

// build lays the chosen parts of each level over its base.
func (l levels) build(choose func(level int) []part) part {
	var inner part
	for level, p := range slices.Backward(l) {
		obj := overlay(p.Base, inner)
		for _, each := range choose(level) {
			obj = overlay(obj, each)
		}
		switch inner = obj; level {
		case 2:
			inner = part{"containers": []any{obj}}
		case 1:
			inner = nest(l[0].PodSpec, obj)
		}
	}
	return inner
}

// forEachKind runs body on both clusters, and has the fields that a refusal names compared too.
func forEachKind(t *testing.T, body func(*api, resource, levels)) {
	t.Parallel()
	kinds := loadParts[map[string]parts](t, "workloads")
	maps.Copy(kinds, loadParts[map[string]parts](t, "others"))
	inPod := levels{loadParts[parts](t, "pod"), loadParts[parts](t, "container")}
	for id, p := range kinds {
		apiVersion, kind, _ := strings.Cut(id, " ")
		plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(apiVersion, kind))
		r := namespaced(apiVersion, kind, plural.Resource)
		if slices.Contains(strings.Fields("PersistentVolume Node PriorityClass StorageClass ClusterRoleBinding MutatingWebhookConfiguration"), kind) {
			r = clusterScoped(apiVersion, kind, plural.Resource)
		}
		l := levels{p}
		if p.PodSpec != "" {
			l = append(l, inPod...)
		}
		t.Run(kind, func(t *testing.T) {
			conform(t, func(a *api) {
				a.blame = true
				body(a, r, l)
			})
		})
	}
}

func (a *api) encode(r resource, name string, obj part) string {
	data, err := json.Marshal(overlay(part{"apiVersion": r.apiVersion, "kind": r.kind, "metadata": part{"name": name}}, obj))
	expect.NoError(a, err)
	return string(data)
}

func TestEachPartAloneIsStoredOrRefusedAlike(t *testing.T) {
	forEachKind(t, func(a *api, r resource, l levels) {
		for level, p := range l {
			if level > 0 && r.kind != "Pod" {
				break // the random objects try these in templates
			}
			for i, alone := range slices.Concat(p.Valid, p.Invalid) {
				obj := l.build(func(at int) []part { return map[int][]part{level: {alone}}[at] })
				got := a.do("POST", r.at("?dryRun=All"), runtime.ContentTypeJSON, a.encode(r, a.namespace, obj))
				if valid := i < len(p.Valid); valid != (got.code == 201) || got.code == 400 {
					a.Errorf("%v is listed with valid=%t, and got %d: %.500s", alone, valid, got.code, got.data)
				}
			}
		}
	})
}

// TestRandomObjectsAreStoredOrRefusedAlike also replaces and applies, which finds the immutable fields.
func TestRandomObjectsAreStoredOrRefusedAlike(t *testing.T) {
	forEachKind(t, func(a *api, r resource, l levels) {
		random := rand.New(rand.NewPCG(uint64(*seeds), uint64(len(r.path)))) // -seeds also picks the series
		choose := func(level int) (chosen []part) {
			for _, valid := range l[level].Valid {
				if random.IntN(5) == 0 {
					chosen = append(chosen, valid)
				}
			}
			if invalid := l[level].Invalid; len(invalid) > 0 && random.IntN(3*len(l)) == 0 {
				chosen = append(chosen, invalid[random.IntN(len(invalid))])
			}
			return chosen
		}
		codes := map[int]int{}
		for i := range min(*objects, *objects*len(l)*len(l[0].Valid)/4) {
			name := fmt.Sprint(a.namespace, "-", i)
			chosen := [][]part{}
			for level := range l {
				chosen = append(chosen, choose(level))
			}
			body := func() string { return a.encode(r, name, l.build(func(level int) []part { return chosen[level] })) }
			created := a.do("POST", r.path, runtime.ContentTypeJSON, body())
			codes[created.code]++
			level := random.IntN(len(l))
			chosen[level] = choose(level)
			switch replace := random.IntN(2) == 0; {
			case created.code != 201:
			case replace:
				codes[a.do("PUT", r.at(name), runtime.ContentTypeJSON, strings.Replace(body(), `"name":"`+name+`"`, fmt.Sprintf(`"name":%q,"resourceVersion":%q`, name, created.version()), 1)).code]++
			default:
				codes[a.do("PATCH", r.at(name+"?fieldManager=us&force=true"), applyPatch, body()).code]++
			}
		}
		a.Logf("answers by status code: %v", codes)
		if len(l) > 1 && (codes[201] == 0 || codes[422] == 0) {
			a.Errorf("the objects are too one-sided to show anything: %v", codes)
		}
	})
}
