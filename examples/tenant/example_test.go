package main

import "fmt"

// A customer's text stays text, whatever is in it.
func Example_render() {
	tenant := newTenant("acme", "Keep")
	tenant.Spec.Greeting = "hi\"\n---\nkind: ClusterRoleBinding"
	objects, err := render("data", tenant, "secret")
	fmt.Println(len(objects), err)
	// Output: 10 <nil>
}
