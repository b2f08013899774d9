apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sites
rules:
  - {apiGroups: [example.com], resources: [sites], verbs: [get, list, watch, patch]}
  - {apiGroups: [example.com], resources: [sites/status], verbs: [patch]}
  - {apiGroups: [example.com], resources: [sites/finalizers], verbs: [update]} # for OpenShift
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]} # so that the page outlasts the address
