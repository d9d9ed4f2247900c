# Alert rules for Loopwarden's /metrics. They expect the scrape job to be called `loopwarden`.
# Every web process reports the same figures, so each rule takes their `max`.
groups:
  - name: loopwarden
    rules:
      - alert: LoopwardenDown
        expr: absent(up{job="loopwarden"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No web process answers, or the database is away.
      - alert: LoopwardenHasNoWorker
        expr: max(loopwarden_live_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is alive, so no run can move.
      - alert: LoopwardenWorkerIsLate
        expr: max by (worker) (loopwarden_worker_loop_lag_seconds) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A worker keeps its runs waiting. Start another, or give it more processor time.
      - alert: LoopwardenUnknownOutcome
        expr: max(loopwarden_pending_requests{kind="unknown_outcome"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A write may or may not have happened, and nobody has said which.
      - alert: LoopwardenQueueIsSlow
        expr: max by (agent) (loopwarden_queue_age_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A run of {{ $labels.agent }} has been queued for over five minutes.
      - alert: LoopwardenRequestIsOld
        expr: max by (kind) (loopwarden_oldest_pending_request_age_seconds) > 4 * 3600
        labels: {severity: warning}
        annotations:
          summary: A request ({{ $labels.kind }}) has waited for over four hours.
      - alert: LoopwardenBreakerIsOpen
        expr: max by (service) (loopwarden_breaker_open) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} is down."
      - alert: LoopwardenPoolIsNearlyEmpty
        expr: max by (pool) (loopwarden_pool_used_ratio) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 90% of the pool {{ $labels.pool }} is used.
      - alert: LoopwardenTriggerIsFailing
        expr: max by (trigger) (loopwarden_trigger_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trigger {{ $labels.trigger }} is failing.
      - alert: LoopwardenNotificationsAreNotArriving
        expr: max by (notification) (loopwarden_notification_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.notification }} cannot be reached, so people may not hear of requests."
