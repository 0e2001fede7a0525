# promtool test rules memleak.rules.test.yml
rule_files: [memleak.rules.yml]
evaluation_interval: 1m
tests:
  - name: a leak is noted at once, and escalates until its process exits
    interval: 1m
    input_series:
      - { series: 'memleak_target_running{target="api"}', values: "1x70 0x10" }
      - { series: 'memleak_target_growth_bytes_per_second{target="api"}', values: "1024x80" }
      - { series: 'memleak_target_time_to_limit_seconds{target="api"}', values: "7200x80" }
      - { series: 'memleak_site_growth_bytes_per_second{target="api",view="heap",site="1",function="leak"}', values: "1024x80" }
      - { series: 'memleak_site_growth_bytes_per_second{target="api",view="heap",site="2",function="cache"}', values: "0x80" }
    promql_expr_test:
      - eval_time: 30m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="MemleakSiteGrowing"}', value: 1 }
          - { labels: '{alertname="MemleakLimitNear"}', value: 1 }
      - { eval_time: 75m, expr: ALERTS, exp_samples: [] }
    alert_rule_test:
      - eval_time: 65m
        alertname: MemleakSustainedLeak
        exp_alerts:
          - exp_labels: { severity: warning, target: api, view: heap, site: "1", function: leak }
            exp_annotations: { summary: "api has been leaking in leak for an hour, at 3.516MiB an hour" }
      - eval_time: 65m
        alertname: MemleakTargetGrowing
        exp_alerts:
          - exp_labels: { severity: warning, target: api }
            exp_annotations: { summary: "api has been growing for an hour, at 3.516MiB an hour" }
      - eval_time: 65m
        alertname: MemleakLimitNear
        exp_alerts:
          - exp_labels: { severity: critical, target: api }
            exp_annotations: { summary: "api will reach its memory limit in 2h 0m 0s" }

  - name: trouble with memleak itself
    interval: 1m
    input_series:
      - { series: 'memleak_report_timestamp_seconds{target="api"}', values: "0x130" }
      - { series: 'memleak_dropped_total{target="api",view="heap",what="blocks"}', values: "0x20 5x110" }
      - { series: 'memleak_overhead_ratio{target="api",view="heap"}', values: "0.03x20 0.1x110" }
      - { series: 'memleak_overhead_budget_ratio{target="api",view="heap"}', values: "0.03x130" }
    promql_expr_test:
      - { eval_time: 19m, expr: ALERTS, exp_samples: [] }
      - eval_time: 125m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="MemleakLosingData"}', value: 1 }
          - { labels: '{alertname="MemleakOverBudget"}', value: 1 }
          - { labels: '{alertname="MemleakStale"}', value: 1 }
