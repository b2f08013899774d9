# For each built-in kind: a valid object, and merge patches that change it, set its status, or are refused.
# Answers are compared whole, unless only names some fields.
v1 ConfigMap:
  object: '{}'
  change: '{data: {a: b}}'
v1 Endpoints:
  object: '{}'
v1 Event:
  object: '{involvedObject: {namespace: NAMESPACE}}'
  change: '{count: 2}'
v1 LimitRange:
  object: '{}'
v1 Namespace:
  object: '{}'
  status: '{conditions: [{type: A, status: "True", reason: R, message: m, lastTransitionTime: "2030-01-01T00:00:00Z"}]}'
v1 Node:
  object: '{status: {phase: Running}}'
  change: '{spec: {unschedulable: true}}'
  status: '{phase: Pending}'
v1 PersistentVolume:
  object: '{spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}}'
  change: '{spec: {capacity: {storage: 2Gi}}}'
  status: '{phase: Available}'
v1 PersistentVolumeClaim:
  object: '{spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}'
  status: '{phase: Bound}'
  refused:
    - '{spec: {accessModes: [ReadWriteMany]}}'
v1 Pod:
  object: '{spec: {containers: [{name: c, image: i}]}, status: {phase: Running}}'
  change: '{spec: {activeDeadlineSeconds: 5, containers: [{name: c, image: j}]}}'
  status: '{phase: Running}'
  refused:
    - '{spec: {hostname: h}}'
v1 PodTemplate:
  object: '{template: {spec: {containers: [{name: c, image: i}]}}}'
  change: '{template: {spec: {hostname: h}}}'
v1 ReplicationController:
  object: '{spec: {selector: {app: x}, template: {metadata: {labels: {app: x}}, spec: {containers: [{name: c, image: i}]}}}}'
  change: '{spec: {replicas: 2}}'
  status: '{replicas: 1}'
v1 ResourceQuota:
  object: '{}'
  change: '{spec: {hard: {pods: 1}}}'
  status: '{used: {pods: 1}}'
v1 Secret:
  object: '{}'
  change: '{stringData: {a: b}}'
  refused:
    - '{type: other}'
v1 Service:
  object: '{spec: {ports: [{port: 80}]}}'
  change: '{spec: {selector: {a: b}}}'
  status: '{conditions: [{type: A, status: "True", reason: R, message: m, lastTransitionTime: "2030-01-01T00:00:00Z"}]}'
v1 ServiceAccount:
  object: '{}'
  change: '{automountServiceAccountToken: false}'
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration:
  object: '{}'
  change: '{webhooks: [{name: a.b.dev, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: none, name: none}}}]}'
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicy:
  object: '{spec: {matchConstraints: {resourceRules: [{apiGroups: [none.dev], apiVersions: [v1], operations: [CREATE], resources: [none]}]}, validations: [{expression: "true"}]}}'
  change: '{spec: {failurePolicy: Ignore}}'
  status: '{observedGeneration: 1}'
admissionregistration.k8s.io/v1 ValidatingAdmissionPolicyBinding:
  object: '{spec: {policyName: none, validationActions: [Warn]}}'
  change: '{spec: {validationActions: [Audit]}}'
admissionregistration.k8s.io/v1 ValidatingWebhookConfiguration:
  object: '{}'
  change: '{webhooks: [{name: a.b.dev, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: none, name: none}}}]}'
apps/v1 ControllerRevision:
  object: '{data: {a: b}, revision: 1}'
  change: '{revision: 2}'
  refused:
    - '{data: {a: c}}'
apps/v1 DaemonSet:
  object: '{spec: {WORKLOAD}}'
  change: '{spec: {minReadySeconds: 2}}'
  status: '{numberReady: 1}'
  refused:
    - '{spec: {selector: {matchLabels: {b: c}}, template: {metadata: {labels: {b: c}}}}}'
    - '{spec: {template: {metadata: {labels: {app: other}}}}}'
