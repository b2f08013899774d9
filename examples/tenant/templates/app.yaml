apiVersion: apps/v1
kind: Deployment
metadata: {name: app, namespace: {{ .Namespace }}}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        # The Pods roll when their settings change.
        tenant.ctrlkit.dev/settings: {{ quote (digest .Spec.Greeting) }}
    spec:
      serviceAccountName: app
      containers:
        - name: shop
          image: {{ quote (print "registry.example.com/shop:" .Spec.Version) }}
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: login}}]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
