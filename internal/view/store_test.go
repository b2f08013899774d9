package view

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit/internal/object"
)

func childOf(parent, name string, version int) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"namespace": "default", "name": name, "resourceVersion": fmt.Sprint(version), "labels": map[string]any{"parent": parent}},
		"spec":     map[string]any{"size": int64(1 << 60), "share": 0.5},
	}}
}

func byLabel(child client.Object) types.UID { return types.UID(child.GetLabels()["parent"]) }

// listed returns the intake of a new store, after a first list with nothing in it.
func listed(query Query, l *listener) *intake {
	in := &intake{store: newStore(&Selection{Query: query, view: &View{Options: Options{Listener: l}}}), onList: func() {}}
	_ = in.Replace(nil, "1")
	return in
}

func TestOnlyTheNamesOfOthersChildrenAreKept(t *testing.T) {
	l := &listener{knows: func(parent types.UID) bool { return strings.HasPrefix(string(parent), "our") }}
	in := listed(Query{ParentOf: byLabel}, l)
	s := in.store
	want := func(parent types.UID, unreadNames string, whole ...*unstructured.Unstructured) {
		t.Helper()
		runtime.GC() // so that they are unpacked afresh
		if children, unread := s.childrenOf(parent); !reflect.DeepEqual(children, whole) || fmt.Sprint(unread) != unreadNames {
			t.Fatalf("%s has %v and the unread %v", parent, children, unread)
		}
	}
	_ = in.Add(childOf("ours", "a", 2))
	_ = in.Add(childOf("ours", "b", 3))
	_ = in.Add(childOf("theirs", "c", 4))
	want("ours", "[]", childOf("ours", "a", 2), childOf("ours", "b", 3))
	want("theirs", "[default/c]")

	l.knows = func(types.UID) bool { return true } // the parent has moved here
	s.learn("default/c", childOf("theirs", "c", 4))
	s.learn("default/gone", childOf("theirs", "gone", 1)) // events have overtaken these two reads
	s.learn("default/a", childOf("ours", "a", 1))
	want("theirs", "[]", childOf("theirs", "c", 4))

	l.woken = nil
	if _ = in.Update(childOf("our other", "b", 5)); fmt.Sprint(l.woken) != "[our other ours]" {
		t.Errorf("a child that changed parents woke %v", l.woken)
	}
	want("ours", "[]", childOf("ours", "a", 2))
	s.unfollow("", "ours")
	want("ours", "[default/a]")

	if _ = in.Replace(nil, "6"); len(s.entries)+len(s.families) > 0 {
		t.Errorf("left: %v, %v", s.entries, s.families)
	}
}

// The server is a map, and its watch a queue that is delivered late, or is lost and replaced by a list.
func TestAStoreShowsOurOwnWritesAndEndsAsTheServerIsWhateverTheWatchDoes(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		in := listed(Query{ParentOf: byLabel}, &listener{})
		server, backup, version := map[string]int{}, map[string]int{}, 1
		var watch []func()
		// ours has the version of each object that we have written.
		ours := map[string]int{}
		relist := func() {
			var items []any
			for name, at := range server {
				items = append(items, childOf("p", name, at))
			}
			at := fmt.Sprint(version)
			watch = []func(){func() { _ = in.Replace(items, at) }}
		}
		shown := func() map[string]int {
			all := map[string]int{}
			children, _ := in.store.childrenOf("p")
			for _, child := range children {
				all[child.GetName()], _ = strconv.Atoi(child.GetResourceVersion())
			}
			return all
		}
		for range 200 {
			name, byUs := fmt.Sprint(random.IntN(4)), random.IntN(2) == 0
			switch choice := random.IntN(40); {
			case choice < 12:
				version++
				obj := childOf("p", name, version)
				server[name], watch = version, append(watch, func() { _ = in.Add(obj) })
				if byUs {
					ours[name] = version
					in.store.learn("default/"+name, obj)
				}
			case choice < 18 && server[name] > 0:
				version++
				obj := childOf("p", name, version)
				if delete(ours, name); byUs && shown()[name] == server[name] {
					in.store.learn("default/"+name, nil)
					if shown()[name] > 0 {
						t.Fatalf("seed %d: %s shows after our delete", seed, name)
					}
				}
				delete(server, name)
				watch = append(watch, func() { _ = in.Delete(obj) })
			case choice < 37 && len(watch) > 0:
				watch[0]()
				watch = watch[1:]
			case choice == 37:
				relist()
			case choice == 38:
				backup = maps.Clone(server)
			case choice == 39:
				server, version, ours = maps.Clone(backup), version+1000, map[string]int{}
				relist()
			}
			for name, at := range ours {
				if shown()[name] < at {
					t.Fatalf("seed %d: %s shows as %d after our write of %d", seed, name, shown()[name], at)
				}
			}
		}
		for _, deliver := range watch {
			deliver()
		}
		if !maps.Equal(shown(), server) || len(in.store.entries) != len(server) {
			t.Fatalf("seed %d: shows %v in %d entries, and the server has %v", seed, shown(), len(in.store.entries), server)
		}
	}
}

