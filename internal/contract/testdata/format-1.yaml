# Objects as format 1 stores them, by their keys in etcd. Never edit or record this again.
/registry/clusterroles/format-1-ready:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    annotations:
      ctrlkit.dev/applied: 353939122bec20fe0ec4a860584d5f62
      ctrlkit.dev/child: ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts/ClusterRole.rbac.authorization.k8s.io//format-1-ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
    creationTimestamp: "2026-12-25T09:27:04Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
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
      manager: ctrlkit.dev/children/ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts
      operation: Apply
      time: "2026-12-25T09:27:04Z"
    name: format-1-ready
    uid: e960ac1c-641c-436e-8f51-8584daa5f9b7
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
    creationTimestamp: "2026-12-25T09:27:03Z"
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
      time: "2026-12-25T09:27:03Z"
    name: mandatory
    namespace: format-1
    uid: cfaa0cdd-30ef-445b-afcc-5bdc11e182c5
/registry/configmaps/format-1/ready-retained:
  apiVersion: v1
  data:
    kept: "yes"
  kind: ConfigMap
  metadata:
    annotations:
      ctrlkit.dev/applied: 0d37ef35537e784aa8da461ee0256acc
      ctrlkit.dev/child: ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts/ConfigMap/format-1/ready-retained
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
      ctrlkit.dev/retained: "true"
    creationTimestamp: "2026-12-25T09:27:04Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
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
      manager: ctrlkit.dev/children/ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts
      operation: Apply
      time: "2026-12-25T09:27:04Z"
    name: ready-retained
    namespace: format-1
    uid: d47dc02e-5c18-49d7-ad1d-208709b3ce6b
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
    creationTimestamp: "2026-12-25T09:27:03Z"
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
      time: "2026-12-25T09:27:03Z"
    name: suggested
    namespace: format-1
    uid: 5c3fc5e4-b067-4243-8aed-60083ebc9cee
/registry/deployments/format-1/ready:
  apiVersion: apps/v1
  kind: Deployment
  metadata:
    annotations:
      ctrlkit.dev/applied: df1a1ec9873be33b01fdd6d6d9c87461
      ctrlkit.dev/child: ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts/Deployment.apps/format-1/ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
    creationTimestamp: "2026-12-25T09:27:04Z"
    generation: 1
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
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
            k:{"uid":"ac386281-c3e8-4c5e-a5a6-dad4d156bdff"}: {}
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
      manager: ctrlkit.dev/children/ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts
      operation: Apply
      time: "2026-12-25T09:27:04Z"
    name: ready
    namespace: format-1
    ownerReferences:
    - apiVersion: test.ctrlkit.dev/v1
      blockOwnerDeletion: true
      controller: true
      kind: Widget
      name: ready
      uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
    uid: b0ab5c11-0779-43e0-8fdd-c5abfe1ff830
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
      ctrlkit.dev/applied: 30da41b8209ab76a3b6d2b4eed2157e6
      ctrlkit.dev/child: ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts/Secret/format-1/ready
      ctrlkit.dev/parent: Widget.test.ctrlkit.dev/format-1/ready
    creationTimestamp: "2026-12-25T09:27:04Z"
    labels:
      ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
      ctrlkit.dev/parent-uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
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
            k:{"uid":"ac386281-c3e8-4c5e-a5a6-dad4d156bdff"}: {}
      manager: ctrlkit.dev/children/ac386281-c3e8-4c5e-a5a6-dad4d156bdff/parts
      operation: Apply
      time: "2026-12-25T09:27:04Z"
    name: ready
    namespace: format-1
    ownerReferences:
    - apiVersion: test.ctrlkit.dev/v1
      blockOwnerDeletion: true
      controller: true
      kind: Widget
      name: ready
      uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
    uid: 87485593-b73f-4494-929e-be00f1eace4e
  type: Opaque
/registry/test.ctrlkit.dev/widgets/format-1/pending:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-25T09:27:04Z"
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
      time: "2026-12-25T09:27:04Z"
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
      time: "2026-12-25T09:27:04Z"
    name: pending
    namespace: format-1
    uid: 5d713ba2-62f9-4a69-950a-27d42c6ac316
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: not yet
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Checked
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: waiting for step "observe"
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: ChildrenReady
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: 'check: not yet'
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T09:27:04Z"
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
    creationTimestamp: "2026-12-25T09:27:03Z"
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
      time: "2026-12-25T09:27:03Z"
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
      time: "2026-12-25T09:27:04Z"
    name: ready
    namespace: format-1
    uid: ac386281-c3e8-4c5e-a5a6-dad4d156bdff
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T09:27:03Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: Checked
    - lastTransitionTime: "2026-12-25T09:27:03Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "False"
      type: ConfigObservationDegraded
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: ChildrenReady
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: Ready
    observedConfig:
      level: "1"
    observedGeneration: 1
/registry/test.ctrlkit.dev/widgets/format-1/stalled:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-25T09:27:04Z"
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
      time: "2026-12-25T09:27:04Z"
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
      time: "2026-12-25T09:27:04Z"
    name: stalled
    namespace: format-1
    uid: 8ca5cb70-c7ed-45f7-be9f-15979ef45a13
  status:
    conditions:
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: 'terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "False"
      type: Checked
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: waiting for step "observe"
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: ChildrenReady
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: 'step "check": terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-25T09:27:04Z"
      message: 'step "check": terminal error: never'
      observedGeneration: 1
      reason: Failed
      status: "True"
      type: Stalled
    observedGeneration: 1
