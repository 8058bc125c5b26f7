# Prometheus alert rules for Bezoar. The runbook annotation names the section of
# docs/runbook.md. To route by team, join the owner label of bezoar_running.
groups:
  - name: bezoar
    rules:
      - alert: BezoarInflow
        expr: sum by (consumer) (increase(bezoar_messages_total{outcome=~"delayed|quarantined"}[5m])) >= 10
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "At least 10 messages were delayed or quarantined in 5 minutes."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: inflow

      - alert: BezoarInflow
        expr: sum by (consumer) (increase(bezoar_messages_total{outcome=~"delayed|quarantined"}[5m])) >= 100
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "At least 100 messages were delayed or quarantined in 5 minutes."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: inflow

      - alert: BezoarInvalidMessages
        expr: sum by (consumer) (increase(bezoar_events_total{kind=~"delayed|quarantined",class="invalid"}[10m])) > 0
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "A producer sends messages that break their contract."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: invalid_messages

      - alert: BezoarBreakerOpen
        expr: max by (consumer) (bezoar_paused{reason="breaker"}) > 0
        for: 1m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Most messages fail, so the consumer has paused."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: breaker_open

      - alert: BezoarAllowanceSpent
        expr: sum by (consumer) (increase(bezoar_events_total{kind="allowance_spent"}[10m])) > 0
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Too many messages were quarantined, so more are being delayed instead."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: allowance_spent

      # The process that convicts has just started, so its counter may never be
      # scraped at 0, and increase() would see nothing.
      - alert: BezoarCrashLoop
        expr: sum by (consumer) (bezoar_events_total{kind="quarantined",class="crash"} - (bezoar_events_total offset 10m or 0 * bezoar_events_total)) > 0
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A message kept killing its process, and has been quarantined."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: crash_loop

      - alert: BezoarLagSkew
        expr: |-
          max by (consumer, topic) (bezoar_partition_lag) >= 1000
          and max by (consumer, topic) (bezoar_partition_lag) >= 10 * (
            (sum by (consumer, topic) (bezoar_partition_lag) - max by (consumer, topic) (bezoar_partition_lag))
            / (count by (consumer, topic) (bezoar_partition_lag) - 1)
          )
        for: 5m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "One partition of {{ $labels.topic }} lags far behind the others."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: lag_skew

      - alert: BezoarKeysBlocked
        expr: max by (consumer) (bezoar_blocked_keys) > 0
        for: 1h
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "For an hour, some key has always been blocked."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: key_held

      - alert: BezoarRetentionNear
        expr: max by (consumer) (bezoar_backlog_age_seconds / bezoar_source_retention_seconds) >= 0.5
        for: 1m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The backlog is past half of the broker's retention."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: retention_near

      - alert: BezoarRetentionNear
        expr: max by (consumer) (bezoar_backlog_age_seconds / bezoar_source_retention_seconds) >= 0.8
        for: 1m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The backlog is past four fifths of the broker's retention."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: retention_near

      - alert: BezoarHeldCap
        expr: max by (consumer) (bezoar_paused{reason="cap"}) > 0
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store is at its cap, so the consumer has paused."
          next: bezoar groups --name {{ $labels.consumer }}
          runbook: held_cap

      - alert: BezoarDLQFailing
        expr: max by (consumer) (bezoar_failing{part="dlq"}) > 0
        for: 1m
        keep_firing_for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The DLQ takes no copies."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: dlq_failing

      - alert: BezoarStoreDown
        expr: max by (consumer) (bezoar_failing{part="store"}) > 0
        for: 1m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The store is failing, so the consumer takes no messages."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: store_down

      - alert: BezoarSourceDown
        expr: max by (consumer) (bezoar_failing{part="source"}) > 0
        for: 1m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The source is failing."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: source_down

      - alert: BezoarPartitionHalted
        expr: max by (consumer) (bezoar_halted_partitions) > 0
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A poison message has halted a partition."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: partition_halted

      - alert: BezoarPartitionStalled
        expr: max by (consumer, topic, partition) (bezoar_partition_stalled) > 0
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }}/{{ $labels.partition }} cannot be read."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: partition_stalled

      - alert: BezoarNotRunning
        expr: max by (consumer) (max_over_time(bezoar_running[1d])) > 0 unless max by (consumer) (bezoar_running) > 0
        for: 5m
        keep_firing_for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No process of this consumer is running."
          next: bezoar status --name {{ $labels.consumer }}
          runbook: not_running
