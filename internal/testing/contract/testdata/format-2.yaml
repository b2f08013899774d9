# Objects as a release has stored them, by their keys in etcd. Never edit or record this again.
/registry/secrets/format-2/for-paused:
  apiVersion: v1
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-01T01:34:53Z"
    finalizers:
    - in-use.ctrlkit.dev/widget-009337895a
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:type: {}
      manager: contract.test
      operation: Update
      time: "2027-01-01T01:34:53Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            .: {}
            v:"in-use.ctrlkit.dev/widget-009337895a": {}
      manager: ctrlkit.dev/finalizer/in-use.ctrlkit.dev/widget-009337895a
      operation: Update
      time: "2027-01-01T01:34:53Z"
    name: for-paused
    namespace: format-2
    uid: 9a7035ee-3c00-4f28-a58c-4491115137cf
  type: Opaque
/registry/secrets/format-2/for-unseen:
  apiVersion: v1
  kind: Secret
  metadata:
    creationTimestamp: "2027-01-01T01:34:53Z"
    finalizers:
    - in-use.ctrlkit.dev/widget-009337895a
    managedFields:
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:type: {}
      manager: contract.test
      operation: Update
      time: "2027-01-01T01:34:53Z"
    - apiVersion: v1
      fieldsType: FieldsV1
      fieldsV1:
        f:metadata:
          f:finalizers:
            .: {}
            v:"in-use.ctrlkit.dev/widget-009337895a": {}
      manager: ctrlkit.dev/finalizer/in-use.ctrlkit.dev/widget-009337895a
      operation: Update
      time: "2027-01-01T01:34:53Z"
    name: for-unseen
    namespace: format-2
    uid: 49f466aa-d29e-4f3e-819a-2ff5cd7571ec
  type: Opaque
/registry/test.ctrlkit.dev/widgets/format-2/paused:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    annotations:
      ledger.ctrlkit.dev/378ff91dd0: '{"v":2,"of":{"kind":"Widget.test.ctrlkit.dev","ns":"format-2","name":"paused","uid":"49137b78-c439-483a-b727-f6a3152d5d2a"},"uses":[{"kind":"Secret","ns":"format-2","name":"for-paused","state":"held"}],"creates":{"":{}}}'
    creationTimestamp: "2027-01-01T01:34:53Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 2
    name: paused
    namespace: format-2
    uid: 49137b78-c439-483a-b727-f6a3152d5d2a
  spec:
    value: paused
  status:
    conditions:
    - lastTransitionTime: "2027-01-01T01:34:53Z"
      message: ""
      observedGeneration: 1
      reason: Reconciled
      status: "True"
      type: Ready
    - lastTransitionTime: "2027-01-01T01:34:53Z"
      message: controller widget has paused this object
      reason: Paused
      status: "True"
      type: Paused
    observedGeneration: 1
/registry/test.ctrlkit.dev/widgets/format-2/unseen:
  apiVersion: test.ctrlkit.dev/v1
  kind: Widget
  metadata:
    annotations:
      ledger.ctrlkit.dev/378ff91dd0: '{"v":2,"of":{"kind":"Widget.test.ctrlkit.dev","ns":"format-2","name":"unseen","uid":"300c3b35-7c26-4da9-8746-2de058b867a7"},"uses":[{"kind":"Secret","ns":"format-2","name":"for-unseen","state":"held"}],"creates":{"":{"pass":"Q4Z24RI6RFER","until":"2126-12-08T01:34:54Z","returned":true}}}'
    creationTimestamp: "2027-01-01T01:34:53Z"
    finalizers:
    - test.ctrlkit.dev/cleanup
    generation: 1
    name: unseen
    namespace: format-2
    uid: 300c3b35-7c26-4da9-8746-2de058b867a7
  status:
    conditions:
    - lastTransitionTime: "2027-01-01T01:34:53Z"
      message: waiting for the resource to show after a create
      observedGeneration: 1
      reason: Pending
      status: "False"
      type: Ready
    - lastTransitionTime: "2027-01-01T01:34:53Z"
      message: waiting for the resource to show after a create
      observedGeneration: 1
      reason: Pending
      status: "True"
      type: Reconciling
    observedGeneration: 1
