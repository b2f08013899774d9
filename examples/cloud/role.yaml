# What the three controllers need. TestNoFaultDoublesOrLeaksAResource runs under it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloud
rules:
  - {apiGroups: [cloud.ctrlkit.dev], resources: [networks, subnets, instances], verbs: [get, list, watch, patch]}
  - {apiGroups: [cloud.ctrlkit.dev], resources: [networks/status, subnets/status, instances/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  # "patch" keeps the credentials in place while an object uses them.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, patch]}
