# What the operator needs. TestItSurvivesEveryFault runs under it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platform
rules:
  # It installs these two itself.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], resourceNames: [consoles.platform.example.com], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [platform], verbs: [get, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: platform
  namespace: platform
rules:
  - {apiGroups: [platform.example.com], resources: [consoles], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [platform.example.com], resources: [consoles/status], verbs: [patch]}
  - {apiGroups: [platform.example.com], resources: [consoles/finalizers], verbs: [update]} # for OpenShift
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
