# Prometheus alert rules for the plugin's daemon and for the broker.
# YarderUnreachable expects the names of their scrape jobs to begin with "yarder".
groups:
  - name: yarder
    rules:
      - alert: YarderUnreachable
        expr: up{job=~"yarder.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, so none of its other alerts can fire."
      - alert: YarderStoreFailing
        expr: yarder_store_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store keeps failing for {{ $labels.instance }}. Its /readyz has the store's answer."
      - alert: YarderRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) yarder_build_info
        labels: {severity: warning}
        annotations:
          summary: "Yarder on {{ $labels.instance }} keeps starting anew. Check its log and its memory limit."

  - name: yarder-plugin
    rules:
      - alert: YarderTieringStalled
        expr: yarder_tier_partition_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} has stopped tiering, and its disk will fill. The broker's log has the last error and the remedy."
      - alert: YarderTieringBehind
        expr: yarder_tier_partition_behind == 1 unless yarder_tier_partition_stalled == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} has segments that wait to be tiered. Copying is slow, delayed, switched off or stalled."
      - alert: YarderCallsFailing
        expr: increase(yarder_tier_call_duration_seconds_count{outcome="failure"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Kafka's {{ $labels.op }} calls keep failing on {{ $labels.instance }}. Its /status has the causes."

  - name: yarder-broker
    rules:
      - alert: YarderNotReady
        expr: yarder_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses requests. Its /readyz says why."
      - alert: YarderRecordsOnOneDisk
        expr: yarder_wal_backlog_age_seconds > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Acknowledged records have not reached the bucket from {{ $labels.instance }}. Keep its disk."
      - alert: YarderWALNearlyFull
        expr: yarder_wal_backlog_bytes / yarder_wal_max_bytes > 0.75
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse producers. Mend the store, or raise --wal-max-bytes."
      - alert: YarderDamage
        expr: increase(yarder_damage_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found damaged or missing records. Its /status names them."
      - alert: YarderJournalBehind
        expr: yarder_journal_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The bucket's copy of the catalog is behind, so a restore would lose more, and no garbage is deleted. See the journal's jobs in /status."
      - alert: YarderJanitorBehind
        expr: yarder_janitor_backlog_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.task }} job on {{ $labels.instance }} has not caught up for an hour. Look at its /status, then add a broker."
      - alert: YarderJanitorFailing
        expr: increase(yarder_janitor_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.task }} job keeps failing on {{ $labels.instance }}. Its /status has the cause."
