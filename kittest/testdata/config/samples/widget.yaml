apiVersion: test.ctrlkit.dev/v1
kind: Widget
metadata:
  name: sample
spec:
  value: small
