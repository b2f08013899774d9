# Parts of each kind that holds a Pod's spec, which goes at podSpec.
v1 Pod:
  podSpec: spec
  base: {metadata: {labels: {app: x}}}
  valid:
    - {spec: {activeDeadlineSeconds: 9, restartPolicy: Never}}
    - {spec: {enableServiceLinks: false}, status: {phase: Running}}
  invalid:
    - {spec: {priorityClassName: absent}}
    - {spec: {runtimeClassName: absent}}
    - {spec: {priority: 7}}
    - {spec: {ephemeralContainers: [{name: e, image: i}]}}
v1 PodTemplate:
  podSpec: template.spec
  valid:
    - {template: {metadata: {labels: {app: x}}}}
  invalid:
    - {template: {metadata: {labels: {"a b": x}}}}
v1 ReplicationController:
  podSpec: spec.template.spec
  base: {spec: {template: {metadata: {labels: {app: x}}}}}
  valid:
    - {spec: {replicas: 0, selector: {app: x}}}
    - {metadata: {labels: {own: label}}}
  invalid:
    - {spec: {selector: {app: other}}}
    - {spec: {template: null}}
apps/v1 ReplicaSet:
  podSpec: spec.template.spec
  base: &selected {spec: {selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}}}}
  valid:
    - {spec: {replicas: 3, minReadySeconds: 1}}
  invalid:
    - {spec: {selector: null}}
    - {spec: {minReadySeconds: -1}}
apps/v1 Deployment:
  podSpec: spec.template.spec
  base: *selected
  valid:
    - {spec: {replicas: 0, paused: true, revisionHistoryLimit: 0}}
    - {spec: {strategy: {type: Recreate, rollingUpdate: null}}}
    - {spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0}}}}
    - {spec: {selector: {matchExpressions: [{key: app, operator: Exists}]}}}
  invalid:
    - {spec: {replicas: -1}}
    - {spec: {selector: null}}
    - {spec: {selector: {matchLabels: null, matchExpressions: null}}}
    - {spec: {selector: {matchLabels: {app: other}}}}
    - {spec: {selector: {matchExpressions: [{key: a, operator: In}]}}}
    - {spec: {minReadySeconds: 600}}
    - {spec: {strategy: {type: Gently}}}
    - {spec: {strategy: {type: Recreate, rollingUpdate: {}}}}
    - {spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}}}
    - {spec: {strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 101%, maxSurge: "1"}}}}
    - {spec: {template: {spec: {restartPolicy: Never}}}}
    - {spec: {template: {spec: {activeDeadlineSeconds: 5}}}}
    - {spec: {template: {metadata: {annotations: {"a b": c}}}}}
apps/v1 DaemonSet:
  podSpec: spec.template.spec
  base: *selected
  valid:
    - {spec: {updateStrategy: {type: OnDelete}}}
    - {spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 10%}}}}
  invalid:
    - {spec: {selector: null}}
    - {spec: {selector: {matchLabels: null}}}
    - {spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 1, maxSurge: 1}}}}
    - {spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 0}}}}
    - {spec: {updateStrategy: {type: Recreate}}}
apps/v1 StatefulSet:
  podSpec: spec.template.spec
  base: *selected
  valid:
    - {spec: {serviceName: s, replicas: 2, ordinals: {start: 1}}}
    - {spec: {podManagementPolicy: Parallel}}
    - {spec: {updateStrategy: {type: RollingUpdate}}}
    - {spec: {updateStrategy: {rollingUpdate: {maxUnavailable: 2}}}}
    - {spec: {persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}}
    - spec:
        volumeClaimTemplates: [{metadata: {name: claim}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
        template: {spec: {containers: [{name: store, image: i, volumeMounts: [{name: claim, mountPath: /c}]}]}}
  invalid:
    - {spec: {selector: null}}
    - {spec: {selector: {matchLabels: {app: other}}}}
    - {spec: {serviceName: a.b}}
    - {spec: {podManagementPolicy: Eager}}
    - {spec: {updateStrategy: {type: OnDelete, rollingUpdate: {}}}}
    - {spec: {updateStrategy: {rollingUpdate: {partition: -1}}}}
    - {spec: {persistentVolumeClaimRetentionPolicy: {whenDeleted: Keep}}}
    - {spec: {volumeClaimTemplates: [{metadata: {name: empty}}]}}
    - {spec: {template: {spec: {restartPolicy: Never}}}}
    - {spec: {template: {spec: {containers: [{name: store2, image: i, volumeMounts: [{name: absent, mountPath: /c}]}]}}}}
batch/v1 Job:
  podSpec: spec.template.spec
  base: {spec: {template: {spec: {restartPolicy: Never}}}}
  valid:
    - {spec: {parallelism: 2}}
    - {spec: {suspend: true, ttlSecondsAfterFinished: 0}}
    - {spec: {completions: 3, completionMode: Indexed, backoffLimitPerIndex: 1}}
    - {spec: {podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}}}
    - {spec: {template: {metadata: {labels: {app: x}}}}}
    - {metadata: {labels: {app: x}}}
    - {spec: {manualSelector: true, selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}}}}
  invalid:
    - {spec: {template: {spec: {restartPolicy: null}}}}
    - {spec: {parallelism: -1, backoffLimit: -1}}
    - {spec: {completionMode: Indexed, parallelism: 1, completions: null}}
    - {spec: {completionMode: NonIndexed, backoffLimitPerIndex: 1}}
    - {spec: {managedBy: us}}
    - {spec: {manualSelector: true, selector: null}}
    - {spec: {manualSelector: false, selector: {matchLabels: {app: x}}, template: {metadata: {labels: {app: x}}}}}
    - {spec: {manualSelector: false, template: {metadata: {labels: {job-name: other}}}}}
    - {spec: {podFailurePolicy: {rules: [{action: Count}]}}}
    - {spec: {podFailurePolicy: {rules: []}, template: {spec: {restartPolicy: OnFailure}}}}
batch/v1 CronJob:
  podSpec: spec.jobTemplate.spec.template.spec
  base: {spec: {schedule: "@daily", jobTemplate: {spec: {template: {spec: {restartPolicy: OnFailure}}}}}}
  valid:
    - {spec: {schedule: "*/5 1-3,7 ? JAN-mar sun", timeZone: UTC}}
    - {spec: {schedule: "@every 90s", concurrencyPolicy: Forbid, failedJobsHistoryLimit: 0}}
    - {spec: {jobTemplate: {spec: {parallelism: 2}}}}
  invalid:
    - {spec: {schedule: ""}}
    - {spec: {schedule: "* * * * * *"}}
    - {spec: {schedule: "60 * * * *"}}
    - {spec: {schedule: "*/0 * * * *"}}
    - {spec: {schedule: "TZ=UTC 1 * * * *"}}
    - {spec: {timeZone: Mars/Olympus}}
    - {spec: {concurrencyPolicy: Queue}}
    - {spec: {jobTemplate: {spec: {selector: {}}}}}
    - {metadata: {name: a-name-that-leaves-no-room-for-the-suffix-of-its-jobs}}
