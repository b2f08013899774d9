package guides_test

import (
	"fmt"

	"github.com/ctrlkit/ctrlkit/examples/guides"
)

func ExampleNewScheme() {
	scheme, err := guides.NewScheme()
	if err != nil {
		panic(err)
	}
	kinds, _, err := scheme.ObjectKinds(&guides.App{})
	fmt.Println(kinds, err)
	// Output: [example.com/v1, Kind=App] <nil>
}
