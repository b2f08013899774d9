// Package openapi writes as much of the OpenAPI v3 documents as kubectl reads: each
// kind's schema, and the patch operation that tells it how to send and validate changes.
package openapi

import (
	"maps"
	"reflect"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

const kindExtension = "x-kubernetes-group-version-kind"

type object = map[string]any

// Resource is one resource of a document. It has either a Schema or a GoType.
type Resource struct {
	Kind       schema.GroupVersionKind
	Plural     string
	Namespaced bool
	Schema     *apiextensionsv1.JSONSchemaProps
	GoType     reflect.Type
}

// Path returns where a version of a group is served, with no slash at either end.
func Path(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "api/" + gv.Version
	}
	return "apis/" + gv.String()
}

// Document describes the resources of one version of a group.
func Document(resources []Resource) (map[string]any, error) {
	paths, schemas := object{}, components{}
	for _, r := range resources {
		patches := object{string(types.JSONPatchType): object{}, string(types.MergePatchType): object{}, string(types.ApplyYAMLPatchType): object{}}
		var root object
		if r.Schema == nil {
			root, patches[string(types.StrategicMergePatchType)] = schemas[schemas.add(r.GoType)], object{}
		} else {
			var err error
			if root, err = schemas.addCustom(r); err != nil {
				return nil, err
			}
		}
		kind := object{"group": r.Kind.Group, "version": r.Kind.Version, "kind": r.Kind.Kind}
		root[kindExtension] = []object{kind}
		path := "/" + Path(r.Kind.GroupVersion())
		if r.Namespaced {
			path += "/namespaces/{namespace}"
		}
		paths[path+"/"+r.Plural+"/{name}"] = object{"patch": object{
			kindExtension: kind,
			"parameters":  []object{{"name": "fieldValidation", "in": "query", "schema": object{"type": "string"}}},
			"requestBody": object{"content": patches},
			"responses":   object{"200": object{"description": "OK"}},
		}}
		paths[path+"/"+r.Plural] = object{"get": object{kindExtension: kind, "responses": object{"200": object{"description": "OK"}}}}
	}
	return object{"openapi": "3.0.0", "info": object{"title": "memcluster", "version": "v1"}, "paths": paths, "components": object{"schemas": schemas}}, nil
}

// components holds the schemas of a document by name.
type components map[string]object

func (c components) addCustom(r Resource) (object, error) {
	root, err := runtime.DefaultUnstructuredConverter.ToUnstructured(r.Schema)
	if err != nil {
		return nil, err
	}
	properties, _ := root["properties"].(object)
	if properties == nil {
		properties = object{}
	}
	maps.Copy(properties, c.fields(reflect.TypeFor[metav1.PartialObjectMetadata]()))
	root["properties"] = properties
	c[r.Kind.Group+"."+r.Kind.Version+"."+r.Kind.Kind] = root
	return root, nil
}

// add returns the name under which a struct type is described.
func (c components) add(t reflect.Type) string {
	name := strings.ReplaceAll(t.PkgPath(), "/", ".") + "." + t.Name()
	if c[name] == nil {
		c[name] = object{"type": "object", "description": docs(t)[""]} // first, since a type may hold itself
		c[name]["properties"] = c.fields(t)
	}
	return name
}

func docs(t reflect.Type) map[string]string {
	if documented, ok := reflect.Zero(t).Interface().(interface{ SwaggerDoc() map[string]string }); ok {
		return documented.SwaggerDoc()
	}
	return nil
}

func (c components) fields(t reflect.Type) object {
	properties, descriptions := object{}, docs(t)
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" && f.Anonymous {
			maps.Copy(properties, c.fields(f.Type))
		}
		if name == "" || name == "-" {
			continue
		}
		property := c.describe(f.Type)
		if _, isReference := property["$ref"]; isReference {
			property = object{"allOf": []object{property}} // what stands beside a reference is ignored
		}
		for key, value := range map[string]string{"description": descriptions[name], "x-kubernetes-patch-strategy": f.Tag.Get("patchStrategy"), "x-kubernetes-patch-merge-key": f.Tag.Get("patchMergeKey")} {
			if value != "" {
				property[key] = value
			}
		}
		properties[name] = property
	}
	return properties
}

func (c components) describe(t reflect.Type) object {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if scalar, ok := reflect.Zero(t).Interface().(interface{ OpenAPISchemaType() []string }); ok && len(scalar.OpenAPISchemaType()) > 0 {
		return object{"type": scalar.OpenAPISchemaType()[0]}
	}
	switch t.Kind() {
	case reflect.Struct:
		return object{"$ref": "#/components/schemas/" + c.add(t)}
	case reflect.Map:
		return object{"type": "object", "additionalProperties": c.describe(t.Elem())}
	case reflect.Slice:
		if t.Elem().Kind() != reflect.Uint8 {
			return object{"type": "array", "items": c.describe(t.Elem())}
		}
	case reflect.Bool:
		return object{"type": "boolean"}
	case reflect.Int32, reflect.Int64:
		return object{"type": "integer"}
	case reflect.Float64:
		return object{"type": "number"}
	}
	return object{"type": "string"}
}
