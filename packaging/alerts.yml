# Prometheus alert rules. They expect the scrape job to be named `entitled`.
# Every instance reports the same store gauges, so `max by (store)` makes one alert for a fleet.
groups:
  - name: entitled
    rules:
      - alert: EntitledInstanceDown
        expr: up{job="entitled"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "entitled on {{ $labels.instance }} does not answer. See `journalctl -u entitled -p err -x`."

      - alert: EntitledDatabaseDown
        expr: entitled_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "entitled on {{ $labels.instance }} cannot write to its database, and refuses deliveries."

      - alert: EntitledStoreDown
        # It turns from 1 to 2 after `down_alert`.
        expr: max by (store) (entitled_problem{kind="store_down"}) == 2
        labels: { severity: critical }
        annotations:
          summary: "Store {{ $labels.store }} gives no verdicts, and grace is running. See `entitled status`."

      - alert: EntitledCritical
        # Whatever else `status` calls critical.
        expr: >-
          max by (store, kind) (
            entitled_problem{kind!~"database|store_down|denials_unconfirmed|loss_alarm|grace_ending|grace_ended"}
          ) == 2
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "entitled has a critical problem: {{ $labels.kind }} {{ $labels.store }}. See `entitled status`."

      - alert: EntitledDenialsUnconfirmed
        expr: max by (store) (entitled_denials_unconfirmed) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Store {{ $labels.store }} denies its control licenses too. Check its database."

      - alert: EntitledManyLostAccess
        expr: max by (store) (entitled_loss_alarm) > 0
        labels: { severity: critical }
        annotations:
          summary: "Store {{ $labels.store }} has taken access from {{ $value }} licenses. See `entitled status`."

      - alert: EntitledGraceEnding
        expr: max by (store) (entitled_grace_ending_licenses) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} licenses of store {{ $labels.store }} lose access within a day unless it answers."

      - alert: EntitledGraceEnded
        expr: max by (store) (entitled_grace_expired_licenses) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} licenses of store {{ $labels.store }} are locked out, though it never denied them."

      - alert: EntitledEventsFailed
        expr: max by (store) (entitled_failed_unresolved) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} failed events of store {{ $labels.store }} have had no verdict since."

      - alert: EntitledBacklogTooOld
        # An event that spends all its attempts is open for about 17 minutes.
        expr: >-
          max by (store) (entitled_backlog_age_seconds) > 1800
          unless max by (store) (entitled_breaker_open + entitled_paused) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Events of store {{ $labels.store }} wait too long. Raise calls_per_second or concurrency."

      - alert: EntitledStorePaused
        expr: max by (store) (entitled_paused) == 1
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "Store {{ $labels.store }} is still paused, and grace is running."

      - alert: EntitledSignaturesRejected
        expr: >-
          sum by (store) (increase(entitled_deliveries_total{outcome="unauthorized", store!="(unknown)"}[1h])) > 0
          unless sum by (store) (increase(entitled_deliveries_total{outcome="stored"}[1h])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Every delivery for store {{ $labels.store }} has a bad signature. Compare the secrets."

      - alert: EntitledWebhooksMissed
        expr: sum by (store) (increase(entitled_sweep_changes_total[1d])) > 5
        labels: { severity: info }
        annotations:
          summary: "Sweeps find changes that store {{ $labels.store }} sent no webhook for. Check its delivery log."