apps/v1 Deployment:
  object: '{spec: {WORKLOAD}}'
  change: '{spec: {replicas: 2}}'
  status: '{replicas: 1}'
  refused:
    - '{spec: {selector: {matchLabels: {b: c}}, template: {metadata: {labels: {b: c}}}}}'
    - '{spec: {template: {metadata: {labels: {app: other}}}}}'
    - '{spec: {replicas: -1}}'
apps/v1 ReplicaSet:
  object: '{spec: {WORKLOAD}}'
  change: '{spec: {replicas: 2}}'
  status: '{replicas: 1}'
  refused:
    - '{spec: {selector: {matchLabels: {b: c}}, template: {metadata: {labels: {b: c}}}}}'
    - '{spec: {template: {metadata: {labels: {app: other}}}}}'
apps/v1 StatefulSet:
  object: '{spec: {WORKLOAD}}'
  change: '{spec: {replicas: 2}}'
  status: '{replicas: 1}'
  refused:
    - '{spec: {selector: {matchLabels: {b: c}}, template: {metadata: {labels: {b: c}}}}}'
    - '{spec: {template: {metadata: {labels: {app: other}}}}}'
    - '{spec: {serviceName: other}}'
    - '{spec: {volumeClaimTemplates: [{metadata: {name: v}}]}}'
autoscaling/v2 HorizontalPodAutoscaler:
  object: '{spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}}}'
  change: '{spec: {maxReplicas: 3}}'
  status: '{desiredReplicas: 1}'
batch/v1 CronJob:
  object: '{spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}}}'
  change: '{spec: {suspend: true}}'
  status: '{lastScheduleTime: "2030-01-01T00:00:00Z"}'
batch/v1 Job:
  object: '{spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}'
  change: '{spec: {parallelism: 2}}'
  status: '{active: 1}'
  refused:
    - '{spec: {template: {spec: {hostname: h}}}}'
coordination.k8s.io/v1 Lease:
  object: '{}'
  change: '{spec: {holderIdentity: us}}'
discovery.k8s.io/v1 EndpointSlice:
  object: '{addressType: IPv4}'
  change: '{ports: [{port: 80}]}'
  refused:
    - '{addressType: IPv6}'
events.k8s.io/v1 Event:
  object: '{eventTime: "2030-01-01T00:00:00.000000Z", type: Normal, reason: R, action: A, reportingController: a.dev/us, reportingInstance: i, regarding: {namespace: NAMESPACE}}'
  refused:
    - '{note: other}'
flowcontrol.apiserver.k8s.io/v1 FlowSchema:
  only: [spec, metadata.generation, metadata.labels] # the server writes a status at a moment of its own
  object: '{spec: {priorityLevelConfiguration: {name: catch-all}}}'
  change: '{spec: {matchingPrecedence: 900}}'
flowcontrol.apiserver.k8s.io/v1 PriorityLevelConfiguration:
  object: '{spec: {type: Limited, limited: {limitResponse: {type: Reject}}}}'
  change: '{spec: {limited: {lendablePercent: 1}}}'
  status: '{conditions: [{type: A, status: "True", reason: R, message: m, lastTransitionTime: "2030-01-01T00:00:00Z"}]}'
networking.k8s.io/v1 Ingress:
  object: '{spec: {rules: [{host: a.dev}]}}'
  change: '{spec: {ingressClassName: c}}'
  status: '{loadBalancer: {ingress: [{hostname: a.dev}]}}'
networking.k8s.io/v1 IngressClass:
  object: '{spec: {controller: a.dev/us}}'
  change: '{spec: {parameters: {kind: K, name: p, scope: Cluster}}}'
  refused:
    - '{spec: {controller: a.dev/them}}'
networking.k8s.io/v1 NetworkPolicy:
  object: '{}'
  change: '{spec: {podSelector: {matchLabels: {a: b}}}}'
node.k8s.io/v1 RuntimeClass:
  object: '{handler: h}'
  refused:
    - '{handler: other}'
policy/v1 PodDisruptionBudget:
  object: '{}'
  change: '{spec: {minAvailable: 1}}'
  status: '{expectedPods: 1}'
rbac.authorization.k8s.io/v1 ClusterRole:
  object: '{}'
