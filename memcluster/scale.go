package memcluster

import (
	"net/http"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"
)

var scaleKind = autoscalingv1.SchemeGroupVersion.WithKind("Scale")

func (c *Cluster) serveScale(method string, r *request) (reply, error) {
	current := c.lookup(r.locate(r.name))
	if current == nil {
		return reply{}, r.notFound()
	}
	obj := r.kind.view(current)
	if method != http.MethodGet {
		wanted, err := r.readScale(method, r.kind.scaleOf(obj))
		if err != nil {
			return reply{}, err
		}
		obj = obj.DeepCopy()
		obj.SetUID(wanted.UID)
		if err := r.checkUID(obj, current); err != nil {
			return reply{}, err
		}
		if wanted.ResourceVersion != "" {
			obj.SetResourceVersion(wanted.ResourceVersion)
		}
		setValue(obj, r.kind.scale.SpecReplicasPath, int64(wanted.Spec.Replicas))
		if obj, err = c.update(r, current, obj); err != nil {
			return reply{}, err
		}
	}
	return reply{http.StatusOK, r.kind.scaleOf(obj)}, nil
}

func (r *request) readScale(method string, current *autoscalingv1.Scale) (*autoscalingv1.Scale, error) {
	var data []byte
	var err error
	switch {
	case method == http.MethodPut:
		if err = r.readWriteOptions("UpdateOptions"); err == nil {
			data, err = r.jsonBody()
		}
	case method != http.MethodPatch:
		err = errNoSuchMethod
	case types.PatchType(r.mediaType) == types.ApplyYAMLPatchType:
		err = unsupported("server-side apply on the scale subresource; update or patch it")
	default:
		if _, err = r.readPatchOptions(); err == nil {
			data, err = r.patched(current, scaleKind)
		}
	}
	if err != nil {
		return nil, err
	}
	wanted := &autoscalingv1.Scale{}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(data, wanted); err != nil {
		return nil, badRequest(err)
	}
	return wanted, r.place(&object{Object: untyped(wanted)})
}

func (k *kind) scaleOf(obj *object) *autoscalingv1.Scale {
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(),
		ResourceVersion: obj.GetResourceVersion(), CreationTimestamp: obj.GetCreationTimestamp()}}
	scale.SetGroupVersionKind(scaleKind)
	wanted, isSet := valueAt(obj, k.scale.SpecReplicasPath).(int64)
	if !isSet && k.custom == nil {
		wanted = 1 // the default that a real server would have stored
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
