package memcluster

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/prepare"
	"github.com/ctrlkit/ctrlkit/memcluster/internal/validate"
)

// runPlugins does to obj what the server's own admission plugins do. old is nil on create.
func (c *Cluster) runPlugins(r *request, obj, old *object) error {
	if !r.kind.plugins || r.subresource != "" {
		return nil
	}
	typed := r.kind.typed(obj)
	if err := prepare.Admit(typed, r.kind.typed(old), typedReader{c}, c.settings.Plugins); err != nil {
		return apierrors.NewForbidden(r.kind.resource(), obj.GetName(), err)
	}
	replaceContent(obj, typed)
	return nil
}

// setServerFields sets what the server owns in a built-in object. old is nil on create.
func (c *Cluster) setServerFields(r *request, obj, old *object) error {
	k := r.kind
	if !k.serverFields {
		return nil
	}
	if k.resource() == jobs && old == nil {
		generateSelector(obj)
	}
	typed, before := k.typed(obj), k.typed(old)
	prepare.Store(typed, before, r.user)
	if service, ok := typed.(*corev1.Service); ok && r.subresource == "" {
		was, _ := before.(*corev1.Service)
		if errs := c.pool.Allocate(service, was, r.dryRun); len(errs) > 0 {
			return apierrors.NewInvalid(k.gvk.GroupKind(), obj.GetName(), errs)
		}
	}
	replaceContent(obj, typed)
	return nil
}

// shareJobLabels makes a Job's labels the very map that its template has, as the server's default does.
// So the labels that are generated for the template reach the Job only if it had none of its own.
func shareJobLabels(obj *object) {
	if labels := valueAt(obj, "spec.template.metadata.labels"); labels != nil {
		obj.Object["metadata"].(map[string]any)["labels"] = labels
	}
}

func generateSelector(job *object) {
	if valueAt(job, "spec.manualSelector") == true {
		return
	}
	add := func(key, value string, path ...string) {
		if _, found, _ := unstructured.NestedFieldNoCopy(job.Object, append(path, key)...); !found {
			_ = unstructured.SetNestedField(job.Object, value, append(path, key)...) // the path was decoded from maps
		}
	}
	for key, value := range validate.JobLabels(job) {
		add(key, value, "spec", "template", "metadata", "labels")
	}
	add(batchv1.ControllerUidLabel, string(job.GetUID()), "spec", "selector", "matchLabels")
}
