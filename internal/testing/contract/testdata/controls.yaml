# Objects as format 1 stores them, by their keys in etcd. Never edit or record this again.
/registry/secrets/controls/for-paused:
  apiVersion: v1
  kind: Secret
  metadata:
    creationTimestamp: "2026-12-27T13:30:53Z"
    finalizers:
    - in-use.ctrlkit.dev/widget-009337895a
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:type: {}
      manager: contract.test
      operation: Update
      time: "2026-12-27T13:30:53Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            .: {}
            v:"in-use.ctrlkit.dev/widget-009337895a": {}
      manager: ctrlkit.dev/finalizer/in-use.ctrlkit.dev/widget-009337895a
      operation: Update
      time: "2026-12-27T13:30:53Z"
    name: for-paused
    namespace: controls
    uid: fe502861-9c6a-4d87-bd47-7e464b998fd2
  type: Opaque
/registry/secrets/controls/for-unseen:
  apiVersion: v1
  kind: Secret
  metadata:
    creationTimestamp: "2026-12-27T13:30:51Z"
    finalizers:
    - in-use.ctrlkit.dev/widget-009337895a
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:type: {}
      manager: contract.test
      operation: Update
      time: "2026-12-27T13:30:51Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            .: {}
            v:"in-use.ctrlkit.dev/widget-009337895a": {}
      manager: ctrlkit.dev/finalizer/in-use.ctrlkit.dev/widget-009337895a
      operation: Update
      time: "2026-12-27T13:30:53Z"
    name: for-unseen
    namespace: controls
    uid: a0860b2a-b9a0-4c9e-81e2-69dd9bfc654f
  type: Opaque
/registry/test.ctrlkit.dev/widgets/controls/paused:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-27T13:30:53Z"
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
      time: "2026-12-27T13:30:53Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          .: {}
          f:value: {}
      manager: contract.test
      operation: Update
      time: "2026-12-27T13:30:53Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          .: {}
          f:conditions:
            .: {}
            k:{"type":"Paused"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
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
          f:observedGeneration: {}
      manager: ctrlkit.dev/status
      operation: Update
      subresource: status
      time: "2026-12-27T13:30:53Z"
    name: paused
    namespace: controls
    uid: 83f973d2-a450-4645-952b-5e44410c3168
  spec:
    value: paused
  status:
    conditions:
    - lastTransitionTime: "2026-12-27T13:30:53Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: Ready
    - lastTransitionTime: "2026-12-27T13:30:53Z"
      message: controller widget has paused this object
      reason: Paused
      status: "True"
      type: Paused
    observedGeneration: 1
/registry/test.ctrlkit.dev/widgets/controls/unseen:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    creationTimestamp: "2026-12-27T13:30:53Z"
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
      time: "2026-12-27T13:30:53Z"
    - apiVersion: test.ctrlkit.dev/v1
      fieldsType: FieldsV1
      fieldsV1:
        f:status:
          .: {}
          f:conditions:
            .: {}
            k:{"type":"Creating"}:
              .: {}
              f:lastTransitionTime: {}
              f:message: {}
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
      time: "2026-12-27T13:30:53Z"
    name: unseen
    namespace: controls
    uid: 4dcad3b3-830c-4942-98f5-e675bdb5c7e2
  status:
    conditions:
    - lastTransitionTime: "2026-12-27T13:30:53Z"
      message: no further create before 2126-12-03T13:30:54Z
      reason: CreateBegun
      status: "True"
      type: Creating
    - lastTransitionTime: "2026-12-27T13:30:53Z"
      message: waiting for the resource to show after a create
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Ready
    - lastTransitionTime: "2026-12-27T13:30:53Z"
      message: waiting for the resource to show after a create
      observedGeneration: 1
      reason: Pending
      status: "True"
      type: Reconciling
    observedGeneration: 1
