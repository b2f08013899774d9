// Package columns lays custom resources out in the columns that their definition asks for.
package columns

import (
	"bytes"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/jsonpath"
)

// Table returns a row for each object. With each goes as much of the object as include says.
func Table(columns []apiextensionsv1.CustomResourceColumnDefinition, objects []*unstructured.Unstructured, include metav1.IncludeObjectPolicy) *metav1.Table {
	docs := metav1.ObjectMeta{}.SwaggerDoc()
	if len(columns) == 0 {
		columns = []apiextensionsv1.CustomResourceColumnDefinition{{Name: "Age", Type: "date", Description: docs["creationTimestamp"], JSONPath: ".metadata.creationTimestamp"}}
	}
	t := &metav1.Table{
		TypeMeta:          metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "Table"},
		ColumnDefinitions: []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: docs["name"]}},
		Rows:              []metav1.TableRow{},
	}
	for _, c := range columns {
		if c.Description == "" {
			c.Description = "Custom resource definition column (in JSONPath format): " + c.JSONPath
		}
		t.ColumnDefinitions = append(t.ColumnDefinitions, metav1.TableColumnDefinition{Name: c.Name, Type: c.Type, Format: c.Format, Description: c.Description, Priority: c.Priority})
	}
	for _, obj := range objects {
		row := metav1.TableRow{Cells: []any{obj.GetName()}}
		for _, c := range columns {
			row.Cells = append(row.Cells, cell(c, obj))
		}
		switch include {
		case metav1.IncludeNone:
		case metav1.IncludeObject:
			row.Object = runtime.RawExtension{Object: obj}
		default:
			row.Object.Object = &unstructured.Unstructured{Object: map[string]any{"apiVersion": t.APIVersion, "kind": "PartialObjectMetadata", "metadata": obj.Object["metadata"]}}
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}

// cell returns nil if the object has nothing of the column's type at its path.
func cell(column apiextensionsv1.CustomResourceColumnDefinition, obj *unstructured.Unstructured) any {
	path := jsonpath.New(column.Name).AllowMissingKeys(true)
	if path.Parse("{"+column.JSONPath+"}") != nil {
		return nil
	}
	found, err := path.FindResults(obj.Object)
	if err != nil || len(found) == 0 || len(found[0]) == 0 || found[0][0].Interface() == nil {
		return nil
	}
	if column.Type == "string" {
		var text bytes.Buffer
		if path.PrintResults(&text, found[0][:1]) != nil {
			return nil
		}
		return text.String()
	}
	switch value := found[0][0].Interface().(type) {
	case int64:
		return map[string]any{"integer": value, "number": value}[column.Type]
	case float64:
		return map[string]any{"integer": int64(value), "number": value}[column.Type]
	case bool:
		return map[string]any{"boolean": value}[column.Type]
	case string:
		return map[string]any{"date": age(value)}[column.Type]
	}
	return nil
}

func age(text string) string {
	var since metav1.Time
	if since.UnmarshalQueryParameter(text) != nil {
		return "<invalid>"
	}
	return metatable.ConvertToHumanReadableDateType(since)
}
