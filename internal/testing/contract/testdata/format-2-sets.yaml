# Objects as a release has stored them, by their keys in etcd. Never edit or record this again.
/registry/clusterroles/format-2-sets-ready:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    annotations:
      ctrlkit.dev/applied: 31ab6e50511fb15d028cedaba4549fb1
      ctrlkit.dev/child: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts/ClusterRole.rbac.authorization.k8s.io//format-2-sets-ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-2-sets/ready
    creationTimestamp: "2027-01-01T03:23:41Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
    managedFields:
    - apiVersion: rbac.authorization.k8s.io/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:annotations:
            f:ctrlkit.dev/applied: {}
            f:ctrlkit.dev/child: {}
            f:ctrlkit.dev/parent: {}
          f:labels:
            f:ctrlkit.dev/parent-kind: {}
            f:ctrlkit.dev/parent-uid: {}
      manager: ctrlkit.dev/children/7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts
      operation: Apply
      time: "2027-01-01T03:23:41Z"
    name: format-2-sets-ready
    uid: aa403790-b1b2-4019-bff5-dc63cbbfe1a7
  rules: null
/registry/configmaps/format-2-sets/mandatory:
  apiVersion: v1
  data:
    level: "1"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: dda47a27df54d35ff5151badf41d17cf
      ctrlkit.dev/auto-update: "true"
      ctrlkit.dev/ensure-object: ConfigMap/format-2-sets/mandatory
      ctrlkit.dev/ensure-reach: '{"kinds":["v1/ConfigMap"],"namespaces":["format-2-sets"]}'
    creationTimestamp: "2027-01-01T03:23:38Z"
    labels:
      ctrlkit.dev/ensure-set: format-2-sets
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          f:level: {}
        f:metadata:
          f:annotations:
            f:ctrlkit.dev/applied: {}
            f:ctrlkit.dev/auto-update: {}
            f:ctrlkit.dev/ensure-object: {}
            f:ctrlkit.dev/ensure-reach: {}
          f:labels:
            f:ctrlkit.dev/ensure-set: {}
      manager: ctrlkit.dev/ensure/format-2-sets
      operation: Apply
      time: "2027-01-01T03:23:38Z"
    name: mandatory
    namespace: format-2-sets
    uid: 198d2bc6-d258-4f07-8770-7d61808bf8f1
/registry/configmaps/format-2-sets/ready-retained:
  apiVersion: v1
  data:
    kept: "yes"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: 14e0322d8c2fddc604a7f65b5bf2761b
      ctrlkit.dev/child: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts/ConfigMap/format-2-sets/ready-retained
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-2-sets/ready
      ctrlkit.dev/retained: "true"
    creationTimestamp: "2027-01-01T03:23:41Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          f:kept: {}
        f:metadata:
          f:annotations:
            f:ctrlkit.dev/applied: {}
            f:ctrlkit.dev/child: {}
            f:ctrlkit.dev/parent: {}
            f:ctrlkit.dev/retained: {}
          f:labels:
            f:ctrlkit.dev/parent-kind: {}
            f:ctrlkit.dev/parent-uid: {}
      manager: ctrlkit.dev/children/7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts
      operation: Apply
      time: "2027-01-01T03:23:41Z"
    name: ready-retained
    namespace: format-2-sets
    uid: 328f8fce-5915-4980-aafe-59983163936e
/registry/configmaps/format-2-sets/suggested:
  apiVersion: v1
  data:
    level: "2"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: f17fc483a69a8a6e00dc6e7244fd1d3a
      ctrlkit.dev/auto-update: "true"
      ctrlkit.dev/ensure-object: ConfigMap/format-2-sets/suggested
      ctrlkit.dev/ensure-reach: '{"kinds":["v1/ConfigMap"],"namespaces":["format-2-sets"]}'
    creationTimestamp: "2027-01-01T03:23:38Z"
    labels:
      ctrlkit.dev/ensure-set: format-2-sets
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          f:level: {}
        f:metadata:
          f:annotations:
            f:ctrlkit.dev/applied: {}
            f:ctrlkit.dev/auto-update: {}
            f:ctrlkit.dev/ensure-object: {}
            f:ctrlkit.dev/ensure-reach: {}
          f:labels:
            f:ctrlkit.dev/ensure-set: {}
      manager: ctrlkit.dev/ensure/format-2-sets
      operation: Apply
      time: "2027-01-01T03:23:38Z"
    name: suggested
    namespace: format-2-sets
    uid: 3a34dbca-0fcc-4aa8-9935-dc4115d5e175
/registry/deployments/format-2-sets/ready:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      ctrlkit.dev/applied: 5fc6b069c3d89a4c7e9b3f78b2d1ff23
      ctrlkit.dev/child: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts/Deployment.apps/format-2-sets/ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-2-sets/ready
    creationTimestamp: "2027-01-01T03:23:41Z"
    generation: 1
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
    managedFields:
    - apiVersion: apps/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:annotations:
            f:ctrlkit.dev/applied: {}
            f:ctrlkit.dev/child: {}
            f:ctrlkit.dev/parent: {}
          f:labels:
            f:ctrlkit.dev/parent-kind: {}
            f:ctrlkit.dev/parent-uid: {}
          f:ownerReferences:
            k:{"uid":"7aed3ce3-b4db-4b0e-b2d8-b167463190d0"}: {}
        f:spec:
          f:selector: {}
          f:template:
            f:metadata:
              f:labels:
                f:app: {}
            f:spec:
              f:containers:
                k:{"name":"app"}:
                  .: {}
                  f:image: {}
                  f:name: {}
      manager: ctrlkit.dev/children/7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts
      operation: Apply
      time: "2027-01-01T03:23:41Z"
    name: ready
    namespace: format-2-sets
    ownerReferences:
    - apiVersion: test.ctrlkit.dev/v1
      blockOwnerDeletion: true
      controller: true
      kind: Widget
      name: ready
      uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
    uid: d45ceeff-97d4-46c9-a093-ea520fd7cec2
  spec:
    progressDeadlineSeconds: 600
    replicas: 1
    revisionHistoryLimit: 10
    selector:
      matchLabels:
        app: ready
    strategy:
      rollingUpdate:
        maxSurge: 25%
        maxUnavailable: 25%
      type: RollingUpdate
    template:
      metadata:
        labels:
          app: ready
      spec:
        containers:
        - image: example.com/app:1
          imagePullPolicy: IfNotPresent
          name: app
          resources: {}
          terminationMessagePath: /dev/termination-log
          terminationMessagePolicy: File
        dnsPolicy: ClusterFirst
        restartPolicy: Always
        schedulerName: default-scheduler
        securityContext: {}
        terminationGracePeriodSeconds: 30
  status: {}
