apiVersion: v1
kind: ServiceAccount
metadata: {name: "{{ .Release.Name }}-uninstall", namespace: "{{ .Release.Namespace }}"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "{{ .Release.Name }}-uninstall"}
rules:
  - {apiGroups: [example.com], resources: [widgets], verbs: [get, list, watch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "{{ .Release.Name }}-uninstall"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{ .Release.Name }}-uninstall"}
subjects:
  - {kind: ServiceAccount, name: "{{ .Release.Name }}-uninstall", namespace: "{{ .Release.Namespace }}"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: "{{ .Release.Name }}-uninstall"
  namespace: "{{ .Release.Namespace }}"
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: "{{ .Release.Name }}-uninstall"
      restartPolicy: Never
      containers:
        - name: uninstall
          image: "{{ .Values.uninstallImage }}" # yours, with sh, kubectl and kubectl-stuck
          command:
            - sh
            - -c
            - |
              kubectl delete widgets.example.com --all -A --timeout=4m && exit
              kubectl stuck widgets.example.com -A
              exit 1
