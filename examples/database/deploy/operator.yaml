apiVersion: v1
kind: Namespace
metadata:
  name: database-operator
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: database-operator
  namespace: database-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: database-operator
rules:
  - {apiGroups: [platform.example.com], resources: [databases], verbs: [get, list, watch, patch]}
  - {apiGroups: [platform.example.com], resources: [databases/status], verbs: [patch]}
  # For owner references, where OwnerReferencesPermissionEnforcement is on.
  - {apiGroups: [platform.example.com], resources: [databases/finalizers], verbs: [update]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [get, list, watch, create, patch, delete]}
  # The Secret gets its Namespace as a second owner, so that foreground deletion leaves it until the role is dropped.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: database-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: database-operator}
subjects:
  - {kind: ServiceAccount, name: database-operator, namespace: database-operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: leader-election
  namespace: database-operator
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: leader-election
  namespace: database-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: leader-election}
subjects:
  - {kind: ServiceAccount, name: database-operator, namespace: database-operator}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: database-operator
  namespace: database-operator
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: database-operator}
  template:
    metadata:
      labels: {app.kubernetes.io/name: database-operator}
    spec:
      serviceAccountName: database-operator
      # More than -shutdown-grace and the 5 seconds for the last traces.
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: database-operator}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: registry.example.com/database-operator:v1
          args:
            - -in-cluster
            - -lease-namespace=$(POD_NAMESPACE)
            - -probe-address=:8081
            - -metrics-address=:8080
            - -shutdown-grace=25s
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: POSTGRES_URL
              valueFrom:
                secretKeyRef: {name: postgres, key: url}
            - {name: OTEL_SERVICE_NAME, value: database-operator}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
          # Neither asks PostgreSQL: while it is down, the operator must be up to say so.
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            initialDelaySeconds: 15
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: database-operator
  namespace: database-operator
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: database-operator}
