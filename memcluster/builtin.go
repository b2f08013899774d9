package memcluster

import (
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
)

var (
	namespaces  = corev1.Resource("namespaces")
	pods        = corev1.Resource("pods")
	definitions = apiextensionsv1.Resource("customresourcedefinitions")
)

// builtinScheme is private because programs add their own types to client-go's.
var builtinScheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	utilruntime.Must(apiextensionsv1.AddToScheme(s))
	return s
})

var builtinKinds = sync.OnceValue(func() []*kind {
	var kinds []*kind
	add := func(apiVersion, name string, k kind) *kind {
		k.gvk = schema.FromAPIVersionAndKind(apiVersion, name)
		k.plural, k.singular, k.listKind = pluralOf(k.gvk), strings.ToLower(name), name+"List"
		if k.validName == nil {
			k.validName = apivalidation.NameIsDNSSubdomain
		}
		k.stored, k.versions, k.fieldManager = &k, []*kind{&k}, fieldManagers(&k)
		kinds = append(kinds, &k)
		return &k
	}
	list := strings.Fields
	all, spec := list("all"), list("spec")
	pending := map[string]any{"phase": "Pending"}
	replicas := &apiextensionsv1.CustomResourceSubresourceScale{SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas", LabelSelectorPath: new(".spec.selector")}

	add("v1", "ConfigMap", kind{shortNames: list("cm"), validate: validateData})
	add("v1", "Endpoints", kind{shortNames: list("ep"), createsOnUpdate: true})
	add("v1", "LimitRange", kind{shortNames: list("limits"), createsOnUpdate: true, unenforced: true})
	add("v1", "Namespace", kind{shortNames: list("ns"), clusterScoped: true, hasStatus: true, further: list("finalize"), returnsDeleted: true,
		validName: apivalidation.NameIsDNSLabel, emptyStatus: map[string]any{"phase": "Active"}, selectable: paths("status.phase")})
	add("v1", "Node", kind{shortNames: list("no"), clusterScoped: true, hasStatus: true, createsStatus: true, selectable: paths("spec.unschedulable")})
	add("v1", "PersistentVolume", kind{shortNames: list("pv"), clusterScoped: true, hasStatus: true, returnsDeleted: true, emptyStatus: pending})
	add("v1", "PersistentVolumeClaim", kind{shortNames: list("pvc"), hasStatus: true, returnsDeleted: true, emptyStatus: pending, immutable: list("spec.accessModes")})
	add("v1", "Pod", kind{shortNames: list("po"), categories: all, hasStatus: true, returnsDeleted: true, generation: spec, emptyStatus: pending,
		keptByStatus: list("metadata.ownerReferences"), validate: validatePod,
		selectable: paths("spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork status.phase status.podIP status.nominatedNodeName")})
	add("v1", "PodTemplate", kind{returnsDeleted: true, generation: list("template")})
	add("v1", "ReplicationController", kind{shortNames: list("rc"), categories: all, hasStatus: true, scale: replicas, generation: spec, orphans: true, selectable: paths("status.replicas")})
	add("v1", "ResourceQuota", kind{shortNames: list("quota"), hasStatus: true, returnsDeleted: true, unenforced: true})
	add("v1", "Secret", kind{validate: validateData, immutable: list("type"), selectable: paths("type")})
	add("v1", "Service", kind{shortNames: list("svc"), categories: all, hasStatus: true, returnsDeleted: true, createsOnUpdate: true,
		validName: apivalidation.NameIsDNS1035Label, selectable: paths("spec.clusterIP spec.type")})
	add("v1", "ServiceAccount", kind{shortNames: list("sa"), returnsDeleted: true})

	coreEvent := add("v1", "Event", kind{shortNames: list("ev"), createsOnUpdate: true, uncollected: true, anyFinalizer: true, validName: isPathSegment, selectable: coreEventFields()})
	event := add("events.k8s.io/v1", "Event", kind{shortNames: list("ev"), createsOnUpdate: true, uncollected: true, validate: validateEvent, selectable: eventFields(),
		immutable: list("regarding related reason note action type eventTime reportingController reportingInstance")})
	event.stored, event.translate, coreEvent.translate = coreEvent, fromCoreEvent, toCoreEvent
	event.versions = []*kind{coreEvent, event}
	coreEvent.versions = event.versions

	selector := list("spec.selector")
	add("apps/v1", "ControllerRevision", kind{immutable: list("data")})
	add("apps/v1", "DaemonSet", kind{shortNames: list("ds"), categories: all, hasStatus: true, generation: spec, immutable: selector, validate: validateWorkload})
	add("apps/v1", "Deployment", kind{shortNames: list("deploy"), categories: all, hasStatus: true, scale: replicas, immutable: selector, validate: validateWorkload,
		generation: list("spec metadata.annotations"), keptByStatus: list("metadata.labels")})
	add("apps/v1", "ReplicaSet", kind{shortNames: list("rs"), categories: all, hasStatus: true, scale: replicas, generation: spec, immutable: selector, validate: validateWorkload,
		selectable: paths("status.replicas")})
	add("apps/v1", "StatefulSet", kind{shortNames: list("sts"), categories: all, hasStatus: true, scale: replicas, generation: spec, validate: validateStatefulSet,
		validName: apivalidation.NameIsDNSLabel, immutable: list("spec.selector spec.serviceName")})
	add("batch/v1", "CronJob", kind{shortNames: list("cj"), categories: all, hasStatus: true, generation: spec})
	add("batch/v1", "Job", kind{categories: all, hasStatus: true, generation: spec, orphans: true, validate: validateJob,
		selectable: map[string]string{"status.successful": "status.succeeded"}})
	add("autoscaling/v2", "HorizontalPodAutoscaler", kind{shortNames: list("hpa"), categories: all, hasStatus: true})
	add("policy/v1", "PodDisruptionBudget", kind{shortNames: list("pdb"), hasStatus: true, generation: spec, needsVersion: true, anyFinalizer: true, validName: isPathSegment})

	add("coordination.k8s.io/v1", "Lease", kind{needsVersion: true, createsOnUpdate: true, anyFinalizer: true})
	add("discovery.k8s.io/v1", "EndpointSlice", kind{generation: list("endpoints ports metadata.labels"), immutable: list("addressType")})
	add("networking.k8s.io/v1", "Ingress", kind{shortNames: list("ing"), hasStatus: true, generation: spec})
	add("networking.k8s.io/v1", "IngressClass", kind{clusterScoped: true, generation: spec, immutable: list("spec.controller")})
	add("networking.k8s.io/v1", "NetworkPolicy", kind{shortNames: list("netpol"), generation: spec})
	add("node.k8s.io/v1", "RuntimeClass", kind{clusterScoped: true, needsVersion: true, createsOnUpdate: true, anyFinalizer: true, immutable: list("handler")})
	add("scheduling.k8s.io/v1", "PriorityClass", kind{shortNames: list("pc"), clusterScoped: true, generation: list("value"), immutable: list("value")})
	add("storage.k8s.io/v1", "StorageClass", kind{shortNames: list("sc"), clusterScoped: true, returnsDeleted: true, immutable: list("provisioner parameters")})

	const rbac = "rbac.authorization.k8s.io/v1"
	add(rbac, "ClusterRole", kind{clusterScoped: true, createsOnUpdate: true, validName: isPathSegment})
	add(rbac, "ClusterRoleBinding", kind{clusterScoped: true, createsOnUpdate: true, validName: isPathSegment, immutable: list("roleRef")})
	add(rbac, "Role", kind{createsOnUpdate: true, validName: isPathSegment})
	add(rbac, "RoleBinding", kind{createsOnUpdate: true, validName: isPathSegment, immutable: list("roleRef")})

	const admission = "admissionregistration.k8s.io/v1"
	metadata := list("metadata.labels metadata.annotations metadata.finalizers metadata.ownerReferences")
	extensions, webhooks := list("api-extensions"), list("webhooks")
	add(admission, "MutatingWebhookConfiguration", kind{categories: extensions, clusterScoped: true, needsVersion: true, anyFinalizer: true, generation: webhooks})
	add(admission, "ValidatingWebhookConfiguration", kind{categories: extensions, clusterScoped: true, needsVersion: true, anyFinalizer: true, generation: webhooks})
	add(admission, "ValidatingAdmissionPolicy", kind{categories: extensions, clusterScoped: true, needsVersion: true, anyFinalizer: true, generation: spec, hasStatus: true, keptByStatus: metadata, unenforced: true})
	add(admission, "ValidatingAdmissionPolicyBinding", kind{categories: extensions, clusterScoped: true, needsVersion: true, anyFinalizer: true, generation: spec, unenforced: true})
	add("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", kind{clusterScoped: true, hasStatus: true, generation: spec, keptByStatus: metadata, unenforced: true})
	add("flowcontrol.apiserver.k8s.io/v1", "PriorityLevelConfiguration", kind{clusterScoped: true, hasStatus: true, generation: spec, keptByStatus: metadata, unenforced: true})
	add("apiextensions.k8s.io/v1", "CustomResourceDefinition", kind{shortNames: list("crd crds"), categories: extensions, clusterScoped: true, hasStatus: true,
		needsVersion: true, anyFinalizer: true, generation: spec, immutable: list("spec.group spec.scope spec.names.plural spec.names.kind")})
	return kinds
})

// bodyKinds has the kinds that only subresources take, by the subresource.
var bodyKinds = sync.OnceValue(func() map[string]*kind {
	kinds := map[string]*kind{"scale": {gvk: scaleKind}}
	for _, k := range kinds {
		k.stored, k.versions, k.fieldManager = k, []*kind{k}, fieldManagers(k)
	}
	return kinds
})

func pluralOf(builtin schema.GroupVersionKind) string {
	plural, _ := meta.UnsafeGuessKindToResource(builtin)
	return plural.Resource
}

// paths makes each path in a space-separated list a field selector label.
func paths(list string) map[string]string {
	selectable := map[string]string{}
	for path := range strings.FieldsSeq(list) {
		selectable[path] = path
	}
	return selectable
}

func isPathSegment(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}
