- alert: ObjectUnready
  expr: max by (controller) (ctrlkit_oldest_unready_seconds) > 1800
  for: 5m
  annotations:
    summary: "An object of {{ $labels.controller }} has not been ready for 30 minutes; see the page"
- alert: WatchDown
  expr: max by (controller) (ctrlkit_objects{state="unknown"}) > 0
  for: 10m
  annotations:
    summary: "{{ $labels.controller }} cannot watch its objects"
- alert: DeletionStuck
  expr: max by (controller) (ctrlkit_finalizer_oldest_wait_seconds) > 900
  for: 5m
  annotations:
    summary: "{{ $labels.controller }} has not finished a deletion in 15 minutes"
- alert: PassHung
  expr: max by (controller) (ctrlkit_overdue_passes) > 0
  for: 5m
  annotations:
    summary: "A function of {{ $labels.controller }} ignores its context; see the PassOverdue events"
- alert: Fight
  expr: sum by (controller) (increase(ctrlkit_damped_total[15m])) > 0
  for: 20m
  annotations:
    summary: "{{ $labels.controller }} is fighting another writer; see the Contested events"
