package memcluster

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (c *Cluster) serveCreate(r *request) (reply, error) {
	obj, err := r.readWrite("CreateOptions")
	if err != nil {
		return reply{}, err
	}
	if obj, err = c.create(r, obj); err != nil {
		return reply{}, err
	}
	return reply{http.StatusCreated, r.present(obj)}, nil
}

// create tracks the fields of obj and inserts it.
func (c *Cluster) create(r *request, obj *object) (*object, error) {
	empty, err := r.kind.empty()
	if err != nil {
		return nil, err
	}
	wipeSystemFields(obj)
	if obj, err = c.trackUpdate(r, empty, obj); err != nil {
		return nil, err
	}
	return c.insert(r, obj)
}

func wipeSystemFields(obj *object) {
	meta, _ := obj.Object["metadata"].(map[string]any)
	for _, name := range []string{"uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"} {
		delete(meta, name)
	}
}

// insert stores a new object whose managed fields are final.
func (c *Cluster) insert(r *request, obj *object) (*object, error) {
	k := r.kind
	if err := c.authorizeCreate(r); err != nil {
		return nil, err
	}
	if err := c.admitToPlace(r, obj); err != nil {
		return nil, err
	}
	if err := c.runPlugins(r, obj, nil); err != nil {
		return nil, err
	}
	obj, err := c.callMutating(r, obj, nil)
	if err != nil {
		return nil, err
	}
	if err := c.authorizeGrant(r, obj, nil); err != nil {
		return nil, err
	}
	wipeSystemFields(obj)
	dropRepeatedOwners(r, obj)
	if obj.GetName() == "" && obj.GetGenerateName() != "" {
		obj.SetName(c.newName(r, obj.GetGenerateName()))
	}
	at := r.locate(obj.GetName())
	uid := c.nextUID(at, r.dryRun)
	obj.SetUID(uid)
	obj.SetCreationTimestamp(metav1.Now())
	if err := prepareCreate(k, obj); err != nil {
		return nil, err
	}
	if err := c.setServerFields(r, obj, nil); err != nil {
		return nil, err
	}
	if err := c.validate(r, obj, nil); err != nil {
		return nil, err
	}
	if err := c.authorizeOwners(r, obj, nil); err != nil {
		return nil, err
	}
	if err := c.callValidating(r, obj, nil); err != nil {
		return nil, err
	}
	if version, err := parseVersion(obj.GetResourceVersion()); err == nil && version != 0 && !r.dryRun {
		return nil, errors.New("resourceVersion should not be set on objects to be created")
	}
	stored, err := c.convert(r, k.stored, obj)
	if err != nil {
		return nil, err
	}
	if existing := c.lookup(at); existing != nil && r.method != http.MethodPut && r.method != http.MethodPatch {
		err := apierrors.NewAlreadyExists(k.resource(), obj.GetName())
		if existing.terminating() {
			err.ErrStatus.Message = "object is being deleted: " + err.ErrStatus.Message
		}
		return nil, err
	}
	if !c.stillCurrent(r, at, nil) || uid != c.nextUID(at, r.dryRun) || c.admitToPlace(r, obj) != nil || !c.numbersFree(r, obj, nil) {
		return nil, errStale
	}
	if err := r.fitInEtcd(k.stored, stored); err != nil {
		return nil, err
	}
	c.useUID(at, r.dryRun)
	if k.unenforced || c.webhooks == nil && (at.resource == mutatingWebhooks || at.resource == validatingWebhooks) {
		r.warn("memcluster stores %s but does not enforce them", k.resource())
	}
	if r.dryRun {
		return k.readBack(obj), nil
	}
	return c.view(r, c.put(k.stored, stored))
}

func prepareCreate(k *kind, obj *object) error {
	if k.custom != nil || len(k.generation) > 0 && !k.lateGeneration {
		obj.SetGeneration(1)
	}
	if k.hasStatus && !k.createsStatus {
		empty, err := k.empty()
		if err != nil {
			return err
		}
		setValue(obj, "status", empty.Object["status"])
		if k.emptyStatus != nil {
			setValue(obj, "status", k.emptyStatus)
		}
	}
	switch k.resource() {
	case namespaces:
		prepareNamespace(obj)
	case definitions:
		recordStoredVersion(obj)
	}
	return nil
}
