# Prometheus alert rules for the plugin's daemon and for the broker. Each says what is wrong, and in "action" what to do.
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
          action: >-
            If the process has ended, the last lines of its log say why. If it runs, Prometheus's page of targets has the
            scrape's error, such as an expired certificate or a wrong password.
      - alert: YarderStoreFailing
        expr: yarder_store_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The store keeps failing for {{ $labels.instance }}."
          action: >-
            Its /readyz has the store's answer. Run `yarder doctor` there with the same credentials, to find a missing
            permission. Yarder catches up by itself once the store works.
      - alert: YarderRestarting
        expr: changes(process_start_time_seconds[30m]) >= 3 and on (job, instance) yarder_build_info
        labels: {severity: warning}
        annotations:
          summary: "Yarder on {{ $labels.instance }} keeps starting anew."
          action: >-
            Read its log from just before a start. If that ends with no error, the process was killed, most likely at its
            memory limit. Raise the limit, or make its caches smaller.

  - name: yarder-plugin
    rules:
      - alert: YarderTieringStalled
        expr: yarder_tier_partition_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} has stopped tiering, and its disk will fill."
          action: Search Kafka's log for "tiering has stalled". That line has the last error and the remedy.
      - alert: YarderTieringBehind
        expr: yarder_tier_partition_behind == 1 unless yarder_tier_partition_stalled == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }}-{{ $labels.partition }} has segments that wait to be tiered."
          action: >-
            Check whether the topic's copying is switched off or delayed on purpose. If not, the daemon's /status shows the
            uploads in flight and the partition's last error.
      - alert: YarderCallsFailing
        expr: increase(yarder_tier_call_duration_seconds_count{outcome="failure"}[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Kafka's {{ $labels.op }} calls keep failing on {{ $labels.instance }}."
          action: Its /status has the causes. Look them up under "When something fails" in docs/plugin.md.

  - name: yarder-broker
    rules:
      - alert: YarderNotReady
        expr: yarder_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses requests."
          action: >-
            Its /readyz says why. If that names PostgreSQL or the store, mend it, and the broker resumes with no restart.
            If the catalog does not own the bucket, see docs/recovery.md.
      - alert: YarderCatalogFailing
        expr: yarder_catalog_failing == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot commit to its catalog, so it acknowledges nothing."
          action: >-
            Its /readyz has the cause. Bring back PostgreSQL or its synchronous standby, or promote that standby. If a lone
            broker's catalog is damaged, restore it as docs/recovery.md says.
      - alert: YarderCatalogSlow
        expr: >-
          rate(yarder_catalog_transaction_duration_seconds_sum{kind="append"}[5m])
          / rate(yarder_catalog_transaction_duration_seconds_count{kind="append"}[5m]) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The catalog takes {{ $value | humanizeDuration }} to commit records for {{ $labels.instance }}."
          action: >-
            Look at PostgreSQL's disk, CPU and lock waits, and at its synchronous standby's lag. If it is only busy, raise
            --wal-linger, so that brokers commit less often.
      - alert: YarderRecordsOnOneDisk
        expr: yarder_wal_backlog_age_seconds > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "Acknowledged records have not reached the bucket from {{ $labels.instance }}."
          action: Keep its disk, or with --wal catalog its database, since they are only there. Mend the store, whose error is in /readyz.
      - alert: YarderWALNearlyFull
        expr: yarder_wal_backlog_bytes / yarder_wal_max_bytes > 0.75
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} will soon refuse producers."
          action: Mend the store, whose error is in /readyz. To gain time, restart with a larger --wal-max-bytes if the disk has room.
      - alert: YarderDamage
        expr: increase(yarder_damage_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} found damaged or missing records."
          action: >-
            Its /status names the object and the offset. Put a sound copy back under the same key, or give the records up with
            kafka-delete-records. Check that no lifecycle rule deletes from the bucket.
      - alert: YarderJournalBehind
        expr: yarder_journal_age_seconds > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The bucket's copy of the catalog is behind, so a restore would lose more, and no garbage is deleted."
          action: The jobs journal and journal-upload in /status have the cause. Do no risky work on the catalog until this has cleared.
      - alert: YarderJanitorBehind
        expr: yarder_janitor_backlog_seconds > 3600
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.task }} job on {{ $labels.instance }} has not caught up for an hour."
          action: If /status shows an error for the job, mend that. If it shows none and the backlog's bytes keep growing, add a broker.
      - alert: YarderJanitorFailing
        expr: increase(yarder_janitor_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.task }} job keeps failing on {{ $labels.instance }}."
          action: Its /status has the cause. "Background jobs" in docs/broker.md says what waits meanwhile.
      - alert: YarderUpgradeUnfinished
        expr: yarder_upgrade_pending == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has waited an hour for an upgrade to end. Meanwhile it writes no journal and no packs."
          action: Its log names the old brokers, or the long transaction, that it waits for. Upgrade or stop those; see docs/upgrading.md.
      - alert: YarderClientsThrottled
        expr: rate(yarder_throttled_seconds_total[5m]) > 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Clients of {{ $labels.instance }} keep waiting for their {{ $labels.quota }} quota."
          action: Find the busy topic on the dashboard. If its traffic is wanted, raise its client's quota with kafka-configs.
      - alert: YarderShareRecordsGivenUp
        expr: increase(yarder_share_records_given_up_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A share group on {{ $labels.instance }} passed over records that reached their delivery limit."
          action: The broker's log names the group and the partition. The records are still in the topic; find why its consumers fail them.
      - alert: YarderTableBehind
        expr: yarder_table_behind_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: "The table of {{ $labels.topic }} has not caught up for half an hour. Its retention and compaction are waiting."
          action: The console's Tables page has the cause. Mend it within --table-max-wait, after which records may be deleted; see docs/tables.md.
      - alert: YarderTableMissedRecords
        expr: increase(yarder_table_missed_offsets_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Records of {{ $labels.topic }} were deleted before its table had them."
          action: Someone called DeleteRecords, or the table was behind for --table-max-wait. Within --garbage-grace, --attach --at still reads them.
      - alert: YarderTableDeadLetters
        expr: increase(yarder_table_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some records of {{ $labels.topic }} could not become rows."
          action: They are in the table TOPIC~dlq, each with its reason. Mend the producer that sends them.
      - alert: YarderTableUpkeepFailing
        expr: increase(yarder_table_upkeep_failures_total[15m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The files of the table of {{ $labels.topic }} cannot be merged or deleted, so its queries will slow down."
          action: The log of {{ $labels.instance }} has the cause.

  # Every broker of a cluster gives the same figures of a migration, so these take the largest and fire once.
  - name: yarder-migration
    rules:
      - alert: YarderMigrationStrayWrites
        expr: max by (job, source, topic) (yarder_migration_stray_offsets) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.topic }} was written to in the source after its cut-over. Those records are not in Yarder."
          action: >-
            Find the producer and point it at Yarder, then copy the records over as "A write to the source after the cut-over"
            in docs/migration.md says. The alert ends with `yarder migrate forget`.
      - alert: YarderMigrationProblem
        expr: max by (job, source) (yarder_migration_problems) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The migration from {{ $labels.source }} has a topic that has stopped, or another problem."
          action: Run `yarder migrate status`, which names the topic and the cause. docs/migration.md says what to do about each.
      - alert: YarderMigrationBehind
        # The lag of a topic that keeps up goes up and down, so it is not as high as before for this long.
        expr: >-
          max by (job, source, topic) (yarder_migration_lag_offsets) > 0
          and max by (job, source, topic) (yarder_migration_lag_offsets)
          >= max by (job, source, topic) (yarder_migration_lag_offsets offset 15m)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The copy of {{ $labels.topic }} is not catching up with its source."
          action: >-
            Run `yarder migrate status`. If it names no problem, raise the --rate-limit of `yarder migrate start`, or the
            source's quota for Yarder's user, or add a broker.
      - alert: YarderMigrationSourceSilent
        expr: >-
          max by (job, source) (yarder_migration_source_silent_seconds) > 120
          and on (job, source) yarder_migration_state{state=~"adopting|following"} > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The source {{ $labels.source }} does not answer, so consumers of its topics in Yarder get nothing new."
          action: >-
            `yarder migrate status` has the error. If a password or a certificate has changed, run `yarder migrate start`
            again with the new one. Copying resumes by itself.
