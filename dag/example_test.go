package dag_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlkit/ctrlkit"
	"github.com/ctrlkit/ctrlkit/dag"
)

func announce(name string) ctrlkit.Reconciler[*corev1.Service] {
	say := func(verb string) func(context.Context, *ctrlkit.Request[*corev1.Service]) (ctrlkit.Action, error) {
		return func(context.Context, *ctrlkit.Request[*corev1.Service]) (ctrlkit.Action, error) {
			fmt.Println(verb, name)
			return ctrlkit.Done(), nil
		}
	}
	return ctrlkit.Funcs[*corev1.Service]{OnCreateOrUpdate: say("create"), OnDelete: say("delete")}
}

func Example() {
	address, balancer, record := announce("address"), announce("balancer"), announce("record")
	graph, err := dag.New([]dag.Step[*corev1.Service]{
		{Name: "address", Run: address},
		{Name: "balancer", After: []string{"address"}, Run: balancer, Condition: "BalancerReady"},
		{Name: "record", After: []string{"balancer"}, Run: record, TearDownIf: func(s *corev1.Service) bool {
			return s.Annotations["example.com/dns"] == "off"
		}},
	})
	if err != nil {
		panic(err)
	}

	// An operator gives graph to ctrlkit.Run. A Request literal needs no cluster.
	req := &ctrlkit.Request[*corev1.Service]{Object: &corev1.Service{}}
	if _, err := graph.CreateOrUpdate(context.Background(), req); err != nil {
		panic(err)
	}
	fmt.Println(req.Object.Status.Conditions[0].Type, req.Object.Status.Conditions[0].Status)
	if _, err := graph.Delete(context.Background(), req); err != nil {
		panic(err)
	}
	fmt.Print(graph.Mermaid())
	// Output:
	// create address
	// create balancer
	// create record
	// BalancerReady True
	// delete record
	// delete balancer
	// delete address
	// flowchart TD
	//   s0["address"]
	//   s1["balancer"]
	//   s2["record"]
	//   s0 --> s1
	//   s1 --> s2
}
