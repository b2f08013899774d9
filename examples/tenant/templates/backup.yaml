apiVersion: batch/v1
kind: Job
metadata: {name: last-backup, namespace: {{ .Namespace }}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: backup
          image: {{ quote (print "registry.example.com/shop:" .Spec.Version) }}
          args: [backup]
          envFrom: [{secretRef: {name: login}}]
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
