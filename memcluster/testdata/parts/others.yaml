# Parts of the kinds that hold no Pod.
v1 Service:
  base: {spec: {selector: {app: x}, ports: [{name: a, port: 80}]}}
  valid:
    - {spec: {ports: [{name: b, port: 80, protocol: UDP, targetPort: dns}]}}
    - {spec: {type: NodePort}}
    - {spec: {type: LoadBalancer}}
    - {spec: {type: LoadBalancer, externalTrafficPolicy: Local}}
    - {spec: {type: LoadBalancer, allocateLoadBalancerNodePorts: false, loadBalancerClass: a.dev/us}}
    - {spec: {type: ExternalName, externalName: a.dev}}
    - {spec: {clusterIP: None}}
    - {spec: {sessionAffinity: ClientIP}}
    - {spec: {externalIPs: [192.0.2.1]}}
    - {spec: {ipFamilyPolicy: PreferDualStack, internalTrafficPolicy: Local}}
  invalid:
    - {spec: {ports: null}}
    - {spec: {ports: [{port: 81}]}}
    - {spec: {ports: [{name: a, port: 81}]}}
    - {spec: {ports: [{name: c, port: 80}]}}
    - {spec: {ports: [{name: c, port: 0}]}}
    - {spec: {type: ClusterIP, ports: [{name: c, port: 81, nodePort: 30001}]}}
    - {spec: {type: NodePort, clusterIP: None}}
    - {spec: {type: Public}}
    - {spec: {type: ExternalName, externalName: ""}}
    - {spec: {clusterIP: 192.0.2.1}}
    - {spec: {clusterIP: nowhere}}
    - {spec: {ipFamilies: [IPv6]}}
    - {spec: {ipFamilyPolicy: RequireDualStack}}
    - {spec: {externalTrafficPolicy: Far}}
    - {spec: {type: ClusterIP, loadBalancerSourceRanges: [192.0.2.0/24], loadBalancerClass: a.dev/us}}
    - {spec: {type: LoadBalancer, loadBalancerSourceRanges: [everyone]}}
v1 PersistentVolumeClaim:
  base: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  valid:
    - {spec: {storageClassName: fast}}
    - {spec: {volumeName: v}}
    - {spec: {volumeMode: Block}}
    - {spec: {resources: {requests: {storage: 2048Mi}}}}
    - {spec: {dataSource: {kind: PersistentVolumeClaim, name: other}}}
  invalid:
    - {spec: {accessModes: null}}
    - {spec: {accessModes: [ReadWriteOncePod]}}
    - {spec: {resources: {requests: null}}}
    - {spec: {resources: {requests: {storage: 0}}}}
    - {spec: {volumeMode: Tape}}
v1 PersistentVolume:
  base: {spec: {accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /data}}}
  valid:
    - {spec: {hostPath: null, csi: {driver: a.dev, volumeHandle: h}}}
    - {spec: {volumeMode: Block, persistentVolumeReclaimPolicy: Delete}}
  invalid:
    - {spec: {capacity: null}}
    - {spec: {hostPath: null}}
    - {spec: {hostPath: null, local: {path: /a}}}
v1 Secret:
  valid:
    - {type: kubernetes.io/tls, stringData: {tls.crt: a, tls.key: b}}
    - {type: kubernetes.io/basic-auth, stringData: {password: a}}
    - {immutable: true}
  invalid:
    - {type: kubernetes.io/tls}
    - {type: kubernetes.io/dockerconfigjson, stringData: {.dockerconfigjson: "{"}}
    - {type: kubernetes.io/service-account-token}
    - {stringData: {a/b: c}}
v1 ConfigMap:
  valid:
    - {data: {a: b}, immutable: true}
  invalid:
    - {data: {k: b}, binaryData: {k: Yg==}}
v1 Endpoints:
  valid:
    - {subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}
  invalid:
    - {subsets: [{addresses: [{ip: 127.0.0.1}]}]}
    - {subsets: [{ports: [{port: 80}]}]}
v1 LimitRange:
  valid:
    - {spec: {limits: [{type: Container, max: {cpu: 2}, min: {memory: 1Mi}}]}}
v1 Node:
  valid:
    - {status: {capacity: {cpu: 2}}}
    - {spec: {providerID: a}}
  invalid:
    - {spec: {taints: [{key: a}]}}
