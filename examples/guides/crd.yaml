apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: App, plural: apps}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                version: {type: string}
                size: {type: string}
                deleteData: {type: boolean}
                rotation: {type: integer}
                secret: {type: string}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