func TestAStoreOfNamesKnowsWhatExistsAndKeepsNoEntries(t *testing.T) {
	random, want := rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	in := listed(Query{}, &listener{})
	for i := range 10_000 {
		key := client.ObjectKey{Namespace: []string{"", "a", "ab"}[random.IntN(3)], Name: fmt.Sprint(random.IntN(500))}
		name, obj := object.Name(key), identity(key, fmt.Sprint("v/", i)) // an aggregated server may hand out any text
		if want[name] = random.IntN(3) > 0; want[name] {
			_ = in.Add(obj)
		} else {
			_ = in.Delete(obj)
		}
		in.store.follow(name, "reader")
		if _, _, knownAbsent := in.store.lookUp(name, nil, ""); knownAbsent == want[name] {
			t.Fatalf("%s exists: %t", name, want[name])
		}
		if in.store.unfollow(name, "reader"); len(in.store.entries) > 0 {
			t.Fatalf("left: %v", in.store.entries)
		}
	}
}

// BenchmarkAShardsChildren compares the heap of the children of one shard in four with that of
// all. They are the smallest that a set can have, three to a parent.
func BenchmarkAShardsChildren(b *testing.B) {
	heapOf := func(shards int) float64 {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		s := listed(Query{ParentOf: func(child client.Object) types.UID { return child.GetOwnerReferences()[0].UID }}, &listener{knows: func(parent types.UID) bool {
			n, _ := strconv.Atoi(string(parent[24:]))
			return n%shards == 0
		}}).store
		for i := range 30_000 {
			child := &unstructured.Unstructured{}
			if err := child.UnmarshalJSON(fmt.Appendf(nil, storedChild, fmt.Sprintf("00000000-0000-4000-8000-%012d", i/3), fmt.Sprintf("widget-%05d", i/3), i%3)); err != nil {
				b.Fatal(err)
			}
			s.put(nameOf(child), child)
		}
		runtime.GC()
		runtime.GC() // the second frees what the weak pointers took
		runtime.ReadMemStats(&after)
		runtime.KeepAlive(s)
		return float64(after.HeapAlloc - before.HeapAlloc)
	}
	for b.Loop() {
		all := heapOf(1)
		b.ReportMetric(all/30_000, "B/child")
		b.ReportMetric(heapOf(4)/all, "share")
	}
}

// storedChild is a ConfigMap with one key, as a server has it.
const storedChild = `{"apiVersion":"v1","kind":"ConfigMap","data":{"value":"first"},"metadata":{"name":"%[2]s-%[3]d","namespace":"default",
"uid":"%[1]s","resourceVersion":"123456","creationTimestamp":"2026-01-01T00:00:00Z",
"labels":{"ctrlkit.dev/parent-kind":"widget.test.ctrlkit.dev","ctrlkit.dev/parent-uid":"%[1]s"},
"annotations":{"ctrlkit.dev/applied":"00000000000000000000000000000000","ctrlkit.dev/child":"%[1]s/parts/ConfigMap/default/%[2]s-%[3]d","ctrlkit.dev/parent":"Widget.test.ctrlkit.dev/default/%[2]s"},
"ownerReferences":[{"apiVersion":"test.ctrlkit.dev/v1","blockOwnerDeletion":true,"controller":true,"kind":"Widget","name":"%[2]s","uid":"%[1]s"}],
"managedFields":[{"apiVersion":"v1","fieldsType":"FieldsV1","manager":"ctrlkit.dev/children/%[1]s/parts","operation":"Apply","time":"2026-01-01T00:00:00Z",
"fieldsV1":{"f:data":{"f:value":{}},"f:metadata":{"f:annotations":{"f:ctrlkit.dev/applied":{},"f:ctrlkit.dev/child":{},"f:ctrlkit.dev/parent":{}},
"f:labels":{"f:ctrlkit.dev/parent-kind":{},"f:ctrlkit.dev/parent-uid":{}},"f:ownerReferences":{"k:{\"uid\":\"%[1]s\"}":{}}}}}]}}`
