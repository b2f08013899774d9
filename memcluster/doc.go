// Package memcluster answers the Kubernetes REST API from memory, behind a *rest.Config.
//
// It opens no socket and keeps no goroutine running, so an unmodified controller-runtime manager
// runs on it, also inside testing/synctest. Call [New] inside the bubble that uses the cluster.
// In a test binary, importing it removes the rate limiter from apimachinery's error handlers,
// which would sleep for years on a fake clock.
//
// It keeps the API server's rules for resource versions, generations, finalizers, status,
// field management and custom resource schemas. It also collects garbage, empties deleted
// namespaces and establishes CRDs, each before the request that caused the work returns.
//
// Built-in kinds get the server's defaults and its common validation. Webhooks are called through
// [Options].Webhooks, and an impersonated user is held to the cluster's roles. It has no workload
// controllers and no nodes. A request that it does not implement gets status 501 and a message that says so.
//
// The command cmd/memcluster serves it to programs that cannot import it.
//
// # What it does
//
// Its reference is kube-apiserver 1.34 with envtest's flags. That release is also what /version reports.
//
//   - Resources: Every stable built-in resource but ComponentStatus. The standard namespaces, roles, bindings, priority
//     classes and flow schemas, and the kubernetes Service.
//   - Reads: Discovery, OpenAPI v3, get and list. Label and field selectors, a CRD's selectableFields and printer
//     columns, pages of one snapshot, exact versions, metadata-only answers.
//   - Watches: From a version or from the current state. Streaming lists, bookmarks, timeouts, 410 on expiry, objects
//     entering and leaving a selector.
//   - Writes: Create, update, JSON, merge and strategic patches, server-side apply, delete, delete-collection. Dry run,
//     preconditions, generateName, fieldValidation. Bodies in JSON, YAML or protobuf.
//   - Metadata: managedFields by apimachinery's field manager. Each kind's generation rule. A write that changes
//     nothing keeps its resourceVersion.
//   - Limits: 3 MiB for a request, 10,000 operations in a JSON patch, and etcd's 1.5 MiB for an object, which gives
//     status 500. To make room, any write but an apply drops the managedFields.
//   - Subresources: status, scale, finalize, token, eviction, binding and approval.
//   - Deletion: Finalizers. Background, foreground and orphan collection. Grace periods of Pods on a node. A deleted
//     namespace or CRD takes its objects with it and admits no new ones.
//   - CRDs: Given at the start, or created, changed and deleted later. Pruning, defaulting, schema and CEL validation
//     with ratcheting, by apiextensions-apiserver's code. Several versions, with or without a conversion webhook.
//   - Defaults: Those of the built-in kinds, a Job's selector and labels, and a Service's cluster IP from 10.0.0.0/16
//     and node ports. An apply owns none of them.
//   - Validation: Required fields, ranges, duplicate names, fields that exclude each other, dangling mounts and
//     immutable fields. In a status: counts, addresses, conditions and a Namespace's phase. The rules of both Event
//     APIs. A refusal names the fields that the server names.
//   - Admission: Webhooks, with their rules, selectors, match conditions, order, reinvocation, failure policy, dry run
//     and warnings. A Pod's priority, runtime class and default tolerations. Default storage and ingress classes, the
//     protection of claims and volumes, and the rule for resizing a claim. A namespace's lifecycle, a new Node's taint,
//     and who may approve or sign a certificate.
//   - Roles: An impersonated user, or the holder of a token that the cluster issued, is held to the RBAC objects, and
//     cannot grant more than it holds. Access, rules and token reviews agree, and to impersonate takes that right. In
//     the package, any other request is the administrator's.
//
// # What it does not do
//
// These requests get status 501, with a message that starts "memcluster does not support":
//
//   - Alpha and beta resources: All built-in ones, and ComponentStatus. They are also absent from discovery, so a
//     controller-runtime client reports "no matches for kind".
//   - Other subresources: Such as log, exec, proxy, resize and ephemeralcontainers.
//   - The server's own paths: /metrics, and /openapi/v2, except that kubectl gets an empty document.
//   - Conversion without Options.Webhooks: Anything that needs a conversion webhook. The stored version of such a CRD
//     works.
//   - Clashing CRDs: One whose kind is already taken in its group.
//
// Answers are in JSON. A client that accepts only protobuf, or only a table of a built-in kind, gets status 406.
//
// These requests are answered, but not as they would be on a real cluster. Use kittest.Real for a test that depends on
// them.
//
//   - The rarer rules of built-in kinds: Little beyond metadata and immutable fields is checked in quotas, limit
//     ranges, admission policies, flow control, CSI objects and device claims. In a Pod, the same goes for cloud
//     volumes, sysctls, AppArmor, Windows options and Pod-level resources, which are not defaulted either. Most wording
//     differs, and no warning advises against a deprecated field.
//   - Feature gates: A StatefulSet's maxUnavailable, hostnameOverride, and a regular container's restart rules and stop
//     signal are dropped. Other fields that 1.34 lacks or has switched off are stored.
//   - Full validation of CRDs: A schema must be structural and its defaults and rules must be valid, but CEL cost
//     limits and printer columns are not checked.
//   - Other admission: Admission policies, quotas, limit ranges, flow control, ServiceCIDRs and APIServices are stored,
//     with a warning, and never acted on. Pod security labels are ignored. The collector's own writes meet no webhook.
//   - Controllers and nodes: As under envtest, no default ServiceAccount is made or mounted, nothing is signed, and
//     aggregated ClusterRoles such as view stay empty. Without kittest's stand-ins, a deleted Pod that has a nodeName
//     stays until it is deleted with grace period 0. A deleted PersistentVolume goes even if it is bound.
//   - What names one server: It has no Lease and no Endpoints of its own, its two ConfigMaps in kube-system are empty,
//     and a CRD gets no APIService. Tokens carry the usual claims but no signature.
//   - autoscaling/v1: What only v2 can express travels in one annotation, not in the server's four.
//   - Aggregated discovery: A client falls back to asking for each group, and so makes more requests.
//   - Whole OpenAPI documents: They hold what kubectl reads. Built-in schemas mark no field as required.
//   - Delay: Garbage collection, namespace deletion and establishing a CRD finish before the request that caused them
//     returns, and a new role or webhook is in force at once. Watchers still see each step.
//   - Randomness: In the package, UIDs, generated names, cluster IPs and node ports repeat from run to run, and from
//     cluster to cluster.
//   - Expiry by age: Events stay. A watch or a page expires only after 1,000 to 2,000 later changes to its resource.
//   - Exact sizes: etcd's limit of 1.5 MiB is met within a few hundred bytes. What a JSON patch copies is not counted.
//
// # How it is checked
//
// Each conformance test runs on a real kube-apiserver and then in memory, and the answers must be equal field for
// field, but for UIDs, times, versions, allocated addresses and the wording of errors. So must those to seeded random
// requests and objects. To report a difference, add a row to testdata/requests.yaml.
package memcluster
