apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tenants.tenant.ctrlkit.dev
spec:
  group: tenant.ctrlkit.dev
  scope: Cluster
  names: {kind: Tenant, plural: tenants}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            metadata:
              type: object
              properties:
                name: {type: string, pattern: '^[a-z0-9-]{1,56}$'} # it goes into the name of a Namespace
            spec:
              type: object
              required: [version]
              properties:
                version: {type: string, pattern: '^[a-z0-9]([a-z0-9.-]{0,40}[a-z0-9])?$'}
                greeting: {type: string}
                cluster: {type: string}
                dataPolicy: {type: string, enum: [Keep, Delete], default: Keep}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
