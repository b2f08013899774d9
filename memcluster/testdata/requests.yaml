# Each story is sent to a real kube-apiserver and to memcluster, in a namespace of its own. Both must
# meet what a row expects. Their answers must also be equal: an object field for field, a refusal in
# its reason and the fields that it names.
#
#   send     a verb, a resource, and a name with any subresource and query
#   body     gets its type and name from send; raw is a body as text
#   code     the status code; with retry, the request is repeated until it comes
#   says     a part of the message; has gives fields of the answer
#   varies   the answer is not compared, since it names the server, or the real one changes it in the background
#   memory   the code that memcluster gives instead. The story's differs then names a row of the manual.
#
# $NS is the namespace, and $3(ab) is ababab.

- name: etcd refuses what is too large
  requests:
    - {send: create widgets x, code: 201}
    - {send: merge widgets x/status, body: {status: {note: $1700000(a)}}, code: 500, says: "etcdserver: request is too large"}
    - {send: apply widgets x/status, body: {status: {note: $1700000(a)}}, code: 500, says: "etcdserver: request is too large"}
    - {send: merge widgets x/status, body: {status: {note: $2500000(a)}}, code: 500, says: trying to send message larger than max}
    - {send: merge widgets x/status, body: {status: {note: $3200000(a)}}, code: 413}
    - {send: "merge widgets x/status?dryRun=All", body: {status: {note: $1700000(a)}}, code: 200}
    - {send: merge widgets x/status, body: {status: {note: $1571000(a)}}, code: 200}
    - {send: merge widgets x, body: {spec: {value: $2500(a)}}, code: 500}
    - {send: create widgets big, body: {spec: {value: $1573000(a)}}, code: 500}
    - {send: apply widgets big, body: {spec: {value: $1573000(a)}}, code: 500}
    - {send: get widgets big, code: 404}

- name: the size of a built-in kind is that of its protobuf
  requests:
    - {send: create configmaps escaped, body: {data: {a: "$400000(<)"}}, code: 201}
    - {send: create pods x, body: {spec: {containers: [{name: c, image: i, args: [$1600000(a)]}]}}, code: 500, says: request is too large}

- name: managed fields are dropped to make room, but not by an apply
  requests:
    - {send: create widgets x, body: {spec: {observedConfig: {$900000(k): 1}}}, code: 201, has: {metadata.managedFields: ""}}
    - {send: create widgets near, body: {spec: {value: $1570500(a)}}, code: 201}
    - {send: apply widgets near, body: {spec: {observedConfig: {$1000(k): 1}}}, code: 500}
    - {send: merge widgets near, body: {spec: {observedConfig: {$1000(k): 1}}}, code: 200, has: {metadata.managedFields: ""}}
    - {send: apply widgets z, body: {spec: {value: a}}, code: 201}
    - {send: merge widgets z, body: {spec: {observedConfig: {$900000(k): 1}}}, code: 200, has: {metadata.managedFields: ""}}

- name: a JSON patch has at most 10000 operations
  requests:
    - {send: create configmaps x, code: 201}
    - {send: patch configmaps x, raw: '[$9999({"op":"test","path":"/kind","value":"ConfigMap"},){"op":"add","path":"/data","value":{"a":"b"}}]', code: 200}
    - {send: patch configmaps x, raw: '[$10000({"op":"test","path":"/kind","value":"ConfigMap"},){"op":"remove","path":"/data"}]', code: 413,
       says: "The allowed maximum operations in a JSON patch is 10000, got 10001"}

