# Alerts on memleak's metrics. List this file under `rule_files` in prometheus.yml.
groups:
  - name: memleak
    rules:
      # A cache that is still filling looks like this too, so this one is for dashboards.
      - alert: MemleakSiteGrowing
        expr: memleak_site_growth_bytes_per_second > 0 and ignoring (view, site, function) memleak_target_running == 1
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.target }} is growing in {{ $labels.function }} at {{ $value | humanize1024 }}B/s"

      # Over 1 MiB an hour, for an hour.
      - alert: MemleakSustainedLeak
        expr: memleak_site_growth_bytes_per_second * 3600 > 2 ^ 20 and ignoring (view, site, function) memleak_target_running == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} has been leaking in {{ $labels.function }} for an hour, at {{ $value | humanize1024 }}B an hour"

      # The same for the whole target, whether or not a site explains it.
      - alert: MemleakTargetGrowing
        expr: memleak_target_growth_bytes_per_second * 3600 > 2 ^ 20 and memleak_target_running == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.target }} has been growing for an hour, at {{ $value | humanize1024 }}B an hour"

      - alert: MemleakLimitNear
        expr: memleak_target_time_to_limit_seconds < 4 * 3600 and memleak_target_running == 1
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.target }} will reach its memory limit in {{ $value | humanizeDuration }}"

      - alert: MemleakLosingData
        expr: memleak_dropped_total{what=~"blocks|stacks"} > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "memleak has no room for all of {{ $labels.target }}'s {{ $labels.what }}; its report names the flag that raises the limit"

      - alert: MemleakOverBudget
        expr: memleak_overhead_ratio > 2 * memleak_overhead_budget_ratio
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Tracing costs {{ $labels.target }} {{ $value | humanizePercentage }} of its CPU, over twice the budget"

      # Raise this if memleak runs less often than hourly.
      - alert: MemleakStale
        expr: time() - memleak_report_timestamp_seconds > 2 * 3600
        labels:
          severity: warning
        annotations:
          summary: "memleak has not reported on {{ $labels.target }} for {{ $value | humanizeDuration }}"
