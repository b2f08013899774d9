apiVersion: v1
kind: Service
metadata:
  name: owned
  namespace: $NAMESPACE
  labels:
    ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
    ctrlkit.dev/parent-uid: $UID
  annotations:
    ctrlkit.dev/child: $UID/main/Service/$NAMESPACE/owned
    ctrlkit.dev/parent: Widget.test.ctrlkit.dev/$NAMESPACE/p
  ownerReferences:
    - {apiVersion: test.ctrlkit.dev/v1, kind: Widget, name: p, uid: $UID, controller: true, blockOwnerDeletion: true}
spec:
  ports:
    - port: 80
---
apiVersion: v1
kind: Secret
metadata:
  name: retained
  namespace: $NAMESPACE
  labels:
    ctrlkit.dev/parent-kind: widget.test.ctrlkit.dev
    ctrlkit.dev/parent-uid: $UID
  annotations:
    ctrlkit.dev/child: $UID/main/Secret/$NAMESPACE/retained
    ctrlkit.dev/parent: Widget.test.ctrlkit.dev/$NAMESPACE/p
    ctrlkit.dev/retained: "true"
data:
  key: dmFsdWU=