/registry/secrets/format-2-sets/ready:
  apiVersion: v1
  data:
    key: ZXhhbXBsZQ==
  kind: Secret
  metadata:
    annotations:
      ctrlkit.dev/applied: 0458b457bbed8c409630a7ab3caf8e94
      ctrlkit.dev/child: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts/Secret/format-2-sets/ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-2-sets/ready
    creationTimestamp: "2027-01-01T03:23:41Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:data:
          f:key: {}
        f:metadata:
          f:annotations:
            f:ctrlkit.dev/applied: {}
            f:ctrlkit.dev/child: {}
            f:ctrlkit.dev/parent: {}
          f:labels:
            f:ctrlkit.dev/parent-kind: {}
            f:ctrlkit.dev/parent-uid: {}
          f:ownerReferences:
            k:{"uid":"7aed3ce3-b4db-4b0e-b2d8-b167463190d0"}: {}
      manager: ctrlkit.dev/children/7aed3ce3-b4db-4b0e-b2d8-b167463190d0/parts
      operation: Apply
      time: "2027-01-01T03:23:41Z"
    name: ready
    namespace: format-2-sets
    ownerReferences:
    - apiVersion: test.ctrlkit.dev/v1
      blockOwnerDeletion: true
      controller: true
      kind: Widget
      name: ready
      uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
    uid: 434a34e4-d0f6-41d0-a1a5-35cbab3bbaf1
  type: Opaque
/registry/test.ctrlkit.dev/widgets/format-2-sets/pending:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    annotations:
      ledger.ctrlkit.dev/378ff91dd0: '{"v":2,"of":{"kind":"Widget.test.ctrlkit.dev","ns":"format-2-sets","name":"pending","uid":"ba7d4664-d8e9-4031-9df8-cc7af96c16a0"},"sets":{"parts":{"kinds":["apps/v1/Deployment","rbac.authorization.k8s.io/v1/ClusterRole","v1/ConfigMap","v1/Secret"]}}}'
    creationTimestamp: "2027-01-01T03:23:41Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 1
    name: pending
    namespace: format-2-sets
    uid: ba7d4664-d8e9-4031-9df8-cc7af96c16a0
  status:
    conditions:
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: not yet
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Checked
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: waiting for step "observe-spec"
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: ChildrenReady
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: 'check: not yet'
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Ready
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: 'check: not yet'
      observedGeneration: 1
      reason: Pending
      status: "True"
      type: Reconciling
    observedGeneration: 1
/registry/test.ctrlkit.dev/widgets/format-2-sets/ready:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    annotations:
      ledger.ctrlkit.dev/378ff91dd0: '{"v":2,"of":{"kind":"Widget.test.ctrlkit.dev","ns":"format-2-sets","name":"ready","uid":"7aed3ce3-b4db-4b0e-b2d8-b167463190d0"},"sets":{"parts":{"kinds":["apps/v1/Deployment","rbac.authorization.k8s.io/v1/ClusterRole","v1/ConfigMap","v1/Secret"]}}}'
    creationTimestamp: "2027-01-01T03:23:40Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 2
    name: ready
    namespace: format-2-sets
    uid: 7aed3ce3-b4db-4b0e-b2d8-b167463190d0
  spec:
    observedConfig:
      fixed: true
  status:
    conditions:
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "True"
      type: Checked
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "True"
      type: ChildrenReady
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "False"
      type: ConfigObservationDegraded
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "True"
      type: Ready
    observedConfig:
      level: "1"
    observedGeneration: 2
/registry/test.ctrlkit.dev/widgets/format-2-sets/stalled:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    annotations:
      ledger.ctrlkit.dev/378ff91dd0: '{"v":2,"of":{"kind":"Widget.test.ctrlkit.dev","ns":"format-2-sets","name":"stalled","uid":"1d80037c-1085-47b5-b49b-a5be7c1ea3c8"},"sets":{"parts":{"kinds":["apps/v1/Deployment","rbac.authorization.k8s.io/v1/ClusterRole","v1/ConfigMap","v1/Secret"]}}}'
    creationTimestamp: "2027-01-01T03:23:41Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 1
    name: stalled
    namespace: format-2-sets
    uid: 1d80037c-1085-47b5-b49b-a5be7c1ea3c8
  status:
    conditions:
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: 'terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "False"
      type: Checked
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: waiting for step "observe-spec"
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: ChildrenReady
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: 'step "check": terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "False"
      type: Ready
    - lastTransitionTime: "2027-01-01T03:23:41Z"
      message: 'step "check": terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "True"
      type: Stalled
    observedGeneration: 1
