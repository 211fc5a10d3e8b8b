# For `promtool test rules`. The host "sick" gives each alert its cause, and "well" comes close to each.
rule_files: [../../etc/prometheus/colod-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="colod", instance="sick"}', values: 0x300}
      - {series: 'up{job="node", instance="well"}', values: 0x300}
      - {series: 'colod_ticks_total{instance="sick"}', values: 9x300}
      - {series: 'colod_ticks_total{instance="well"}', values: 0+300x300}
      - {series: 'colod_feature_state{instance="sick", feature="io", state="degraded"}', values: 1x300}
      - {series: 'colod_feature_state{instance="well", feature="io", state="degraded"}', values: 0x300}
      - {series: 'colod_feature_state{instance="well", feature="io", state="active"}', values: 1x300}
      - {series: 'colod_problems{instance="sick"}', values: 1x300}
      - {series: 'colod_problems{instance="well"}', values: 0x300}
      - {series: 'colod_paused{instance="sick"}', values: 1x300}
      - {series: 'colod_paused{instance="well"}', values: 0x200 1x100}
      - {series: 'colod_group_runq_p99_seconds{instance="sick", group="web", qos="LS"}', values: 0.004x300}
      - {series: 'colod_group_runq_p99_seconds{instance="well", group="web", qos="LS"}', values: 0.004x300}
      - {series: 'colod_group_runq_target_seconds{instance="sick", group="web", qos="LS"}', values: 0.001x300}
      - {series: 'colod_group_runq_target_seconds{instance="well", group="web", qos="LS"}', values: 0.001x300}
      - {series: 'colod_group_runq_blame_ratio{instance="sick", group="web", qos="LS", culprit="batch"}', values: 0.9x300}
      - {series: 'colod_group_runq_blame_ratio{instance="well", group="web", qos="LS", culprit="batch"}', values: 0.1x300}
      - {series: 'colod_group_runq_blame_ratio{instance="well", group="web", qos="LS", culprit="itself"}', values: 0.9x300}
      - {series: 'colod_group_pressure_ratio{instance="sick", group="web", qos="LS", resource="memory"}', values: 0.2x300}
      - {series: 'colod_group_pressure_ratio{instance="well", group="etl", qos="BE", resource="memory"}', values: 0.2x300}
      - {series: 'colod_group_over_budget{instance="sick", group="web", qos="LS"}', values: 1x300}
      - {series: 'colod_group_over_budget{instance="well", group="web", qos="LS"}', values: 0x280 1x3 0x16}
      - {series: 'colod_evictions_total{instance="sick", trigger="watermark"}', values: 0+1x300}
      - {series: 'colod_evictions_total{instance="well", trigger="manual"}', values: 0x100 1x200}
      - {series: 'colod_events_total{instance="sick", kind="memory.oom"}', values: 0x290 1x10}
      - {series: 'colod_events_total{instance="well", kind="memory.oom"}', values: 1x300}
      - {series: 'colod_group_jobs_at_risk{instance="sick", group="etl", qos="BE"}', values: 0x297 1x1 0x1}
      - {series: 'colod_group_jobs_at_risk{instance="well", group="etl", qos="BE"}', values: 1x200 0x100}
      - {series: 'colod_drift_repairs_total{instance="sick", setting="cpu.max"}', values: 0+60x300}
      - {series: 'colod_drift_repairs_total{instance="well", setting="cpu.max"}', values: 0+1x300}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 5h
        exp_samples: [{labels: '{instance="sick"}', value: 13}]

  # One lost job is enough, however it was lost.
  - interval: 1m
    input_series:
      - {series: 'colod_evictions_total{instance="a", trigger="manual"}', values: 0x50 1x10}
      - {series: 'colod_group_evictions_total{instance="a", group="etl", qos="BE"}', values: 0x50 1x10}
      - {series: 'colod_group_evictions_total{instance="a", group="ci", qos="BE"}', values: 0x60}
      - {series: 'colod_group_oom_kills_total{instance="b", group="ci", qos="BE"}', values: 0x50 1x10}
    promql_expr_test:
      - expr: count by (alertname, instance, group) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - {labels: '{alertname="ColodJobLost", instance="a", group="etl"}', value: 1}
          - {labels: '{alertname="ColodJobLost", instance="b", group="ci"}', value: 1}
