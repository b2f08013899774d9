package children_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// A hash of the configuration in the pod template rolls a workload when that changes.
func Example_rollOnNewConfiguration() {
	for _, colour := range []string{"red", "red", "blue"} {
		settings, server := configMap("settings", "colour", colour), deployment("server", "image")
		hash := sha256.Sum256(fmt.Append(nil, settings.Data)) // fmt sorts the keys of a map
		server.Spec.Template.Annotations = map[string]string{"example.com/settings": hex.EncodeToString(hash[:8])}
		fmt.Println(colour, server.Spec.Template.Annotations["example.com/settings"])
	}
	// Output:
	// red e457596eaff14a4d
	// red e457596eaff14a4d
	// blue a7338b6b4d785866
}
