# All that must be in place before the application starts. The order of the documents does not matter.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Namespace }}
---
# Every tenant has this CRD. They all retain it, and so they share it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: dashboards.tenant.ctrlkit.dev
spec:
  group: tenant.ctrlkit.dev
  scope: Namespaced
  names: {kind: Dashboard, plural: dashboards}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {title: {type: string}}}
---
apiVersion: tenant.ctrlkit.dev/v1
kind: Dashboard
metadata: {name: overview, namespace: {{ .Namespace }}}
spec:
  title: {{ quote .Name }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: app, namespace: {{ .Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: app, namespace: {{ .Namespace }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: app, namespace: {{ .Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: app}
subjects:
  - {kind: ServiceAccount, name: app, namespace: {{ .Namespace }}}
---
apiVersion: v1
kind: Secret
metadata: {name: login, namespace: {{ .Namespace }}}
stringData:
  password: {{ quote .Password }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: {{ .Namespace }}}
data:
  greeting: {{ quote .Spec.Greeting }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: {{ .Namespace }}}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
# The version is in its name, so each version has its own, and the one before is pruned.
apiVersion: batch/v1
kind: Job
metadata: {name: {{ quote (print "migrate-" .Spec.Version) }}, namespace: {{ .Namespace }}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: {{ quote (print "registry.example.com/shop:" .Spec.Version) }}
          args: [migrate]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
