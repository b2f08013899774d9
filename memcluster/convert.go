package memcluster

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// version returns the version of k's resource that has this type, or nil.
func (k *kind) version(gvk schema.GroupVersionKind) *kind {
	if i := slices.IndexFunc(k.versions, func(v *kind) bool { return v.gvk == gvk }); i >= 0 {
		return k.versions[i]
	}
	return nil
}

// nativeTo returns the version in which the cluster itself works on a record: the stored one, k,
// unless it would take a webhook to get there.
func (k *kind) nativeTo(r *record) *kind {
	if own := k.version(r.writtenAs.gvk); k.conversion != nil && own != nil {
		return own
	}
	return k
}

// view returns r as a reader of this version sees it, if that takes no webhook. The result must not be changed.
func (k *kind) view(r *record) *object {
	if r.writtenAs == k {
		return r.obj
	}
	obj := r.obj
	// Defaults come from the version in which the object was stored, as it is defined today.
	if own := k.version(r.writtenAs.gvk); own != nil && own != r.writtenAs {
		obj = own.readBack(obj)
	}
	return k.prune(k.convert(obj))
}

// readBack returns what a reader gets of an object stored in this version. A server prunes
// and defaults a custom resource when it reads it, and stores the result of an apply as it is.
func (k *kind) readBack(stored *object) *object {
	if k.resource() == jobs && valueAt(stored, "metadata.labels") == nil {
		stored = stored.DeepCopy() // the one built-in default that can be due again by now
		shareJobLabels(stored)
	}
	if k.custom == nil {
		return stored
	}
	obj := k.prune(stored.DeepCopy())
	k.custom.Default(obj.Object)
	return obj
}

// convert returns a copy of obj in this version, with no webhook.
func (k *kind) convert(obj *object) *object {
	out := obj.DeepCopy()
	if k.translate != nil && obj.GroupVersionKind() != k.gvk {
		k.translate(out)
	}
	out.SetGroupVersionKind(k.gvk)
	return out
}

func (k *kind) prune(obj *object) *object {
	if k.custom == nil {
		return obj
	}
	// The managed fields have nothing to prune, and would take longer than all the rest.
	managed, _ := valueAt(obj, "metadata.managedFields").([]any)
	setValue(obj, "metadata.managedFields", nil)
	// What no longer fits the schema is still served, so that it can be repaired.
	_, _ = k.custom.Prune(obj.Object)
	if len(managed) > 0 {
		obj.Object["metadata"].(map[string]any)["managedFields"] = managed
	}
	return obj
}

// convertUnlocked returns the objects in version to. It may call a webhook, so the caller must not hold the lock.
func (c *Cluster) convertUnlocked(r *request, to *kind, objects ...*object) ([]*object, error) {
	var foreign []*object
	for _, obj := range objects {
		if obj.GroupVersionKind() != to.gvk {
			foreign = append(foreign, obj)
		}
	}
	switch {
	case len(foreign) == 0:
		return objects, nil
	case to.conversion == nil || r.internal():
		for i := range foreign {
			foreign[i] = to.convert(foreign[i])
		}
	case c.webhooks == nil:
		return nil, errNoWebhooks(to)
	default:
		var err error
		if foreign, err = c.webhooks.Convert(r.ctx, to.conversion, to.gvk, foreign); err != nil {
			return nil, err
		}
	}
	converted := slices.Clone(objects)
	for i, obj := range objects {
		if obj.GroupVersionKind() != to.gvk {
			converted[i], foreign = to.prune(foreign[0]), foreign[1:]
		}
	}
	return converted, nil
}

// convert returns obj in version to. It lets go of the lock if that takes a webhook.
func (c *Cluster) convert(r *request, to *kind, obj *object) (*object, error) {
	var converted []*object
	call := func() (err error) {
		converted, err = c.convertUnlocked(r, to, obj)
		return err
	}
	var err error
	if to.conversion == nil || r.internal() || obj.GroupVersionKind() == to.gvk {
		err = call()
	} else {
		err = c.unlocked(call)
	}
	if err != nil {
		return nil, err
	}
	return converted[0], nil
}

// view returns a record in the request's version. The result must not be changed.
func (c *Cluster) view(r *request, rec *record) (*object, error) {
	return c.convert(r, r.kind, r.kind.nativeTo(rec).view(rec))
}

// viewAll is view for a list, which a webhook converts in one call.
func (c *Cluster) viewAll(r *request, records []*record) ([]*object, error) {
	objects := make([]*object, len(records))
	for i, rec := range records {
		objects[i] = r.kind.nativeTo(rec).view(rec)
	}
	if r.kind.conversion == nil {
		return objects, nil
	}
	err := c.unlocked(func() (err error) {
		objects, err = c.convertUnlocked(r, r.kind, objects...)
		return err
	})
	return objects, err
}

func errNoWebhooks(k *kind) error {
	return unsupported("conversion webhooks without Options.Webhooks; set it, or use only the stored version of %s, %s", k.resource(), k.stored.gvk.Version)
}
