package memcluster

import (
	"encoding/json"
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func (r *request) readPatchOptions() (force bool, err error) {
	patchType := types.PatchType(r.mediaType)
	known := patchType == types.JSONPatchType || patchType == types.MergePatchType || patchType == types.ApplyYAMLPatchType ||
		patchType == types.StrategicMergePatchType && r.kind.custom == nil
	if !known {
		return false, r.unsupportedMediaType()
	}
	var opts metav1.PatchOptions
	if err := r.readQuery(&opts); err != nil {
		return false, err
	}
	if err := invalidOptions("PatchOptions", metavalidation.ValidatePatchOptions(&opts, patchType)); err != nil {
		return false, err
	}
	return opts.Force != nil && *opts.Force, r.readWriteOptions("PatchOptions")
}

func (r *request) applies() bool { return types.PatchType(r.mediaType) == types.ApplyYAMLPatchType }

func (c *Cluster) servePatch(r *request) (reply, error) {
	force, err := r.readPatchOptions()
	if err != nil {
		return reply{}, err
	}
	current := c.lookup(r.locate(r.name))
	if current == nil {
		if !r.applies() || r.subresource != "" {
			return reply{}, r.notFound()
		}
		obj, err := c.createByApply(r, force)
		if err != nil {
			return reply{}, err
		}
		return reply{http.StatusCreated, r.present(obj)}, nil
	}
	old, err := c.view(r, current)
	if err != nil {
		return reply{}, err
	}
	obj, err := c.patch(r, old, force)
	if err != nil {
		return reply{}, err
	}
	if obj, err = c.replace(r, current, old, obj); err != nil {
		return reply{}, err
	}
	return reply{http.StatusOK, r.present(obj)}, nil
}

// patch returns what the request makes of live, with its managed fields.
func (c *Cluster) patch(r *request, live *object, force bool) (*object, error) {
	if r.applies() {
		return c.apply(r, live, force)
	}
	data, err := r.patched(live.Object, r.bodyKind().gvk)
	if err != nil {
		return nil, err
	}
	obj, err := r.decode(data)
	if err != nil {
		return nil, apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error())})
	}
	if err := r.place(obj); err != nil {
		return nil, err
	}
	return c.trackUpdate(r, live, obj)
}

// patched returns the JSON of target, which is of kind gvk, after any patch but an apply.
func (r *request) patched(target any, gvk schema.GroupVersionKind) ([]byte, error) {
	original, err := marshal(target)
	if err != nil {
		return nil, err
	}
	if types.PatchType(r.mediaType) == types.JSONPatchType {
		patch, err := jsonpatch.DecodePatch(r.body)
		if err != nil {
			return nil, badRequest(err)
		}
		if len(patch) > maxPatchOperations {
			return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("The allowed maximum operations in a JSON patch is %d, got %d", maxPatchOperations, len(patch)))
		}
		data, err := patch.Apply(original)
		if err != nil {
			// A real server does not say which operation failed, so no client may come to rely on it.
			return nil, apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", "", 0, false)
		}
		return data, nil
	}
	if err := json.Unmarshal(r.body, &map[string]any{}); err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("error decoding patch: %v", err))
	}
	if types.PatchType(r.mediaType) == types.MergePatchType {
		data, err := jsonpatch.MergePatch(original, r.body)
		return data, badRequest(err)
	}
	typed, err := builtinScheme().New(gvk)
	if err != nil {
		return nil, err
	}
	return strategicpatch.StrategicMergePatch(original, r.body, typed)
}

func (c *Cluster) createByApply(r *request, force bool) (*object, error) {
	empty, err := r.kind.empty()
	if err != nil {
		return nil, err
	}
	obj, err := c.apply(r, empty, force)
	if err != nil {
		return nil, err
	}
	if uid := obj.GetUID(); uid != "" {
		return nil, r.conflict("uid mismatch: the provided object specified uid %s, and no existing object was found", uid)
	}
	r.ignoreVersion(obj)
	return c.insert(r, obj)
}

// apply merges the body into live, which it leaves unchanged.
func (c *Cluster) apply(r *request, live *object, force bool) (*object, error) {
	intent, err := decodeIntent(r.body)
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("error decoding YAML: %v", err))
	}
	manager, err := c.fieldManager(r)
	if err != nil {
		return nil, err
	}
	// The result shares parts of the live object and is then edited, hence the copy.
	merged, err := manager.Apply(live.DeepCopy(), &object{Object: intent}, r.manager, force)
	if err != nil {
		return nil, err
	}
	data, err := marshal(merged.(*object).Object)
	if err != nil {
		return nil, err
	}
	obj := &object{}
	if k := r.bodyKind(); k.custom == nil {
		obj, _, err = k.decode(data)
	} else if err = obj.UnmarshalJSON(data); err == nil {
		r.kind.custom.Default(obj.Object) // and no pruning: a null that the merge left is validated
	}
	if err != nil {
		return nil, err
	}
	return obj, r.place(obj)
}
