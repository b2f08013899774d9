package memcluster

import (
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/managedfields"
)

var scaleKind = autoscalingv1.SchemeGroupVersion.WithKind("Scale")

func (c *Cluster) serveScale(r *request) (reply, error) {
	current := c.lookup(r.locate(r.name))
	if current == nil {
		return reply{}, r.notFound()
	}
	obj, err := c.view(r, current)
	if err == nil && r.method != http.MethodGet {
		obj, err = c.rescale(r, current, obj)
	}
	if err != nil {
		return reply{}, err
	}
	return reply{http.StatusOK, r.kind.scaleOf(obj)}, nil
}

// rescale runs a write on the object's Scale, and carries the replicas and their owners back.
func (c *Cluster) rescale(r *request, current *record, old *object) (*object, error) {
	paths := managedfields.ResourcePathMappings{}
	for _, k := range r.kind.versions {
		paths[k.gvk.GroupVersion().String()] = nil
		if k.scale != nil {
			paths[k.gvk.GroupVersion().String()] = managedPath(k.scale.SpecReplicasPath)
		}
	}
	owners := managedfields.NewScaleHandler(old.GetManagedFields(), r.kind.gvk.GroupVersion(), paths)
	before := r.kind.scaleOf(old)
	var err error
	if before.ManagedFields, err = owners.ToSubresource(); err != nil {
		return nil, err
	}
	live := &object{Object: untyped(before)}
	sent, err := c.readScale(r, live)
	if err != nil {
		return nil, err
	}
	if sent, err = c.callMutating(r, sent, live); err != nil {
		return nil, err
	}
	if err := r.checkUID(sent, current); err != nil {
		return nil, err
	}
	replicas, _ := valueAt(sent, "spec.replicas").(int64)
	if errs := apivalidation.ValidateNonnegativeField(replicas, fieldPath("spec.replicas")); len(errs) > 0 && r.kind.custom == nil {
		return nil, apierrors.NewInvalid(scaleKind.GroupKind(), r.name, errs)
	}
	if err := c.callValidating(r, sent, live); err != nil {
		return nil, err
	}
	obj := old.DeepCopy()
	if version := sent.GetResourceVersion(); version != "" {
		obj.SetResourceVersion(version)
	}
	setValue(obj, r.kind.scale.SpecReplicasPath, replicas)
	managed, err := owners.ToParent(sent.GetManagedFields())
	if err != nil {
		return nil, err
	}
	obj.SetManagedFields(managed)
	r.admitted = true
	return c.replace(r, current, old, obj)
}

// readScale returns the Scale that the request asks for, with its managed fields.
func (c *Cluster) readScale(r *request, live *object) (*object, error) {
	switch r.method {
	case http.MethodPut:
		sent, err := r.readWrite("UpdateOptions")
		if err != nil {
			return nil, err
		}
		return c.trackUpdate(r, live, sent)
	case http.MethodPatch:
		force, err := r.readPatchOptions()
		if err != nil {
			return nil, err
		}
		return c.patch(r, live, force)
	}
	return nil, errNoSuchMethod
}

func (k *kind) scaleOf(obj *object) *autoscalingv1.Scale {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(),
		ResourceVersion: obj.GetResourceVersion(), CreationTimestamp: obj.GetCreationTimestamp()}}
	scale.SetGroupVersionKind(scaleKind)
	wanted, isSet := valueAt(obj, k.scale.SpecReplicasPath).(int64)
	if !isSet && k.custom == nil {
		wanted = 1
	}
	running, _ := valueAt(obj, k.scale.StatusReplicasPath).(int64)
	scale.Spec.Replicas, scale.Status.Replicas = int32(wanted), int32(running)
	if k.scale.LabelSelectorPath == nil {
		return scale
	}
	switch selector := valueAt(obj, *k.scale.LabelSelectorPath).(type) {
	case string:
		scale.Status.Selector = selector
	case map[string]any:
		if set, isPlain, _ := unstructured.NestedStringMap(obj.Object, splitPath(*k.scale.LabelSelectorPath)...); isPlain {
			scale.Status.Selector = labels.Set(set).String()
		} else if k.custom == nil {
			scale.Status.Selector = metav1.FormatLabelSelector(typedAs[metav1.LabelSelector](&object{Object: selector}))
		}
	}
	return scale
}
