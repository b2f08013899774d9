package run

import (
	"encoding/json"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlkit/ctrlkit/internal/testing/compare"
	"github.com/ctrlkit/ctrlkit/internal/testing/wire"
)

// followClaims brings into view the claims of a StatefulSet that the operator writes. Their loss is its doing, though it never names them.
func (r *run) followClaims(req wire.Request) {
	if req.Group == appsv1.GroupName && req.Resource == "statefulsets" {
		r.cluster.Footprint.Include([]wire.Place{{Resource: corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), Namespace: req.Namespace}})
	}
}

// markReused notes the claims from before the last judged step that a Pod made since then mounts.
func (r *run) markReused(churn compare.Churn, objects []unstructured.Unstructured) error {
	mounted := map[string]sets.Set[string]{} // by namespace
	for i := range objects {
		claim, namespace := &objects[i], objects[i].GetNamespace()
		if claim.GetKind() != "PersistentVolumeClaim" || !claim.GetCreationTimestamp().Time.Before(r.latestAt.Truncate(time.Second)) {
			continue
		}
		if mounted[namespace] == nil {
			var err error
			if mounted[namespace], err = r.mountedClaims(namespace, r.latestAt); err != nil {
				return err
			}
		}
		key := r.names.key(claim, objects)
		if t, counted := churn[key]; counted && mounted[namespace].Has(claim.GetName()) {
			t.Reused = true
			churn[key] = t
		}
	}
	return nil
}

// inUse reports whether obj is a claim that a Pod mounts. To delete it only makes it terminating, which no operator can undo.
func (r *run) inUse(obj *unstructured.Unstructured) bool {
	if obj.GetKind() != "PersistentVolumeClaim" {
		return false
	}
	mounted, err := r.mountedClaims(obj.GetNamespace(), time.Time{})
	return err == nil && mounted.Has(obj.GetName())
}

// mountedClaims returns the names of the claims of the Pods that were made since a time.
func (r *run) mountedClaims(namespace string, since time.Time) (sets.Set[string], error) {
	// The trial's scheme may lack Pods.
	data, err := r.cluster.Raw.Get().AbsPath("api", "v1").Namespace(namespace).Resource("pods").SetHeader("Accept", "application/json").DoRaw(r.ctx)
	var pods corev1.PodList
	if err == nil {
		err = json.Unmarshal(data, &pods)
	}
	if err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	claims := sets.New[string]()
	for _, pod := range pods.Items {
		for _, volume := range pod.Spec.Volumes {
			if volume.PersistentVolumeClaim != nil && !pod.CreationTimestamp.Time.Before(since.Truncate(time.Second)) {
				claims.Insert(volume.PersistentVolumeClaim.ClaimName)
			}
		}
	}
	return claims, nil
}
