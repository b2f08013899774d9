apiVersion: v1
kind: ConfigMap
metadata:
  name: greeting
  namespace: demo
  labels:
    tier: "1"
data:
  text: Grüße 🙂
  since: 2024-01-02
  nested.yaml: |
    a: 1
    ---
    b: 2
---
apiVersion: v1
kind: Service
metadata:
  name: web
  namespace: demo
spec:
  publishNotReadyAddresses: true
  ports:
    - port: 80
