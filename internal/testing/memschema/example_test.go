package memschema_test

import (
	"fmt"
	"log"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlkit/ctrlkit/internal/testing/memschema"
)

func Example() {
	schema, errs := memschema.Compile(&apiextensionsv1.JSONSchemaProps{
		Type: "object",
		Properties: map[string]apiextensionsv1.JSONSchemaProps{
			"size":  {Type: "integer", Default: &apiextensionsv1.JSON{Raw: []byte("3")}},
			"color": {Type: "string"},
		},
	}, field.NewPath("schema"))
	if len(errs) > 0 {
		log.Fatal(errs)
	}
	obj := map[string]any{"color": true, "shape": "round"}
	dropped, err := schema.Prune(obj)
	schema.Default(obj)
	fmt.Println(obj, dropped, err)
	fmt.Println(schema.ValidateCreate(obj)[0].Field)
	// Output:
	// map[color:true size:3] [shape] <nil>
	// color
}
