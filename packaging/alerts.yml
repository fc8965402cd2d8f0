# Prometheus alert rules. They expect the scrape job to be named `entitled`.
# entitled judges its own health, so these pass on what `entitled status` says, with the same severity.
# Every instance reports the same problems, so `max by` makes one alert for a fleet.
groups:
  - name: entitled
    rules:
      - alert: EntitledInstanceDown
        expr: up{job="entitled"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "entitled on {{ $labels.instance }} does not answer. See `journalctl -u entitled -p err -x`."

      - alert: EntitledCritical
        expr: max by (store, kind) (entitled_problem) == 2
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "entitled has a critical problem: {{ $labels.kind }} {{ $labels.store }}. `entitled status` has the next step."

      - alert: EntitledWarning
        # Many warnings pass by themselves within a few retries.
        expr: max by (store, kind) (entitled_problem) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "entitled warns of {{ $labels.kind }} {{ $labels.store }}. `entitled status` has the next step."
