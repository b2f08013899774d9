type: object
properties:
  apiVersion: {type: string}
  kind: {type: string}
  metadata: {type: object}
  spec:
    type: object
    properties:
      value: {type: string}
      size: {type: integer, format: int32}
      interval: {type: string}
      observedConfig: {type: object, x-kubernetes-preserve-unknown-fields: true}
  status:
    type: object
    properties:
      externalID: {type: string}
      value: {type: string}
      note: {type: string}
      count: {type: integer, format: int32}
      phase: {type: string, enum: [Pending, Running, Failed]}
      details: {type: object, additionalProperties: {type: string}}
      observedConfig: {type: object, x-kubernetes-preserve-unknown-fields: true}
      observedGeneration: {type: integer, format: int64}
      conditions:
        type: array
        x-kubernetes-list-type: map
        x-kubernetes-list-map-keys: [type]
        items:
          type: object
          required: [type, status, reason, message, lastTransitionTime]
          properties:
            type:
              type: string
              maxLength: 316
              pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$'
            status: {type: string, enum: ["True", "False", Unknown]}
            reason:
              type: string
              minLength: 1
              maxLength: 1024
              pattern: '^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$'
            message: {type: string, maxLength: 32768}
            lastTransitionTime: {type: string, format: date-time}
            observedGeneration: {type: integer, format: int64, minimum: 0}