- name: managed fields of a removed version stop every apply
  requests:
    - send: create crds things.$NS.table.dev
      body:
        spec:
          group: $NS.table.dev
          scope: Namespaced
          names: {kind: Thing, plural: things}
          versions:
            - {name: v2, served: true, storage: true, schema: &open {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
            - {name: v1, served: true, storage: false, schema: *open}
      code: 201
    - {send: get things.v1 x, code: 404}
    - {send: create things.v1 x, body: {spec: {a: 1}}, code: 201, retry: true}
    - {send: patch crds things.$NS.table.dev, body: [{op: remove, path: /spec/versions/1}], code: 200, varies: true}
    - {send: "apply things.v2 x?dryRun=All", body: {spec: {b: 1}}, code: 500, retry: true, says: invalid group/version}
    - {send: apply things.v2 x, body: {spec: {b: 1}}, code: 500, says: invalid group/version}
    - {send: "merge things.v2 x?dryRun=All", body: {spec: {c: 1}}, code: 200, has: {metadata.managedFields: ""}}
    - {send: patch things.v2 x, body: [{op: replace, path: /metadata/managedFields/0/apiVersion, value: $NS.table.dev/v2}], code: 200}
    - {send: apply things.v2 x, body: {spec: {b: 1}}, code: 200}

- name: an Event of the old form stays with its object
  requests:
    - {send: create events a, body: {involvedObject: {namespace: $NS}}, code: 201}
    - {send: create events b, body: {involvedObject: {namespace: other}}, code: 422, says: does not match event.namespace}
    - {send: create events b, body: {involvedObject: {name: clusterwide}}, code: 422}
    - {send: merge events a, body: {involvedObject: {namespace: other}}, code: 422}
    - {send: merge events a, body: {series: {count: 1}}, code: 200}
    - {send: create events b, body: {eventTime: &now "2020-01-01T00:00:00.000000Z", involvedObject: {namespace: $NS}}, code: 422}
    - {send: create events b, body: {eventTime: *now, involvedObject: {namespace: $NS}, reportingComponent: a.dev/b, reportingInstance: i, action: a, reason: r, message: $1025(m)}, code: 422}

- name: an Event of the new form has its own rules
  requests:
    - {send: create newevents a, body: &event {eventTime: *now, type: Normal, reportingController: a.dev/b, reportingInstance: i, action: a, reason: r, regarding: {namespace: $NS}}, code: 201}
    - {send: create newevents b, body: {<<: *event, regarding: {namespace: other}}, code: 201}
    - {send: create newevents c, body: {<<: *event, regarding: {name: clusterwide}}, code: 422}
    - {send: create newevents c, body: {<<: *event, series: {count: 1, lastObservedTime: *now}}, code: 422, says: should be at least 2}
    - {send: create newevents c, body: {<<: *event, series: {count: 2}}, code: 422}
    - {send: create newevents c, body: {<<: *event, deprecatedCount: 1, deprecatedSource: {host: h}, deprecatedFirstTimestamp: &then "2020-01-01T00:00:00Z", deprecatedLastTimestamp: *then}, code: 422}
    - {send: create newevents c, body: {<<: *event, reportingController: ""}, code: 422}
    - {send: create newevents c, body: {type: Normal, regarding: {namespace: $NS}}, code: 422}
    - {send: merge newevents a, body: {series: {count: 1, lastObservedTime: *now}}, code: 422}
    - {send: merge newevents a, body: {series: {count: 2, lastObservedTime: *now}}, code: 200}
    - {send: merge newevents a, body: {deprecatedCount: 3, deprecatedSource: {host: h}, deprecatedFirstTimestamp: *then, deprecatedLastTimestamp: *then}, code: 422}

- name: the status of a disruption budget
  requests:
    - {send: create budgets x, body: {spec: {minAvailable: 1}}, code: 201}
    - {send: merge budgets x/status, body: {status: {conditions: [{type: A, status: "True", lastTransitionTime: *then}]}}, code: 422, says: "status.conditions[0].reason"}
    - {send: merge budgets x/status, body: {status: {conditions: [{type: "a b", status: Maybe, reason: "no way"}]}}, code: 422}
    - {send: merge budgets x/status, body: {status: {disruptionsAllowed: -1, currentHealthy: -1, desiredHealthy: -1, expectedPods: -1}}, code: 422}
    - {send: merge budgets x/status, body: {status: {conditions: [{type: A, status: "True", reason: B, lastTransitionTime: *then}]}}, code: 200}

- name: the phase of a Namespace follows its deletion
  requests:
    - {send: merge namespaces $NS/status, body: {status: {phase: Terminating}}, code: 422, says: may only be 'Active' if `deletionTimestamp` is empty}
    - {send: merge namespaces $NS/status, body: {status: {phase: Other}}, code: 422}
    - {send: merge namespaces $NS, body: {status: {phase: Terminating}}, code: 200, has: {status.phase: Active}}
    - {send: create namespaces $NS-b, body: {spec: {finalizers: [unqualified]}}, code: 422}
    - {send: create namespaces $NS-b, body: {metadata: {finalizers: [a.dev/b]}}, code: 201}
    - {send: delete namespaces $NS-b, code: 200}
    - {send: merge namespaces $NS-b/status, body: {status: {phase: Active}}, code: 422, says: may only be 'Terminating'}

- name: counts in a status are never negative
  requests:
    - {send: create daemonsets x, body: &workload {spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}}}, code: 201}
    - send: merge daemonsets x/status
      body: {status: {currentNumberScheduled: -1, numberMisscheduled: -1, desiredNumberScheduled: -1, numberReady: -1, observedGeneration: -1,
                      updatedNumberScheduled: -1, numberAvailable: -1, numberUnavailable: -1, collisionCount: -1}}
      code: 422
    - {send: create deployments x, body: *workload, code: 201}
    - {send: merge deployments x/status, body: {status: {observedGeneration: -1, unavailableReplicas: -1, collisionCount: -1}}, code: 422}
    - {send: merge deployments x/status, body: {status: {collisionCount: 2}}, code: 200}
    - {send: merge deployments x/status, body: {status: {collisionCount: 1}}, code: 422}
    - {send: create statefulsets x, body: *workload, code: 201}
    - {send: merge statefulsets x/status, body: {status: {observedGeneration: -1, collisionCount: -1}}, code: 422}
    - {send: create replicasets x, body: *workload, code: 201}
    - {send: merge replicasets x/status, body: {status: {observedGeneration: -1, fullyLabeledReplicas: 1}}, code: 422}
    - {send: create autoscalers x, body: {spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}}}, code: 201}
    - {send: merge autoscalers x/status, body: {status: {currentReplicas: -1, desiredReplicas: -1}}, code: 422}
    - {send: create claims x, body: &claim {spec: {accessModes: [ReadWriteOnce], storageClassName: none, resources: {requests: {storage: 1Gi}}}}, code: 201}
    - {send: merge claims x/status, body: {status: {capacity: {storage: "-1"}}}, code: 422}

