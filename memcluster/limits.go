package memcluster

import (
	"errors"
	"fmt"
)

// The limits of a real server and its etcd, with their default flags.
const (
	maxBodyBytes       = 3 << 20
	maxPatchOperations = 10000
	maxEtcdRequest     = 3 << 19 // what etcd accepts
	maxEtcdMessage     = 2 << 20 // what the server's client of etcd sends
)

// fitInEtcd refuses an object, in its stored version k, that etcd would. As on a server, any write
// but an apply drops the object's managed fields if that makes room.
func (r *request) fitInEtcd(k *kind, obj *object) error {
	if r.dryRun {
		return nil
	}
	size, err := k.storedSize(obj)
	if err == nil && size > maxEtcdRequest && !r.applies() {
		obj.SetManagedFields(nil)
		size, err = k.storedSize(obj)
	}
	switch {
	case size > maxEtcdMessage:
		return fmt.Errorf("rpc error: code = ResourceExhausted desc = trying to send message larger than max (%d vs. %d)", size, maxEtcdMessage)
	case size > maxEtcdRequest:
		return errors.New("etcdserver: request is too large")
	}
	return err
}

// storedSize is about what a write of obj sends to etcd, if that is near the limit, and else an upper bound.
func (k *kind) storedSize(obj *object) (int, error) {
	// A transaction names its key up to three times.
	keys := 3 * len("/registry/"+k.resource().String()+"/"+obj.GetNamespace()+"/"+obj.GetName())
	if bound := keys + jsonBound(obj.Object); bound <= maxEtcdRequest {
		return bound, nil
	}
	if k.custom == nil {
		typed, err := builtinScheme().New(k.gvk)
		if err != nil {
			return 0, err
		}
		decodeInto(obj.Object, typed)
		if message, ok := typed.(interface{ Size() int }); ok {
			return keys + message.Size(), nil
		}
	}
	data, err := marshal(obj.Object)
	return keys + len(data), err
}

// jsonBound is at least the length of a value in JSON. It spares nearly every write an encoding.
func jsonBound(value any) int {
	const longestEscape, longestScalar = 6, 32
	size := longestScalar
	switch v := value.(type) {
	case string:
		size += longestEscape * len(v)
	case []any:
		for _, item := range v {
			size += jsonBound(item)
		}
	case map[string]any:
		for name, member := range v {
			size += longestEscape*len(name) + jsonBound(member)
		}
	}
	return size
}
