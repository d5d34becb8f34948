# Prometheus rules for otelguard's metrics, as OpenTelemetry's Prometheus exporter names them.
groups:
  - name: millguard
    rules:
      # A counter is first exported at 1, where increase() sees no rise. So a series that was not there ten minutes ago
      # counts in full. Looking five minutes further back keeps a failed scrape from making an old series new.
      - record: guard:millguard_outcomes:increase10m
        expr: |
          sum by (job, millguard_guard, millguard_outcome, millguard_reason) (
            (last_over_time(millguard_outcomes_total[10m]) unless last_over_time(millguard_outcomes_total[5m] offset 10m))
            or increase(millguard_outcomes_total[10m])
          )

      - record: queue:millguard_sqs_events:increase10m
        expr: |
          sum by (job, messaging_destination_name, millguard_sqs_event) (
            (last_over_time(millguard_sqs_events_total[10m]) unless last_over_time(millguard_sqs_events_total[5m] offset 10m))
            or increase(millguard_sqs_events_total[10m])
          )

      # Every worker reports the same store, hence max. Where no store is watched, as with a poison topic, a recent
      # rejection stands for a letter.
      - alert: MillguardDeadLetters
        expr: |
          max by (job, millguard_guard) (last_over_time(millguard_dead_letters[5m])) > 0
          or (
            sum by (job, millguard_guard) (guard:millguard_outcomes:increase10m{millguard_outcome="rejected"}) > 0
            unless on (job, millguard_guard) last_over_time(millguard_dead_letters[5m])
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.millguard_guard }} has dead letters"

      # A week is half of the default retention.
      - alert: MillguardDeadLettersAging
        expr: max by (job, millguard_guard) (last_over_time(millguard_dead_letters_age_seconds[5m])) > 7 * 24 * 3600
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} has a dead letter that is over a week old"

      # These two counters are the store's, and are exported from 0.
      - alert: MillguardMessagesLost
        expr: |
          max by (job, millguard_guard) (
            increase(millguard_dead_letters_dropped_total[1h]) + increase(millguard_dead_letters_expired_total[1h])
          ) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} dropped messages past their quota, or its dead letters expired"

      # Redis keeps its last quarter for claims, and one sender gets three quarters of a held quota, so those have lower marks.
      - alert: MillguardQuotaFilling
        expr: |
          max by (job, millguard_guard, millguard_quota) (last_over_time(millguard_quota_utilization_ratio[5m])) >= 0.8
          or max by (job, millguard_guard, millguard_quota) (last_over_time(millguard_quota_utilization_ratio{millguard_quota="store"}[5m])) >= 0.7
          or max by (job, millguard_guard, millguard_quota) (last_over_time(millguard_quota_utilization_ratio{millguard_quota=~"held|inbox"}[5m])) >= 0.6
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.millguard_guard }} is short of room: {{ $labels.millguard_quota }}"

      - alert: MillguardLettersFull
        expr: |
          max by (job, millguard_guard) (last_over_time(millguard_dead_letters_full[5m])) > 0
          or sum by (job, millguard_guard) (increase(millguard_outcomes_total{millguard_reason="letters_full"}[2m])) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} has no room for dead letters, and its queue may have stopped"

      # Only failures count: not a wait that was asked for, nor an outage of the store, which has its own alert. With
      # non-blocking retries a failure is held. To be queued in the inbox, or to wait out a stop, is no try.
      - alert: MillguardRetryStorm
        expr: |
          (
            sum by (job, millguard_guard) (guard:millguard_outcomes:increase10m{
              millguard_outcome=~"retry|held",
              millguard_reason=~"handler_failed|handler_timeout|policy_unavailable|keys_unavailable|lease_lost|publish_failed|misconfigured"
            }) > 20
          ) / sum by (job, millguard_guard) (guard:millguard_outcomes:increase10m{
            millguard_reason!~"queued|paused|circuit_open|backlog"
          }) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.millguard_guard }} fails over a quarter of its deliveries"

      # Where no store is watched, a recent probe that failed stands for an open breaker.
      - alert: MillguardBreakerOpen
        expr: |
          max by (job, millguard_guard) (max_over_time(millguard_breaker_open[2m])) > 0
          or (
            sum by (job, millguard_guard) (guard:millguard_outcomes:increase10m{millguard_reason="circuit_open"}) > 0
            unless on (job, millguard_guard) last_over_time(millguard_breaker_open[5m])
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} is stopped by its circuit breaker"

      - alert: MillguardLongPause
        expr: max by (job, millguard_guard) (last_over_time(millguard_pause_age_seconds[5m])) > 3600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.millguard_guard }} has been paused for over an hour"

      # The broker has forgotten these messages, so no alert on its lag sees them.
      - alert: MillguardInboxStalled
        expr: |
          max by (millguard_guard) (last_over_time(millguard_inbox_messages{millguard_state="ready"}[5m])) > 0
          unless max by (millguard_guard) (last_over_time(millguard_paused[5m]) + last_over_time(millguard_breaker_open[5m])) > 0
          unless sum by (millguard_guard) (guard:millguard_outcomes:increase10m{millguard_reason!="queued"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} has stored messages that are ready, and no worker runs them"

      - alert: MillguardForgeries
        expr: |
          guard:millguard_outcomes:increase10m{
            millguard_outcome="rejected", millguard_reason=~"unsigned|bad_token|unknown_key|revoked_key|wrong_audience|tampered"
          } > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} rejected a message as {{ $labels.millguard_reason }}"

      # A store that is full or read-only still answers the gauge. One failed call leaves its window before "for" ends.
      - alert: MillguardStoreDown
        expr: |
          min by (job, millguard_guard) (millguard_store_up) == 0
          or sum by (job, millguard_guard) (increase(millguard_outcomes_total{millguard_reason="store_unavailable"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.millguard_guard }} cannot use its store"

      - alert: MillguardRepeatedReceives
        expr: |
          sum by (job, messaging_destination_name) (
            queue:millguard_sqs_events:increase10m{millguard_sqs_event="high_receive_count"}
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "A message on {{ $labels.messaging_destination_name }} keeps coming back"

      - alert: MillguardRepeatedExtension
        expr: |
          sum by (job, messaging_destination_name) (
            queue:millguard_sqs_events:increase10m{millguard_sqs_event=~"many_extensions|ran_too_long"}
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "A message on {{ $labels.messaging_destination_name }} is being held for a long time"
