package memcluster

import (
	"net/netip"
	"strings"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlkit/ctrlkit/memcluster/internal/apiservice"
)

var (
	namespaces      = corev1.Resource("namespaces")
	pods            = corev1.Resource("pods")
	services        = corev1.Resource("services")
	claims          = corev1.Resource("persistentvolumeclaims")
	jobs            = batchv1.Resource("jobs")
	signingRequests = certificatesv1.Resource("certificatesigningrequests")
	definitions     = apiextensionsv1.Resource("customresourcedefinitions")
)

// builtinScheme is private because programs add their own types to client-go's.
var builtinScheme = sync.OnceValue(func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	utilruntime.Must(apiextensionsv1.AddToScheme(s))
	s.AddKnownTypes(apiservice.GroupVersion, &apiservice.APIService{})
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
	all, extensions, spec := list("all"), list("api-extensions"), list("spec")
	metadata := list("metadata.labels metadata.annotations metadata.finalizers metadata.ownerReferences")
	pending := map[string]any{"phase": "Pending"}
	replicas := &apiextensionsv1.CustomResourceSubresourceScale{SpecReplicasPath: ".spec.replicas", StatusReplicasPath: ".status.replicas", LabelSelectorPath: new(".spec.selector")}

	add("v1", "ConfigMap", kind{shortNames: list("cm")})
	add("v1", "Endpoints", kind{shortNames: list("ep"), createsOnUpdate: true})
	add("v1", "LimitRange", kind{shortNames: list("limits"), createsOnUpdate: true, unenforced: true})
	add("v1", "Namespace", kind{shortNames: list("ns"), clusterScoped: true, hasStatus: true, further: list("finalize"), returnsDeleted: true,
		validName: apivalidation.NameIsDNSLabel, emptyStatus: map[string]any{"phase": "Active"}, selectable: paths("status.phase")})
	add("v1", "Node", kind{shortNames: list("no"), plugins: true, clusterScoped: true, hasStatus: true, createsStatus: true, selectable: paths("spec.unschedulable")})
	add("v1", "PersistentVolume", kind{shortNames: list("pv"), plugins: true, serverFields: true, clusterScoped: true, hasStatus: true, returnsDeleted: true, emptyStatus: pending})
	add("v1", "PersistentVolumeClaim", kind{shortNames: list("pvc"), plugins: true, serverFields: true, hasStatus: true, returnsDeleted: true, emptyStatus: pending})
	add("v1", "Pod", kind{shortNames: list("po"), categories: all, hasStatus: true, returnsDeleted: true, generation: spec, emptyStatus: pending,
		keptByStatus: list("metadata.ownerReferences"), plugins: true, serverFields: true, further: list("binding eviction"),
		selectable: paths("spec.nodeName spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork status.phase status.podIP status.nominatedNodeName")})
	add("v1", "PodTemplate", kind{serverFields: true, returnsDeleted: true, generation: list("template")})
	add("v1", "ReplicationController", kind{shortNames: list("rc"), serverFields: true, categories: all, hasStatus: true, scale: replicas, generation: spec, orphans: true, selectable: paths("status.replicas")})
	add("v1", "ResourceQuota", kind{shortNames: list("quota"), hasStatus: true, returnsDeleted: true, unenforced: true})
	add("v1", "Secret", kind{immutable: list("type"), selectable: paths("type")})
	add("v1", "Service", kind{shortNames: list("svc"), serverFields: true, categories: all, hasStatus: true, returnsDeleted: true, createsOnUpdate: true,
		validName: apivalidation.NameIsDNS1035Label, selectable: paths("spec.clusterIP spec.type")})
	add("v1", "ServiceAccount", kind{shortNames: list("sa"), further: list("token"), returnsDeleted: true})

	coreEvent := add("v1", "Event", kind{shortNames: list("ev"), createsOnUpdate: true, uncollected: true, anyFinalizer: true, validName: isPathSegment, selectable: coreEventFields()})
	event := add("events.k8s.io/v1", "Event", kind{shortNames: list("ev"), createsOnUpdate: true, uncollected: true, selectable: eventFields(),
		immutable: list("regarding=involvedObject related reason note=message action type eventTime reportingController reportingInstance " +
			"deprecatedSource=source deprecatedCount=count deprecatedFirstTimestamp=firstTimestamp deprecatedLastTimestamp=lastTimestamp")})
	pair(coreEvent, event, toCoreEvent, fromCoreEvent)

	selector := list("spec.selector")
	add("apps/v1", "ControllerRevision", kind{immutable: list("data")})
	add("apps/v1", "DaemonSet", kind{shortNames: list("ds"), serverFields: true, categories: all, hasStatus: true, generation: spec, immutable: selector})
	add("apps/v1", "Deployment", kind{shortNames: list("deploy"), serverFields: true, categories: all, hasStatus: true, scale: replicas, immutable: selector,
		generation: list("spec metadata.annotations"), keptByStatus: list("metadata.labels")})
	add("apps/v1", "ReplicaSet", kind{shortNames: list("rs"), serverFields: true, categories: all, hasStatus: true, scale: replicas, generation: spec, immutable: selector,
		selectable: paths("status.replicas")})
	add("apps/v1", "StatefulSet", kind{shortNames: list("sts"), serverFields: true, categories: all, hasStatus: true, scale: replicas, generation: spec,
		validName: apivalidation.NameIsDNSLabel})
	add("batch/v1", "CronJob", kind{shortNames: list("cj"), serverFields: true, categories: all, hasStatus: true, generation: spec})
	add("batch/v1", "Job", kind{serverFields: true, categories: all, hasStatus: true, generation: spec, orphans: true,
		selectable: map[string]string{"status.successful": "status.succeeded"}})
	autoscaler := kind{shortNames: list("hpa"), categories: all, hasStatus: true}
	pair(add("autoscaling/v2", "HorizontalPodAutoscaler", autoscaler), add("autoscaling/v1", "HorizontalPodAutoscaler", autoscaler), toAutoscalerV2, toAutoscalerV1)
	add("policy/v1", "PodDisruptionBudget", kind{shortNames: list("pdb"), hasStatus: true, generation: spec, needsVersion: true, anyFinalizer: true, validName: isPathSegment})

	add("coordination.k8s.io/v1", "Lease", kind{needsVersion: true, createsOnUpdate: true, anyFinalizer: true})
	add("discovery.k8s.io/v1", "EndpointSlice", kind{generation: list("endpoints ports metadata.labels"), immutable: list("addressType")})
	add("networking.k8s.io/v1", "Ingress", kind{shortNames: list("ing"), plugins: true, hasStatus: true, generation: spec})
	add("networking.k8s.io/v1", "IngressClass", kind{clusterScoped: true, generation: spec, immutable: list("spec.controller")})
	add("networking.k8s.io/v1", "NetworkPolicy", kind{shortNames: list("netpol"), generation: spec})
	add("node.k8s.io/v1", "RuntimeClass", kind{clusterScoped: true, needsVersion: true, createsOnUpdate: true, anyFinalizer: true, immutable: list("handler")})
	add("scheduling.k8s.io/v1", "PriorityClass", kind{shortNames: list("pc"), clusterScoped: true, generation: list("value"), immutable: list("value preemptionPolicy")})
	add("storage.k8s.io/v1", "StorageClass", kind{shortNames: list("sc"), clusterScoped: true, returnsDeleted: true, immutable: list("volumeBindingMode")})
	add("storage.k8s.io/v1", "CSIDriver", kind{clusterScoped: true, returnsDeleted: true, needsVersion: true, generation: spec, lateGeneration: true,
		immutable: list("spec.attachRequired=spec.attachedRequired spec.volumeLifecycleModes")})
	add("storage.k8s.io/v1", "CSINode", kind{clusterScoped: true, returnsDeleted: true, needsVersion: true})
	add("storage.k8s.io/v1", "CSIStorageCapacity", kind{needsVersion: true, immutable: list("nodeTopology storageClassName")})
	add("storage.k8s.io/v1", "VolumeAttachment", kind{clusterScoped: true, hasStatus: true, returnsDeleted: true, needsVersion: true, keptByStatus: metadata, immutable: spec})
	add("storage.k8s.io/v1", "VolumeAttributesClass", kind{shortNames: list("vac"), clusterScoped: true, returnsDeleted: true, plugins: true, immutable: list("driverName parameters")})
	add("networking.k8s.io/v1", "IPAddress", kind{shortNames: list("ip"), clusterScoped: true, validName: isIPAddress, immutable: list("spec.parentRef")})
	add("networking.k8s.io/v1", "ServiceCIDR", kind{ownsKept: true, clusterScoped: true, hasStatus: true, keptByStatus: metadata, unenforced: true})
	add("resource.k8s.io/v1", "DeviceClass", kind{clusterScoped: true, returnsDeleted: true, generation: spec})
	add("resource.k8s.io/v1", "ResourceClaim", kind{ownsKept: true, hasStatus: true, returnsDeleted: true, keptByStatus: metadata, immutable: spec})
	add("resource.k8s.io/v1", "ResourceClaimTemplate", kind{returnsDeleted: true, immutable: spec})
	add("resource.k8s.io/v1", "ResourceSlice", kind{clusterScoped: true, returnsDeleted: true, generation: spec, immutable: list("spec.driver spec.nodeName spec.pool.name"), selectable: paths("spec.driver spec.nodeName")})
	add("certificates.k8s.io/v1", "CertificateSigningRequest", kind{shortNames: list("csr"), clusterScoped: true, hasStatus: true, further: list("approval"), serverFields: true,
		validName: isPathSegment, selectable: paths("spec.signerName")})
	add("apiregistration.k8s.io/v1", "APIService", kind{serverFields: true, categories: extensions, clusterScoped: true, hasStatus: true, needsVersion: true, anyFinalizer: true, keptByStatus: metadata, unenforced: true})

	add("v1", "Binding", kind{action: true})
	add("authorization.k8s.io/v1", "LocalSubjectAccessReview", kind{action: true})
	for _, name := range list("SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview") {
		add("authorization.k8s.io/v1", name, kind{action: true, clusterScoped: true})
	}
	for _, name := range list("SelfSubjectReview TokenReview") {
		add("authentication.k8s.io/v1", name, kind{action: true, clusterScoped: true})
	}

	const rbac = "rbac.authorization.k8s.io/v1"
	add(rbac, "ClusterRole", kind{clusterScoped: true, createsOnUpdate: true, validName: isPathSegment})
	add(rbac, "ClusterRoleBinding", kind{clusterScoped: true, createsOnUpdate: true, validName: isPathSegment})
	add(rbac, "Role", kind{createsOnUpdate: true, validName: isPathSegment})
	add(rbac, "RoleBinding", kind{createsOnUpdate: true, validName: isPathSegment})

	const admission = "admissionregistration.k8s.io/v1"
	webhooks := list("webhooks")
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

// pair makes two built-in kinds show the same objects.
func pair(stored, other *kind, toStored, toOther func(*object)) {
	other.stored, stored.translate, other.translate = stored, toStored, toOther
	stored.versions = []*kind{stored, other}
	other.versions = stored.versions
}

// bodyKinds has the kinds that only subresources take, by the subresource.
var bodyKinds = sync.OnceValue(func() map[string]*kind {
	kinds := map[string]*kind{
		"scale":    {gvk: scaleKind},
		"binding":  {gvk: schema.FromAPIVersionAndKind("v1", "Binding"), action: true},
		"eviction": {gvk: schema.FromAPIVersionAndKind("policy/v1", "Eviction"), action: true},
		"token":    {gvk: schema.FromAPIVersionAndKind("authentication.k8s.io/v1", "TokenRequest"), action: true},
	}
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

func isIPAddress(name string, _ bool) []string {
	if ip, err := netip.ParseAddr(name); err != nil || ip.String() != name {
		return []string{"must be an IP address in its canonical form"}
	}
	return nil
}

func isPathSegment(name string, prefix bool) []string {
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}
