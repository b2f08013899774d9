# Objects as format 1 stores them, by their keys in etcd. Never edit or record this again.
/registry/clusterroles/format-1-ready:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    annotations:
      ctrlkit.dev/applied: 388eb29d713e8219ac2a0525c8cea5e7
      ctrlkit.dev/child: 4942fdfb-eb94-4354-a24d-5f322745741a/parts/ClusterRole.rbac.authorization.k8s.io//format-1-ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
    creationTimestamp: "2026-12-25T09:56:48Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 4942fdfb-eb94-4354-a24d-5f322745741a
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
      manager: ctrlkit.dev/children/4942fdfb-eb94-4354-a24d-5f322745741a/parts
      operation: Apply
      time: "2026-12-25T09:56:48Z"
    name: format-1-ready
    uid: 10f7fdc9-5a07-4706-bc89-f29e809d14a4
  rules: null
/registry/configmaps/format-1/mandatory:
  apiVersion: v1
  data:
    level: "1"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: ebb9ece09ae90e8975fa24f06e91efb9
      ctrlkit.dev/auto-update: "true"
      ctrlkit.dev/ensure-object: ConfigMap/format-1/mandatory
    creationTimestamp: "2026-12-25T09:56:46Z"
    labels:
      ctrlkit.dev/ensure-set: format-1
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
          f:labels:
            f:ctrlkit.dev/ensure-set: {}
      manager: ctrlkit.dev/ensure/format-1
      operation: Apply
      time: "2026-12-25T09:56:46Z"
    name: mandatory
    namespace: format-1
    uid: 5e5b9c78-0c9b-4420-940e-36641eb58946
/registry/configmaps/format-1/ready-retained:
  apiVersion: v1
  data:
    kept: "yes"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: f9b971f131b58124bd40e362ba09181d
      ctrlkit.dev/child: 4942fdfb-eb94-4354-a24d-5f322745741a/parts/ConfigMap/format-1/ready-retained
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
      ctrlkit.dev/retained: "true"
    creationTimestamp: "2026-12-25T09:56:48Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 4942fdfb-eb94-4354-a24d-5f322745741a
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
      manager: ctrlkit.dev/children/4942fdfb-eb94-4354-a24d-5f322745741a/parts
      operation: Apply
      time: "2026-12-25T09:56:48Z"
    name: ready-retained
    namespace: format-1
    uid: 5c7993f3-225e-4922-9122-0ae82966ffc1
/registry/configmaps/format-1/suggested:
  apiVersion: v1
  data:
    level: "2"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: 83a1987182b032b9007f0bea8b1ee4c6
      ctrlkit.dev/auto-update: "true"
      ctrlkit.dev/ensure-object: ConfigMap/format-1/suggested
    creationTimestamp: "2026-12-25T09:56:46Z"
    labels:
      ctrlkit.dev/ensure-set: format-1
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
          f:labels:
            f:ctrlkit.dev/ensure-set: {}
      manager: ctrlkit.dev/ensure/format-1
      operation: Apply
      time: "2026-12-25T09:56:46Z"
    name: suggested
    namespace: format-1
    uid: 1b99a2c7-866e-4da1-8590-e71a2d3f77f9
/registry/deployments/format-1/ready:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      ctrlkit.dev/applied: 45a349629c01aa3276a05a3a144d7c8b
      ctrlkit.dev/child: 4942fdfb-eb94-4354-a24d-5f322745741a/parts/Deployment.apps/format-1/ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
    creationTimestamp: "2026-12-25T09:56:48Z"
    generation: 1
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 4942fdfb-eb94-4354-a24d-5f322745741a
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
            k:{"uid":"4942fdfb-eb94-4354-a24d-5f322745741a"}: {}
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
      manager: ctrlkit.dev/children/4942fdfb-eb94-4354-a24d-5f322745741a/parts
      operation: Apply
      time: "2026-12-25T09:56:48Z"
    name: ready
    namespace: format-1
    ownerReferences:
    - apiVersion: test.ctrlkit.dev/v1
      blockOwnerDeletion: true
      controller: true
      kind: Widget
      name: ready
      uid: 4942fdfb-eb94-4354-a24d-5f322745741a
    uid: ffec6202-a2c3-4b2c-ae0f-5c726769c3ea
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
/registry/secrets/format-1/ready:
  apiVersion: v1
  data:
    key: ZXhhbXBsZQ==
  kind: Secret
  metadata:
    annotations:
      ctrlkit.dev/applied: 62d9c18f14b80afbb2001013910f8de1
      ctrlkit.dev/child: 4942fdfb-eb94-4354-a24d-5f322745741a/parts/Secret/format-1/ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
    creationTimestamp: "2026-12-25T09:56:48Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: 4942fdfb-eb94-4354-a24d-5f322745741a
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
            k:{"uid":"4942fdfb-eb94-4354-a24d-5f322745741a"}: {}
      manager: ctrlkit.dev/children/4942fdfb-eb94-4354-a24d-5f322745741a/parts
      operation: Apply
      time: "2026-12-25T09:56:48Z"
    name: ready
    namespace: format-1
    ownerReferences:
    - apiVersion: test.ctrlkit.dev/v1
      blockOwnerDeletion: true
      controller: true
      kind: Widget
      name: ready
      uid: 4942fdfb-eb94-4354-a24d-5f322745741a
    uid: bb2ca9ae-8728-45fc-9811-267dd2ed2a6b
  type: Opaque