rbac.authorization.k8s.io/v1 ClusterRoleBinding:
  object: '{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: none}}'
  refused:
    - '{roleRef: {name: other}}'
rbac.authorization.k8s.io/v1 Role:
  object: '{}'
rbac.authorization.k8s.io/v1 RoleBinding:
  object: '{roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: none}}'
  refused:
    - '{roleRef: {name: other}}'
scheduling.k8s.io/v1 PriorityClass:
  object: '{value: 1}'
  change: '{description: d}'
  refused:
    - '{value: 2}'
storage.k8s.io/v1 StorageClass:
  object: '{provisioner: a.dev/us}'
  change: '{allowVolumeExpansion: true}'
  refused:
    - '{provisioner: a.dev/them}'
    - '{parameters: {a: b}}'
storage.k8s.io/v1 CSIDriver:
  object: '{}'
  change: '{spec: {requiresRepublish: true}}'
  refused:
    - '{spec: {attachRequired: false}}'
storage.k8s.io/v1 CSINode:
  object: '{spec: {drivers: [{name: a.dev, nodeID: a}]}}'
  change: '{spec: {drivers: [{name: b.dev, nodeID: b}]}}'
storage.k8s.io/v1 CSIStorageCapacity:
  object: '{storageClassName: a}'
  change: '{capacity: 1Gi}'
  refused:
    - '{storageClassName: b}'
storage.k8s.io/v1 VolumeAttachment:
  object: '{spec: {attacher: a.dev, nodeName: a, source: {persistentVolumeName: v}}}'
  status: '{attached: true}'
  refused:
    - '{spec: {nodeName: b}}'
storage.k8s.io/v1 VolumeAttributesClass:
  object: '{driverName: a.dev, parameters: {a: b}}'
  refused:
    - '{parameters: {a: c}}'
networking.k8s.io/v1 IPAddress:
  name: 192.0.2.7
  object: '{spec: {parentRef: {resource: things, name: a}}}'
  refused:
    - '{spec: {parentRef: {name: b}}}'
networking.k8s.io/v1 ServiceCIDR:
  object: '{spec: {cidrs: [198.51.100.0/24]}}'
  status: '{conditions: [{type: Ready, status: "False", reason: R, message: m, lastTransitionTime: "2030-01-01T00:00:00Z"}]}'
resource.k8s.io/v1 DeviceClass:
  object: '{}'
  change: '{spec: {selectors: [{cel: {expression: "true"}}]}}'
resource.k8s.io/v1 ResourceClaim:
  object: '{spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}'
  status: '{allocation: {}}'
  refused:
    - '{spec: {devices: {requests: []}}}'
resource.k8s.io/v1 ResourceClaimTemplate:
  object: '{spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}}'
  refused:
    - '{spec: {spec: {devices: {requests: []}}}}'
resource.k8s.io/v1 ResourceSlice:
  object: '{spec: {driver: a.dev, nodeName: a, devices: [{name: a}], pool: {name: a, resourceSliceCount: 1}}}'
  change: '{spec: {pool: {generation: 2}}}'
  refused:
    - '{spec: {driver: b.dev}}'
certificates.k8s.io/v1 CertificateSigningRequest:
  object: '{spec: {request: REQUEST, signerName: a.dev/us, usages: [client auth]}}'
  change: '{spec: {signerName: a.dev/them}}'
  status: '{conditions: [{type: Failed, status: "True"}]}'
apiregistration.k8s.io/v1 APIService:
  only: [spec, status, metadata.labels, metadata.resourceVersion] # in memory its lists are owned whole
  name: v1.none.dev
  object: '{spec: {group: none.dev, version: v1, groupPriorityMinimum: 1, versionPriority: 1}}'
  change: '{spec: {versionPriority: 2}}'
autoscaling/v1 HorizontalPodAutoscaler:
  object: '{spec: {maxReplicas: 2, targetCPUUtilizationPercentage: 50, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}}}'
  change: '{spec: {maxReplicas: 3}}'
  status: '{desiredReplicas: 1}'
