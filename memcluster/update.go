package memcluster

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (c *Cluster) serveUpdate(r *request) (reply, error) {
	obj, err := r.readWrite("UpdateOptions")
	if err != nil {
		return reply{}, err
	}
	current := c.lookup(r.locate(r.name))
	if current == nil && (!r.kind.createsOnUpdate || r.subresource != "") {
		return reply{}, r.notFound()
	}
	if err := r.checkUID(obj, current); err != nil {
		return reply{}, err
	}
	if current == nil {
		r.ignoreVersion(obj)
		if obj, err = c.create(r, obj); err != nil {
			return reply{}, err
		}
		return reply{http.StatusCreated, r.present(obj)}, nil
	}
	if obj, err = c.update(r, current, obj); err != nil {
		return reply{}, err
	}
	return reply{http.StatusOK, r.present(obj)}, nil
}

// checkUID treats a UID in the body of an update as a precondition.
func (r *request) checkUID(obj *object, current *record) error {
	stored := ""
	if current != nil {
		stored = string(current.obj.GetUID())
	}
	if uid := string(obj.GetUID()); uid != "" && uid != stored {
		return r.conflict("Precondition failed: UID in precondition: %s, UID in object meta: %s", uid, stored)
	}
	return nil
}

// ignoreVersion is for an update or apply that creates its object. A dry run echoes the version.
func (r *request) ignoreVersion(obj *object) {
	if !r.dryRun {
		obj.SetResourceVersion("")
	}
}

// update tracks the fields that obj changes and replaces current with it.
func (c *Cluster) update(r *request, current *record, obj *object) (*object, error) {
	old, err := c.view(r, current)
	if err != nil {
		return nil, err
	}
	if obj, err = c.trackUpdate(r, old, obj); err != nil {
		return nil, err
	}
	return c.replace(r, current, old, obj)
}

// replace stores the next version of an object, whose managed fields are final. old is the request's view of current.
func (c *Cluster) replace(r *request, current *record, old, obj *object) (*object, error) {
	k := r.kind
	if err := c.runPlugins(r, obj, old); err != nil {
		return nil, err
	}
	obj, err := c.callMutating(r, obj, old)
	if err != nil {
		return nil, err
	}
	if err := c.authorizeGrant(r, obj, old); err != nil {
		return nil, err
	}
	if err := r.checkVersion(obj, old); err != nil {
		return nil, err
	}
	dropRepeatedOwners(r, obj)
	obj = prepareUpdate(r, obj, old)
	if err := c.setServerFields(r, obj, old); err != nil {
		return nil, err
	}
	if r.subresource != "status" && k.raisesGeneration(obj, old) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
	if err := c.validate(r, obj, old); err != nil {
		return nil, err
	}
	if err := c.authorizeSigner(r, obj, old); err != nil {
		return nil, err
	}
	if err := c.authorizeOwners(r, obj, old); err != nil {
		return nil, err
	}
	if err := c.callValidating(r, obj, old); err != nil {
		return nil, err
	}
	if sameButForTimes(obj, old) {
		obj = old.DeepCopy()
	}
	storedAs := k.stored
	if r.internal() {
		storedAs = k // see nativeTo
	}
	stored, err := c.convert(r, storedAs, obj)
	switch {
	case err != nil:
		return nil, err
	case !c.stillCurrent(r, current.location, current) || !c.numbersFree(r, obj, current):
		return nil, errStale
	case released(k, obj, old):
		// The write is never stored: the reply keeps the old version, and watchers see the old state go.
		if !r.dryRun {
			c.remove(current)
		}
		return obj, nil
	case r.dryRun || reflect.DeepEqual(stored.Object, current.written.Object):
		return k.readBack(obj), nil
	}
	if err := r.fitInEtcd(storedAs, stored); err != nil {
		return nil, err
	}
	return c.view(r, c.put(storedAs, stored))
}

func (r *request) checkVersion(obj, old *object) error {
	var version uint64
	if text := obj.GetResourceVersion(); text != "" {
		var err error
		if version, err = strconv.ParseUint(text, 10, 64); err != nil {
			return err
		}
	}
	switch {
	case version == 0 && r.kind.needsVersion:
		return apierrors.NewInvalid(schema.GroupKind{Group: r.kind.gvk.Group, Kind: r.kind.plural}, r.name,
			field.ErrorList{field.Invalid(fieldPath("metadata.resourceVersion"), version, "must be specified for an update")})
	case version != 0 && formatVersion(version) != old.GetResourceVersion():
		return r.conflict("the object has been modified; please apply your changes to the latest version and try again")
	}
	obj.SetResourceVersion(old.GetResourceVersion())
	return nil
}

// prepareUpdate undoes the changes that this request may not make.
func prepareUpdate(r *request, obj, old *object) *object {
	k := r.kind
	keep := func(paths ...string) {
		for _, path := range paths {
			setValue(obj, path, valueAt(old, path))
		}
	}
	keep("metadata.generation")
	switch {
	case r.subresource == "status" && k.custom != nil:
		sent := obj
		obj = old.DeepCopy()
		delete(obj.Object, "status")
		if status, ok := sent.Object["status"]; ok {
			obj.Object["status"] = status // even a null, which is invalid
		}
		setValue(obj, "metadata.managedFields", valueAt(sent, "metadata.managedFields"))
	case r.subresource == "approval":
		keep("status.certificate")
	case r.subresource == "status":
		keep("spec")
		keep(k.keptByStatus...)
	default:
		if k.hasStatus {
			keep("status")
		}
		if k.resource() == namespaces && r.subresource != "finalize" {
			keep("spec")
		}
		if k.resource() == definitions {
			recordStoredVersion(obj)
		}
	}
	if obj.GetUID() == "" {
		keep("metadata.uid")
	}
	keep("metadata.creationTimestamp")
	if old.GetDeletionTimestamp() != nil {
		keep("metadata.deletionTimestamp")
	}
	if obj.GetDeletionGracePeriodSeconds() == nil {
		keep("metadata.deletionGracePeriodSeconds")
	}
	setValue(obj, "metadata.selfLink", nil)
	return obj
}

func (k *kind) raisesGeneration(obj, old *object) bool {
	if k.custom == nil {
		return differs(obj, old, k.generation...)
	}
	a, b := maps.Clone(obj.Object), maps.Clone(old.Object)
	a["metadata"], b["metadata"] = nil, nil
	return !reflect.DeepEqual(a, b)
}

// released reports whether obj drops the last thing that kept a deleted object.
func released(k *kind, obj, old *object) bool {
	if old.GetDeletionTimestamp() == nil || len(obj.GetFinalizers()) > 0 {
		return false
	}
	if k.resource() == namespaces && len(namespaceFinalizers(obj)) > 0 {
		return false
	}
	grace := old.GetDeletionGracePeriodSeconds()
	return grace == nil || *grace == 0
}

func dropRepeatedOwners(r *request, obj *object) {
	var distinct []metav1.OwnerReference
	owners := obj.GetOwnerReferences()
	for _, owner := range owners {
		if !slices.ContainsFunc(distinct, func(seen metav1.OwnerReference) bool { return reflect.DeepEqual(seen, owner) }) {
			distinct = append(distinct, owner)
		}
	}
	if len(distinct) < len(owners) {
		obj.SetOwnerReferences(distinct)
		r.warn(".metadata.ownerReferences contains duplicate entries, which were dropped")
	}
}
