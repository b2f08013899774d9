package manifest

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/ctrlkit/ctrlkit/internal/ledger"
)

var (
	serverMetadata = []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink"}
	// Prefixes of the labels and annotations that record one cluster's history.
	bookkeeping = []string{
		"kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/", "deprecated.daemonset.template.generation",
		"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/storage-provisioner",
		"kubernetes.io/metadata.name", "kubernetes.io/service-account.uid", "ctrlkit.dev/",
	}
	jobLabels = []string{"controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"}
)

// dropServerFields makes what kubectl get prints fit to apply, in any cluster.
func dropServerFields(u *unstructured.Unstructured) {
	metadata := u.Object["metadata"].(map[string]any)
	if metadata["uid"] != nil || metadata["resourceVersion"] != nil {
		dropAssigned(u, metadata)
	}
	delete(u.Object, "status")
	for _, field := range serverMetadata {
		delete(metadata, field)
	}
	maps.DeleteFunc(metadata, func(_ string, value any) bool {
		entries, isMap := value.(map[string]any)
		return value == nil || isMap && len(entries) == 0
	})
	dropNullTimestamps(u.Object)
	ledger.Strip(u.Object)
}

// dropAssigned removes fields that an author may set too, and is therefore only
// for objects that came from a server.
func dropAssigned(u *unstructured.Unstructured, metadata map[string]any) {
	// With an owner that the cluster lacks, the object would be collected at once;
	// and a finalizer belongs to a controller, which adds it again.
	delete(metadata, "ownerReferences")
	delete(metadata, "finalizers")
	dropKeys(metadata["labels"], bookkeeping)
	dropKeys(metadata["annotations"], bookkeeping)
	dropUIDsOfReferences(u.Object)

	spec, _ := u.Object["spec"].(map[string]any)
	switch u.GroupVersionKind().GroupKind().String() {
	case "Service":
		if spec["clusterIP"] != "None" {
			delete(spec, "clusterIP")
		}
		delete(spec, "clusterIPs")
		delete(spec, "healthCheckNodePort")
	case "Namespace":
		delete(u.Object, "spec")
	case "PersistentVolumeClaim":
		if volume, _ := spec["volumeName"].(string); volume == "pvc-"+string(u.GetUID()) {
			delete(spec, "volumeName")
		}
	case "Job.batch":
		if spec["manualSelector"] != true {
			delete(spec, "selector")
			labels, _, _ := unstructured.NestedFieldNoCopy(spec, "template", "metadata", "labels")
			dropKeys(labels, jobLabels)
			dropKeys(metadata["labels"], jobLabels)
		}
	case "ClusterRole.rbac.authorization.k8s.io":
		if u.Object["aggregationRule"] != nil {
			delete(u.Object, "rules")
		}
	}
}

func dropKeys(object any, prefixes []string) {
	entries, _ := object.(map[string]any)
	maps.DeleteFunc(entries, func(key string, _ any) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
	})
}

// dropNullTimestamps removes what Go's encoder leaves in every template.
func dropNullTimestamps(value any) {
	forEachObject(value, func(fields map[string]any) {
		if metadata, ok := fields["metadata"].(map[string]any); ok && metadata["creationTimestamp"] == nil {
			delete(metadata, "creationTimestamp")
		}
	})
}

// dropUIDsOfReferences makes each reference go by its name, such as a volume's to its claim.
func dropUIDsOfReferences(value any) {
	forEachObject(value, func(fields map[string]any) {
		if fields["kind"] != nil && fields["name"] != nil && fields["uid"] != nil {
			delete(fields, "uid")
			delete(fields, "resourceVersion")
		}
	})
}

func forEachObject(value any, visit func(map[string]any)) {
	switch value := value.(type) {
	case map[string]any:
		visit(value)
		for _, child := range value {
			forEachObject(child, visit)
		}
	case []any:
		for _, child := range value {
			forEachObject(child, visit)
		}
	}
}
