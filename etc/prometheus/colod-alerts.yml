# Alert rules for colod. They expect its scrape job to be named "colod".
groups:
  - name: colod
    rules:
      - alert: ColodDown
        expr: up{job="colod"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: colod on {{ $labels.instance }} does not answer
          description: If it has stopped, batch work has no ceilings. See `systemctl status colod`.

      - alert: ColodLoopStalled
        expr: rate(colod_ticks_total[5m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: colod's loop on {{ $labels.instance }} does not tick
          description: Its ceilings no longer follow the load. See its log, and restart it.

      - alert: ColodFeatureDegraded
        expr: colod_feature_state{state="degraded"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: colod's {{ $labels.feature }} feature on {{ $labels.instance }} is degraded
          description: The cause and the remedy are in `colodctl status`.

      - alert: ColodProblems
        expr: colod_problems > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: colod on {{ $labels.instance }} has problems, such as a refused reload
          description: They are listed in `colodctl status`.

      - alert: ColodLeftPaused
        expr: colod_paused == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: colod on {{ $labels.instance }} has been paused for hours
          description: Batch work has no ceilings until `colodctl resume`.

      - alert: ColodBatchDelaysService
        expr: >-
          colod_group_runq_p99_seconds > colod_group_runq_target_seconds
          and ignoring (culprit) colod_group_runq_blame_ratio{culprit="batch"} > 0.5
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Batch work makes {{ $labels.group }} on {{ $labels.instance }} wait for CPUs
          description: See `colodctl incidents`, and that the cpu feature is active.

      - alert: ColodServiceOverBudget
        expr: avg_over_time(colod_group_over_budget[15m]) > 0.5
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Batch work slows {{ $labels.group }} on {{ $labels.instance }} by more than its budget
          description: See `colodctl impact`, and `colodctl events --kind latency`.

      - alert: ColodServiceShortOfMemory
        expr: avg_over_time(colod_group_pressure_ratio{resource="memory", qos=~"LS|LSR|LSE"}[5m]) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.group }} on {{ $labels.instance }} waits for memory"
          description: See `colodctl incidents`, and the service's own memory limit.

      - alert: ColodJobLost
        # The last part is for groups beyond metrics.max_groups, which have no series of their own.
        expr: >-
          sum without (qos) (increase(colod_group_evictions_total[1h])) > 0
          or sum without (qos) (increase(colod_group_oom_kills_total[1h])) > 0
          or on (instance) sum without (trigger) (increase(colod_evictions_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A batch job on {{ $labels.instance }} was ended before it had finished
          description: Its group is "{{ $labels.group }}". `colodctl events --kind evict` or `--kind job.oom` names it.

      - alert: ColodJobMayBeLate
        expr: max_over_time(colod_group_jobs_at_risk[5m]) > 0 or colod_group_jobs_late > 0
        labels: {severity: warning}
        annotations:
          summary: A job of {{ $labels.group }} on {{ $labels.instance }} may miss its deadline, or has
          description: "`colodctl jobs` names it, and says how far it has been promoted."

      - alert: ColodEvictsOften
        expr: sum without (trigger) (increase(colod_evictions_total{trigger!="manual"}[1h])) > 5
        labels: {severity: warning}
        annotations:
          summary: colod on {{ $labels.instance }} keeps evicting jobs
          description: More batch work is sent than fits. See `colodctl history --kind evict`.

      - alert: ColodOomKill
        expr: increase(colod_events_total{kind="memory.oom"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The kernel's OOM killer has run on {{ $labels.instance }}
          description: The kernel's log names what it ended.

      - alert: ColodSettingsContested
        expr: rate(colod_drift_repairs_total[10m]) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something on {{ $labels.instance }} keeps changing {{ $labels.setting }}
          description: Another manager writes the same cgroups. See `colodctl events --kind drift`.
