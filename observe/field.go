package observe

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// field is the path of the configuration in an object. It reaches into a typed
// object and does not convert it whole, which a stored value that is no JSON would
// make impossible.
type field []string

func (f field) String() string { return strings.Join(f, ".") }

func (f field) inStatus() bool { return f[0] == "status" }

func fieldAt(text string) field { return strings.Split(strings.TrimPrefix(text, "."), ".") }

// check says why objects like obj cannot have their configuration at f.
func (f field) check(obj client.Object) error {
	if len(f) < 2 || slices.Contains(f, "") || f[0] != "status" && f[0] != "spec" || f.inStatus() && f[1] == "conditions" {
		return fmt.Errorf(`invalid Field %q: name a field of its own under status or spec, such as "status.observedConfig"`, f)
	}
	return f.write(obj.DeepCopyObject().(client.Object), tree{})
}

// read returns a copy of the stored configuration, which is empty if it is absent
// or does not decode.
func (f field) read(obj client.Object) tree {
	config, _ := f.decode(obj)
	return config
}

// decode is read, and also reports a value that is there and is no JSON object.
func (f field) decode(obj client.Object) (config tree, garbled bool) {
	holder, rest, err := f.locate(obj, false)
	if err != nil {
		return tree{}, false
	}
	config, err = toTree(holder.get())
	garbled = err != nil
	for _, key := range rest {
		value := config[key]
		config, _ = value.(tree)
		garbled = value != nil && config == nil
	}
	if config == nil {
		config = tree{}
	}
	return config, garbled
}

// write puts a copy of config in obj, less what obj's type cannot hold.
func (f field) write(obj client.Object, config tree) error {
	holder, rest, err := f.locate(obj, true)
	if err != nil {
		return err
	}
	whole := runtime.DeepCopyJSON(config)
	if len(rest) > 0 {
		if whole, err = toTree(holder.get()); err != nil {
			whole = tree{}
		}
		parentOf(whole, rest)[rest[len(rest)-1]] = runtime.DeepCopyJSON(config)
	}
	if err := holder.set(whole); err != nil {
		// The decoder's own text may quote the value.
		where := ""
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			where = fmt.Sprintf(": %s is a Go %s", strings.TrimSuffix(f[:len(f)-len(rest)].String()+"."+mismatch.Field, "."), mismatch.Type)
		}
		return fmt.Errorf("the configuration does not fit %s of %T%s: correct the observer, or make the field a runtime.RawExtension", f, obj, where)
	}
	return nil
}

// isBlank reports whether config is empty, or only the zero values of obj's struct.
func (f field) isBlank(obj client.Object, config tree) bool {
	if len(config) == 0 {
		return true
	}
	obj = obj.DeepCopyObject().(client.Object)
	_ = f.write(obj, tree{}) // check has tried it
	return reflect.DeepEqual(config, f.read(obj))
}

// parentOf returns the object that holds the last key of path, making it if need be.
func parentOf(object tree, path []string) tree {
	for _, key := range path[:len(path)-1] {
		child, _ := object[key].(tree)
		if child == nil {
			child = tree{}
			object[key] = child
		}
		object = child
	}
	return object
}

// holder is the smallest part of an object that has the field and can be replaced.
type holder struct {
	get func() any
	set func(tree) error
}

var errAbsent = errors.New("the field is absent")

// locate returns the holder of the field and the path from there to the field.
func (f field) locate(obj client.Object, create bool) (holder, []string, error) {
	if u, ok := obj.(runtime.Unstructured); ok {
		parent, key := u.UnstructuredContent(), f[len(f)-1]
		if create {
			u.SetUnstructuredContent(parent) // it may have had none
			parent = parentOf(parent, f)
		} else {
			for _, step := range f[:len(f)-1] {
				parent, _ = parent[step].(tree)
			}
		}
		return holder{get: func() any { return parent[key] }, set: func(t tree) error { parent[key] = t; return nil }}, nil, nil
	}

	value, rest := reflect.ValueOf(obj), []string(f)
	for ; len(rest) > 0 && isPlainStruct(value.Type()); rest = rest[1:] {
		index, found := jsonField(deref(value.Type()), rest[0])
		if !found {
			return holder{}, nil, fmt.Errorf("%T has no field %s and would drop it: add a runtime.RawExtension there, or correct Field", obj, f[:len(f)-len(rest)+1])
		}
		for _, i := range index {
			if value.Kind() == reflect.Pointer && value.IsNil() {
				if !create || !value.CanSet() {
					return holder{}, nil, errAbsent
				}
				value.Set(reflect.New(value.Type().Elem()))
			}
			value = reflect.Indirect(value).Field(i)
		}
	}
	return holder{get: value.Addr().Interface, set: func(t tree) error {
		data, err := json.Marshal(t)
		fresh := reflect.New(value.Type())
		if err == nil {
			err = utiljson.Unmarshal(data, fresh.Interface())
		}
		if err == nil {
			value.Set(fresh.Elem())
		}
		return err
	}}, rest, nil
}

func deref(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// isPlainStruct reports whether t's JSON keys are its fields, unlike a RawExtension's.
func isPlainStruct(t reflect.Type) bool {
	t = deref(t)
	return t.Kind() == reflect.Struct && !reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

func jsonField(t reflect.Type, name string) (index []int, found bool) {
	for _, f := range reflect.VisibleFields(t) {
		if tag, _, _ := strings.Cut(f.Tag.Get("json"), ","); tag == name && f.IsExported() && (!found || len(f.Index) < len(index)) {
			index, found = f.Index, true
		}
	}
	return index, found
}
