# A kind that uses most of what a CRD can ask of a server.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.test.ctrlkit.dev
spec:
  group: test.ctrlkit.dev
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets, shortNames: [gd], categories: [tools]}
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields: &selectable [{jsonPath: .spec.color}]
      subresources: &subresources
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-validations:
                - {rule: "!has(self.limit) || self.replicas <= self.limit", message: too many replicas}
              properties:
                color: {type: string, enum: [red, green, blue]}
                replicas: {type: integer, default: 1}
                limit: {type: integer, minimum: 0}
                note: {type: string, nullable: true}
                serial:
                  type: string
                  x-kubernetes-validations: [{rule: self == oldSelf, message: serial is immutable}]
                tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}
                args: {type: array, items: {type: string}}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      target: {x-kubernetes-int-or-string: true}
                      protocol: {type: string, default: TCP}
                extra: {type: object, x-kubernetes-preserve-unknown-fields: true}
                template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
            status:
              type: object
              properties:
                phase: {type: string, enum: [Pending, Running]}
                replicas: {type: integer}
                selector: {type: string}
                notes: {type: object, additionalProperties: {type: string}}
    - {name: v1beta1, served: true, storage: false, subresources: *subresources, selectableFields: *selectable, schema: *schema}
    - {name: v1alpha1, served: false, storage: false, selectableFields: *selectable, schema: *schema}
