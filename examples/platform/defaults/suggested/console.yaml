# An administrator takes either object over with
#   kubectl annotate --overwrite -n platform KIND NAME ctrlkit.dev/auto-update=false
apiVersion: platform.example.com/v1
kind: Console
metadata:
  name: main
  namespace: platform
spec:
  image: example.com/console:1
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: logging
  namespace: platform
data:
  level: info
