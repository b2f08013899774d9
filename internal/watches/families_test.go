package watches

import (
	"fmt"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func childOf(parent, name string, size int64) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"metadata": map[string]any{"namespace": "default", "name": name, "labels": map[string]any{"parent": parent}},
		"spec":     map[string]any{"size": size, "share": 0.5},
	}}
}

func TestFamiliesKeepOnlyTheNamesOfOthersChildren(t *testing.T) {
	s := &Families{
		ParentOf: func(child client.Object) (types.UID, bool) { return types.UID(child.GetLabels()["parent"]), true },
		IsOurs:   func(parent types.UID) bool { return strings.HasPrefix(string(parent), "our") },
	}
	want := func(parent types.UID, unreadNames string, whole ...*unstructured.Unstructured) {
		t.Helper()
		runtime.GC() // so that they are unpacked afresh
		if children, unread := s.Of(parent); !reflect.DeepEqual(children, whole) || fmt.Sprint(unread) != unreadNames {
			t.Fatalf("%s has %v and the unread %v", parent, children, unread)
		}
	}
	s.Put(childOf("ours", "b", 1<<60))
	s.Put(childOf("ours", "a", 1))
	s.Put(childOf("theirs", "c", 1))
	want("ours", "[]", childOf("ours", "a", 1), childOf("ours", "b", 1<<60))
	want("theirs", "[default/c]")

	s.Fill(childOf("theirs", "c", 2))
	s.Fill(childOf("theirs", "gone", 1))
	s.Fill(childOf("ours", "a", 0)) // an event has overtaken this read
	want("theirs", "[]", childOf("theirs", "c", 2))

	if old := s.Put(childOf("our other", "b", 2)); !reflect.DeepEqual(old, childOf("ours", "b", 1<<60)) {
		t.Errorf("the last state was %v", old)
	}
	want("ours", "[]", childOf("ours", "a", 1))
	s.release("ours")
	want("ours", "[default/a]")

	for _, key := range s.Keys() {
		s.Remove(key)
	}
	if len(s.byChild)+len(s.byParent) > 0 {
		t.Errorf("left: %v, %v", s.byChild, s.byParent)
	}
}

// BenchmarkAShardsChildren compares the heap of the children of one shard in four with that of
// all. They are the smallest that a set can have, three to a parent.
func BenchmarkAShardsChildren(b *testing.B) {
	heapOf := func(shards int) float64 {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		s := &Families{
			ParentOf: func(child client.Object) (types.UID, bool) { return child.GetOwnerReferences()[0].UID, true },
			IsOurs: func(parent types.UID) bool {
				n, _ := strconv.Atoi(string(parent[24:]))
				return n%shards == 0
			},
		}
		for i := range 30_000 {
			child := &unstructured.Unstructured{}
			if err := child.UnmarshalJSON(fmt.Appendf(nil, storedChild, fmt.Sprintf("00000000-0000-4000-8000-%012d", i/3), fmt.Sprintf("widget-%05d", i/3), i%3)); err != nil {
				b.Fatal(err)
			}
			s.Put(child)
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