discovery.k8s.io/v1 EndpointSlice:
  base: {addressType: IPv4}
  valid:
    - {endpoints: [{addresses: [192.0.2.1]}], ports: [{port: 80}]}
  invalid:
    - {endpoints: [{addresses: []}]}
    - {ports: [{port: 1}, {port: 2}]}
networking.k8s.io/v1 Ingress:
  base: {spec: {rules: [{host: a.dev}]}}
  valid:
    - {spec: {rules: [{host: "*.a.dev", http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: s, port: {number: 80}}}}]}}]}}
  invalid:
    - {spec: {rules: null}}
    - {spec: {rules: [{host: 192.0.2.1}]}}
    - {spec: {rules: [{http: {paths: [{path: /, backend: {service: {name: s, port: {number: 80}}}}]}}]}}
    - {spec: {rules: [{http: {paths: [{path: a, pathType: Exact, backend: {service: {name: s}}}]}}]}}
networking.k8s.io/v1 NetworkPolicy:
  valid:
    - {spec: {ingress: [{ports: [{port: 80}], from: [{podSelector: {}}]}]}}
    - {spec: {egress: [{to: [{ipBlock: {cidr: 192.0.2.0/24}}]}]}}
  invalid:
    - {spec: {ingress: [{from: [{}]}]}}
    - {spec: {ingress: [{ports: [{port: 80, endPort: 79}]}]}}
    - {spec: {egress: [{to: [{ipBlock: {cidr: 192.0.2.1}}]}]}}
policy/v1 PodDisruptionBudget:
  valid:
    - {spec: {maxUnavailable: 10%, selector: {matchLabels: {a: b}}}}
  invalid:
    - {spec: {minAvailable: 1, maxUnavailable: 1}}
    - {spec: {maxUnavailable: 200%}}
autoscaling/v2 HorizontalPodAutoscaler:
  base: {spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: x}}}
  valid:
    - {spec: {behavior: {scaleDown: {stabilizationWindowSeconds: 5}}}}
    - {spec: {metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}}]}}
  invalid:
    - {spec: {minReplicas: 3}}
    - {spec: {scaleTargetRef: {name: ""}}}
    - {spec: {metrics: [{type: Pods}]}}
coordination.k8s.io/v1 Lease:
  invalid:
    - {spec: {leaseDurationSeconds: 0}}
scheduling.k8s.io/v1 PriorityClass:
  invalid:
    - {value: 1000000001}
storage.k8s.io/v1 StorageClass:
  base: {provisioner: a.dev/us}
  valid:
    - {reclaimPolicy: Retain, volumeBindingMode: WaitForFirstConsumer}
  invalid:
    - {provisioner: ""}
rbac.authorization.k8s.io/v1 Role:
  valid:
    - {rules: [{verbs: [get], apiGroups: [""], resources: [pods]}]}
  invalid:
    - {rules: [{resources: [pods]}]}
    - {rules: [{verbs: [get], nonResourceURLs: [/metrics]}]}
rbac.authorization.k8s.io/v1 ClusterRoleBinding:
  base: {roleRef: {kind: ClusterRole, name: none}}
  valid:
    - {subjects: [{kind: User, name: u}, {kind: ServiceAccount, name: s, namespace: a}]}
  invalid:
    - {roleRef: {kind: Role}}
    - {subjects: [{kind: ServiceAccount, name: s}]}
    - {subjects: [{kind: Team, name: s}]}
admissionregistration.k8s.io/v1 MutatingWebhookConfiguration:
  valid:
    - webhooks:
        - name: a.b.dev
          sideEffects: None
          admissionReviewVersions: [v1]
          clientConfig: {url: "https://127.0.0.1:1/a"}
          rules: [{operations: [CREATE], apiGroups: [none.dev], apiVersions: [v1], resources: [none]}]
  invalid:
    - {webhooks: [{name: short, clientConfig: {}}]}
    - {webhooks: [{name: c.b.dev, sideEffects: Some, timeoutSeconds: 31, admissionReviewVersions: [v1], clientConfig: {url: "http://127.0.0.1:1/a"}, rules: [{operations: [PATCH]}]}]}
    - {webhooks: [{name: c.b.dev, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {name: a}}, matchConditions: [{name: a, expression: "1 +"}]}]}