- name: addresses in a status are well formed
  requests:
    - {send: create services x, body: {spec: {type: LoadBalancer, ports: [{port: 80}]}}, code: 201}
    - {send: merge services x/status, body: {status: {loadBalancer: {ingress: [{ip: nonsense}, {hostname: Not_A_Host}, {hostname: 1.2.3.4}]}}}, code: 422}
    - {send: merge services x/status, body: {status: {loadBalancer: {ingress: [{hostname: a.dev, ipMode: VIP}, {ip: 1.2.3.4, ipMode: Other}]}}}, code: 422}
    - {send: merge services x/status, body: {status: {loadBalancer: {ingress: [{ip: 1.2.3.4}, {hostname: a.dev}]}}}, code: 200}
    - {send: create ingresses x, body: {spec: {defaultBackend: {service: {name: x, port: {number: 80}}}}}, code: 201}
    - {send: merge ingresses x/status, body: {status: {loadBalancer: {ingress: [{ip: nonsense}, {hostname: Not_A_Host}, {hostname: 1.2.3.4}]}}}, code: 422}
    - {send: create pods x, body: &pod {spec: {containers: [{name: c, image: i}]}}, code: 201}
    - {send: merge pods x/status, body: {status: {conditions: [{type: "a b", status: "True"}]}}, code: 422}
    - {send: merge pods x/status, body: {status: {hostIP: 1.2.3.4, hostIPs: [{ip: 1.2.3.5}]}}, code: 422}
    - {send: merge pods x/status, body: {status: {nominatedNodeName: Not_A_Node, observedGeneration: -1}}, code: 422}

