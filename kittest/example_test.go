package kittest_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/ctrlkit/ctrlkit/internal/testing/testapi"
	"github.com/ctrlkit/ctrlkit/kittest"
)

func ExampleExplore() {
	_ = func(t *testing.T) { // the body of a test
		kittest.Explore(t, kittest.Options{Scheme: testapi.Scheme(), CRDs: testapi.CRDs()}, func() kittest.Trial {
			cloud := newCloud()
			return kittest.Trial{
				Operator: kit(buckets(cloud)),
				Steps:    []step{createWidget, editWidget, deleteWidget},
				Check:    cloud.oneBucketPerWidget,
			}
		})
	}
}

// A fault picks its requests with a plain function.
func ExampleFault() {
	fault := kittest.Fault{
		Match:  func(r kittest.Request) bool { return r.IsWrite() && r.Subresource == "status" },
		Refuse: http.StatusServiceUnavailable,
	}
	for _, r := range []kittest.Request{
		{Verb: "patch", Resource: "widgets", Subresource: "status", Namespace: "default", Name: "a"},
		{Verb: "get", Resource: "widgets", Subresource: "status", Namespace: "default", Name: "a"},
		{Verb: "create", Resource: "configmaps", Namespace: "default", Name: "b"},
	} {
		fmt.Println(r, fault.Match(r))
	}
	// Output:
	// patch widgets/status default/a true
	// get widgets/status default/a false
	// create configmaps default/b false
}
