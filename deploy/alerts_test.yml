# Tests for promtool. In each, the consumer "bad" must fire and no other may.
rule_files: [alerts.yml]
tests:
  - name: BezoarInflow
    interval: 1m
    input_series:
      - {series: 'bezoar_messages_total{consumer="bad",outcome="delayed"}', values: '0+25x10'}
      - {series: 'bezoar_messages_total{consumer="ok",outcome="delayed"}', values: '0+1x10'}
    alert_rule_test:
      - alertname: BezoarInflow
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: warning}
            exp_annotations: {summary: "At least 10 messages were delayed or quarantined in 5 minutes.", next: bezoar groups --name bad, runbook: inflow}
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "At least 100 messages were delayed or quarantined in 5 minutes.", next: bezoar groups --name bad, runbook: inflow}

  - name: BezoarInvalidMessages
    interval: 1m
    input_series:
      - {series: 'bezoar_events_total{consumer="bad",kind="quarantined",class="invalid"}', values: '0 0 1x8'}
      - {series: 'bezoar_events_total{consumer="ok",kind="quarantined",class="invalid"}', values: '4x10'}
    alert_rule_test:
      - alertname: BezoarInvalidMessages
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: warning}
            exp_annotations: {summary: "A producer sends messages that break their contract.", next: bezoar groups --name bad, runbook: invalid_messages}

  - name: BezoarBreakerOpen
    interval: 1m
    input_series:
      - {series: 'bezoar_paused{consumer="bad",reason="breaker"}', values: '1x10'}
      - {series: 'bezoar_paused{consumer="ok",reason="breaker"}', values: '0 0 0 0 0 1'}
    alert_rule_test:
      - alertname: BezoarBreakerOpen
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "Most messages fail, so the consumer has paused.", next: bezoar groups --name bad, runbook: breaker_open}

  - name: BezoarAllowanceSpent
    interval: 1m
    input_series:
      - {series: 'bezoar_events_total{consumer="bad",kind="allowance_spent"}', values: '0 0 1x8'}
      - {series: 'bezoar_events_total{consumer="ok",kind="allowance_spent"}', values: '0x10'}
    alert_rule_test:
      - alertname: BezoarAllowanceSpent
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "Too many messages were quarantined, so more are being delayed instead.", next: bezoar groups --name bad, runbook: allowance_spent}

  - name: BezoarCrashLoop
    interval: 1m
    input_series:
      - {series: 'bezoar_events_total{consumer="bad",kind="quarantined",class="crash"}', values: '_x15 1x10'}
      - {series: 'bezoar_events_total{consumer="ok",kind="quarantined",class="crash"}', values: '1x25'}
    alert_rule_test:
      - alertname: BezoarCrashLoop
        eval_time: 20m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "A message kept killing its process, and has been quarantined.", next: bezoar groups --name bad, runbook: crash_loop}

  - name: BezoarLagSkew
    interval: 1m
    input_series:
      - {series: 'bezoar_partition_lag{consumer="bad",topic="t",partition="0"}', values: '5000x10'}
      - {series: 'bezoar_partition_lag{consumer="bad",topic="t",partition="1"}', values: '3x10'}
      - {series: 'bezoar_partition_lag{consumer="bad",topic="t",partition="2"}', values: '40x10'}
      - {series: 'bezoar_partition_lag{consumer="ok",topic="t",partition="0"}', values: '5000x10'}
      - {series: 'bezoar_partition_lag{consumer="ok",topic="t",partition="1"}', values: '4000x10'}
      - {series: 'bezoar_partition_lag{consumer="single",topic="t",partition="0"}', values: '9000x10'}
    alert_rule_test:
      - alertname: BezoarLagSkew
        eval_time: 6m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: warning, topic: "t"}
            exp_annotations: {summary: "One partition of t lags far behind the others.", next: bezoar status --name bad, runbook: lag_skew}

  - name: BezoarKeysBlocked
    interval: 1m
    input_series:
      - {series: 'bezoar_blocked_keys{consumer="bad"}', values: '1x70'}
      - {series: 'bezoar_blocked_keys{consumer="ok"}', values: '1x30 0 1x40'}
    alert_rule_test:
      - alertname: BezoarKeysBlocked
        eval_time: 61m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: warning}
            exp_annotations: {summary: "For an hour, some key has always been blocked.", next: bezoar groups --name bad, runbook: key_held}

  - name: BezoarRetentionNear
    interval: 1m
    input_series:
      - {series: 'bezoar_backlog_age_seconds{consumer="bad"}', values: '81x10'}
      - {series: 'bezoar_backlog_age_seconds{consumer="ok"}', values: '49x10'}
      - {series: 'bezoar_source_retention_seconds{consumer="bad"}', values: '100x10'}
      - {series: 'bezoar_source_retention_seconds{consumer="ok"}', values: '100x10'}
    alert_rule_test:
      - alertname: BezoarRetentionNear
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: warning}
            exp_annotations: {summary: "The backlog is past half of the broker's retention.", next: bezoar status --name bad, runbook: retention_near}
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "The backlog is past four fifths of the broker's retention.", next: bezoar status --name bad, runbook: retention_near}

  - name: BezoarHeldCap
    interval: 1m
    input_series:
      - {series: 'bezoar_paused{consumer="bad",reason="cap"}', values: '1x10'}
      - {series: 'bezoar_paused{consumer="ok",reason="cap"}', values: '0x10'}
    alert_rule_test:
      - alertname: BezoarHeldCap
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "The store is at its cap, so the consumer has paused.", next: bezoar groups --name bad, runbook: held_cap}

  - name: BezoarDLQFailing
    interval: 1m
    input_series:
      - {series: 'bezoar_failing{consumer="bad",part="dlq"}', values: '1x10'}
      - {series: 'bezoar_failing{consumer="ok",part="dlq"}', values: '0 0 0 0 0 1'}
    alert_rule_test:
      - alertname: BezoarDLQFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: warning}
            exp_annotations: {summary: "The DLQ takes no copies.", next: bezoar status --name bad, runbook: dlq_failing}

  - name: BezoarStoreDown
    interval: 1m
    input_series:
      - {series: 'bezoar_failing{consumer="bad",part="store"}', values: '1x10'}
      - {series: 'bezoar_failing{consumer="ok",part="store"}', values: '0 0 0 0 0 1'}
    alert_rule_test:
      - alertname: BezoarStoreDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "The store is failing, so the consumer takes no messages.", next: bezoar status --name bad, runbook: store_down}

  - name: BezoarSourceDown
    interval: 1m
    input_series:
      - {series: 'bezoar_failing{consumer="bad",part="source"}', values: '1x10'}
      - {series: 'bezoar_failing{consumer="ok",part="source"}', values: '0 0 0 0 0 1'}
    alert_rule_test:
      - alertname: BezoarSourceDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "The source is failing.", next: bezoar status --name bad, runbook: source_down}

  - name: BezoarPartitionHalted
    interval: 1m
    input_series:
      - {series: 'bezoar_halted_partitions{consumer="bad"}', values: '1x10'}
      - {series: 'bezoar_halted_partitions{consumer="ok"}', values: '0x10'}
    alert_rule_test:
      - alertname: BezoarPartitionHalted
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "A poison message has halted a partition.", next: bezoar status --name bad, runbook: partition_halted}

  - name: BezoarPartitionStalled
    interval: 1m
    input_series:
      - {series: 'bezoar_partition_stalled{consumer="bad",topic="t",partition="0"}', values: '1x10'}
      - {series: 'bezoar_partition_stalled{consumer="ok",topic="t",partition="0"}', values: '0x10'}
    alert_rule_test:
      - alertname: BezoarPartitionStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical, topic: "t", partition: "0"}
            exp_annotations: {summary: "t/0 cannot be read.", next: bezoar status --name bad, runbook: partition_stalled}

  - name: BezoarNotRunning
    interval: 1m
    input_series:
      - {series: 'bezoar_running{consumer="bad"}', values: '1 1 stale'}
      - {series: 'bezoar_running{consumer="ok"}', values: '1x10'}
    alert_rule_test:
      - alertname: BezoarNotRunning
        eval_time: 10m
        exp_alerts:
          - exp_labels: {consumer: bad, severity: critical}
            exp_annotations: {summary: "No process of this consumer is running.", next: bezoar status --name bad, runbook: not_running}