- name: what cannot change is refused in the words that programs look for
  requests:
    - {send: create rolebindings x, body: {roleRef: {kind: Role, name: a}}, code: 201}
    - {send: merge rolebindings x, body: {roleRef: {name: b}}, code: 422, says: cannot change roleRef}
    - {send: create clusterrolebindings $NS, body: {roleRef: {kind: ClusterRole, name: a}}, code: 201}
    - {send: merge clusterrolebindings $NS, body: {roleRef: {name: b}}, code: 422, says: cannot change roleRef}
    - {send: create storageclasses $NS, body: {provisioner: a.dev/b}, code: 201}
    - {send: merge storageclasses $NS, body: {parameters: {a: b}}, code: 422, says: updates to parameters are forbidden}
    - {send: merge storageclasses $NS, body: {provisioner: a.dev/c}, code: 422, says: updates to provisioner are forbidden}
    - {send: merge storageclasses $NS, body: {reclaimPolicy: Retain}, code: 422, says: updates to reclaimPolicy are forbidden}
    - {send: merge storageclasses $NS, body: {volumeBindingMode: WaitForFirstConsumer}, code: 422, says: field is immutable}
    - {send: create deployments x, body: *workload, code: 201}
    - {send: merge deployments x, body: {spec: {selector: {matchLabels: {c: d}}, template: {metadata: {labels: {c: d}}}}}, code: 422, says: field is immutable}
    - {send: create statefulsets x, body: *workload, code: 201}
    - {send: merge statefulsets x, body: {spec: {serviceName: other}}, code: 422, says: updates to statefulset spec for fields other than}
    - {send: create services x, body: {spec: {clusterIP: None, selector: {a: b}}}, code: 201}
    - {send: merge services x, body: {spec: {clusterIP: 10.0.0.77, clusterIPs: [10.0.0.77], ports: [{port: 1}]}}, code: 422, says: may not change once set}
    - {send: create claims x, body: *claim, code: 201}
    - {send: merge claims x, body: {spec: {storageClassName: other}}, code: 422, says: spec is immutable after creation}
    - {send: create pods x, body: *pod, code: 201}
    - {send: merge pods x, body: {spec: {restartPolicy: Never}}, code: 422, says: pod updates may not change fields other than}
    - {send: create secrets x, body: {immutable: true}, code: 201}
    - {send: merge secrets x, body: {stringData: {a: b}}, code: 422, says: field is immutable when `immutable` is set}

- name: a Service has one family of addresses
  requests:
    - {send: create services x, body: {spec: {ports: [{port: 1}], ipFamilyPolicy: RequireDualStack, ipFamilies: [IPv4, IPv6]}}, code: 422}

- name: discovery has the fields that generated clients require
  requests:
    - {send: get path api, code: 200, has: {serverAddressByClientCIDRs.clientCIDR: "[0.0.0.0/0]"}, varies: true}

- name: subresources that need a node
  differs: Other subresources
  requests:
    - {send: create pods x, body: *pod, code: 201}
    - {send: get pods x/log, code: 204, memory: 501}
    - {send: get pods x/resize, code: 200, memory: 501}

- name: paths about the server itself
  differs: The server's own paths
  requests:
    - {send: get path metrics, code: 200, memory: 501}
    - {send: get path openapi/v2, code: 200, memory: 501}

- name: rarer rules
  differs: The rarer rules of built-in kinds
  requests:
    - {send: create quotas x, body: {spec: {hard: {pods: "-1"}}}, code: 422, memory: 201}
    - {send: create pods x, body: {spec: {containers: [{name: c, image: i}], securityContext: {sysctls: [{name: "not one", value: "1"}]}}}, code: 422, memory: 201}

- name: admission that is not enforced
  differs: Other admission
  requests:
    - {send: merge namespaces $NS, body: {metadata: {labels: {pod-security.kubernetes.io/enforce: restricted}}}, code: 200}
    - {send: "create pods x?dryRun=All", body: *pod, code: 403, memory: 201, retry: true}

- name: a CRD's printer columns
  differs: Full validation of CRDs
  requests:
    - send: "create crds things.$NS.table.dev?dryRun=All"
      body: {spec: {group: $NS.table.dev, scope: Cluster, names: {kind: Thing, plural: things},
                    versions: [{name: v1, served: true, storage: true, schema: *open, additionalPrinterColumns: [{name: A, type: nonsense, jsonPath: .a}]}]}}
      code: 422
      memory: 201