/registry/test.ctrlkit.dev/widgets/format-1/pending:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-25T09:56:49Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 1
    managedFields:
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            v:"test.ctrlkit.dev/cleanup": {}
      manager: ctrlkit.dev/finalizer/test.ctrlkit.dev/cleanup
      operation: Apply
      time: "2026-12-25T09:56:49Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          .: {}
          f:conditions:
            .: {}
            k:{"type":"Checked"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ChildrenReady"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Ready"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Reconciling"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
          f:observedGeneration: {}
      manager: ctrlkit.dev/status
      operation: Update
      subresource: status
      time: "2026-12-25T09:56:49Z"
    name: pending
    namespace: format-1
    uid: c5e728f9-088d-4cc7-abb5-30253f820e7e
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: not yet
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Checked
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: waiting for step "observe-spec"
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: ChildrenReady
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: 'check: not yet'
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: 'check: not yet'
      observedGeneration: 1
      reason: Pending
      status: "True"
      type: Reconciling
    observedGeneration: 1
/registry/test.ctrlkit.dev/widgets/format-1/ready:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-25T09:56:48Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 2
    managedFields:
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            v:"test.ctrlkit.dev/cleanup": {}
      manager: ctrlkit.dev/finalizer/test.ctrlkit.dev/cleanup
      operation: Apply
      time: "2026-12-25T09:56:48Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          .: {}
          f:observedConfig:
            .: {}
            f:fixed: {}
      manager: ctrlkit.dev/observe
      operation: Update
      time: "2026-12-25T09:56:48Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          .: {}
          f:conditions:
            .: {}
            k:{"type":"Checked"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ChildrenReady"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ConfigObservationDegraded"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Ready"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
          f:observedConfig:
            .: {}
            f:level: {}
          f:observedGeneration: {}
      manager: ctrlkit.dev/status
      operation: Update
      subresource: status
      time: "2026-12-25T09:56:48Z"
    name: ready
    namespace: format-1
    uid: 4942fdfb-eb94-4354-a24d-5f322745741a
  spec:
    observedConfig:
      fixed: true
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T09:56:48Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "True"
      type: Checked
    - lastTransitionTime: "2026-12-25T09:56:48Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "False"
      type: ConfigObservationDegraded
    - lastTransitionTime: "2026-12-25T09:56:48Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "True"
      type: ChildrenReady
    - lastTransitionTime: "2026-12-25T09:56:48Z"
      message: ""
      observedGeneration: 2
      reason: Reconciled
      status: "True"
      type: Ready
    observedConfig:
      level: "1"
    observedGeneration: 2
/registry/test.ctrlkit.dev/widgets/format-1/stalled:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-25T09:56:49Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 1
    managedFields:
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            v:"test.ctrlkit.dev/cleanup": {}
      manager: ctrlkit.dev/finalizer/test.ctrlkit.dev/cleanup
      operation: Apply
      time: "2026-12-25T09:56:49Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          .: {}
          f:conditions:
            .: {}
            k:{"type":"Checked"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"ChildrenReady"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Ready"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
            k:{"type":"Stalled"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
              f:observedGeneration: {}
              f:reason: {}
              f:status: {}
              f:type: {}
          f:observedGeneration: {}
      manager: ctrlkit.dev/status
      operation: Update
      subresource: status
      time: "2026-12-25T09:56:49Z"
    name: stalled
    namespace: format-1
    uid: 717af980-b6bf-4125-95d8-f4deac63e9f8
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: 'terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "False"
      type: Checked
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: waiting for step "observe-spec"
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: ChildrenReady
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: 'step "check": terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T09:56:49Z"
      message: 'step "check": terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "True"
      type: Stalled
    observedGeneration: 1
