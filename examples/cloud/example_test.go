package main

import (
	"fmt"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/ctrlkit/ctrlkit"
)

// This is what the generic controller declares for a Subnet's Network.
func Example_uses() {
	config := ctrlkit.Config[*Subnet]{
		Uses: []ctrlkit.Use[*Subnet]{{
			Kind:      &Network{},
			Condition: "Ready",
			Keys:      func(subnet *Subnet) []client.ObjectKey { return []client.ObjectKey{{Name: subnet.Spec.Parent}} },
		}},
	}
	fmt.Println(config.Uses[0].Keys(story{}.subnet()))
	// Output: [/main]
}
