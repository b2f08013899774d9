package watches

import (
	"fmt"
	"reflect"
	"runtime"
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
