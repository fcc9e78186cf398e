# For `promtool test rules`. Each check lists every alert that fires at that time, so it shows the others silent too.
rule_files:
  - ../../deploy/prometheus/alerts.yaml

tests:
  - name: failing code, ordinary refusals, long jobs and a first build wake nobody
    interval: 1m
    input_series:
      - &up
        series: up{job="tallybox", instance="a"}
        values: 1x30
      - series: tallybox_ready{job="tallybox", instance="a", part="executor"}
        values: 0x8 1x21
      - series: tallybox_ready{job="tallybox", instance="a", part="store"}
        values: 1x30
      - series: tallybox_executions_total{job="tallybox", instance="a", status="failed", kind="exception"}
        values: 0+50x30
      - series: tallybox_executions_total{job="tallybox", instance="a", status="failed", kind="timeout"}
        values: 0+5x30
      - series: tallybox_refusals_total{job="tallybox", instance="a", code="source_empty"}
        values: 0+9x30
      - series: tallybox_engine_errors_total{job="tallybox", instance="a", operation="prepare"}
        values: 0+12x8 96x21
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="run", le="5"}
        values: 0x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="run", le="600"}
        values: 0+9x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="run", le="+Inf"}
        values: 0+9x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="queue", le="5"}
        values: 0+99x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="queue", le="600"}
        values: 0+100x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="queue", le="+Inf"}
        values: 0+100x30
      - series: tallybox_store_seconds_bucket{job="tallybox", instance="a", operation="write", le="0.5"}
        values: 0+99x30
      - series: tallybox_store_seconds_bucket{job="tallybox", instance="a", operation="write", le="600"}
        values: 0+100x30
      - series: tallybox_store_seconds_bucket{job="tallybox", instance="a", operation="write", le="+Inf"}
        values: 0+100x30
      - series: process_open_fds{job="tallybox", instance="a"}
        values: 700x30
      - series: process_max_fds{job="tallybox", instance="a"}
        values: 1000x30
    promql_expr_test:
      - {expr: &firing 'count by (alertname) (ALERTS{alertstate="firing"})', eval_time: 8m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: a replica that stays down, but not one that restarts
    interval: 1m
    input_series:
      - series: up{job="tallybox", instance="a"}
        values: 1 0 1 1 0x5
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="TallyboxDown"}', value: 1}]}

  - name: no target at all
    interval: 1m
    input_series:
      - series: up{job="tallybox", instance="a"}
        values: 1 stale
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="TallyboxMissing"}', value: 1}]}

  - name: an engine that stays away, until it is back
    interval: 1m
    input_series:
      - *up
      - series: tallybox_ready{job="tallybox", instance="a", part="executor"}
        values: 0x12 1
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="TallyboxCannotRunJobs"}', value: 1}]}
      - {expr: *firing, eval_time: 13m, exp_samples: []}

  - name: base stands in for an environment that was not built
    interval: 1m
    input_series:
      - *up
      - series: tallybox_ready{job="tallybox", instance="a", part="executor"}
        values: 1x12
      - series: tallybox_ready{job="tallybox", instance="a", part="default_environment"}
        values: 0x12
    promql_expr_test:
      - {expr: *firing, eval_time: 11m, exp_samples: [{labels: '{alertname="TallyboxDefaultEnvironmentMissing"}', value: 1}]}

  - name: a database outage is not also taken for a full disk
    interval: 1m
    input_series:
      - *up
      - series: tallybox_ready{job="tallybox", instance="a", part="store"}
        values: 1 0 0 0 1x20
      - series: tallybox_refusals_total{job="tallybox", instance="a", code="store_unavailable"}
        values: 0 9 18 27x20
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="TallyboxDatabaseDown"}', value: 1}]}
      - {expr: *firing, eval_time: 6m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 11m, exp_samples: []}

  - name: a full disk
    interval: 1m
    input_series:
      - *up
      - series: tallybox_ready{job="tallybox", instance="a", part="store"}
        values: 1x9
      - series: tallybox_refusals_total{job="tallybox", instance="a", code="store_unavailable"}
        values: 0+3x9
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="TallyboxDatabaseRefusesWrites"}', value: 1}]}

  - name: a full disk that no request has met yet
    interval: 1m
    input_series:
      - *up
      - series: tallybox_ready{job="tallybox", instance="a", part="disk"}
        values: 1 0x9
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="TallyboxDiskFull"}', value: 1}]}

  - name: a tenant nears a quota that is set only later
    interval: 1m
    input_series:
      - *up
      - series: tallybox_storage_bytes{job="tallybox", instance="a", of="largest_tenant"}
        values: 95x30
      - series: tallybox_tenant_storage_quota_bytes{job="tallybox", instance="a"}
        values: 0x12 100x17
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 25m, exp_samples: [{labels: '{alertname="TallyboxTenantNearQuota"}', value: 1}]}

  - name: one job is interrupted, and the alert ends by itself
    interval: 1m
    input_series:
      - *up
      - series: tallybox_executions_total{job="tallybox", instance="a", status="failed", kind="interrupted"}
        values: 0 0 1x20
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="TallyboxJobsLost"}', value: 1}]}
      - {expr: *firing, eval_time: 14m, exp_samples: []}

  - name: one mismatch and one internal error
    interval: 1m
    input_series:
      - *up
      - series: tallybox_refusals_total{job="tallybox", instance="a", code="hash_mismatch"}
        values: 0 1x9
      - series: tallybox_refusals_total{job="tallybox", instance="a", code="internal_error"}
        values: 0 0 0 1x9
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: [{labels: '{alertname="TallyboxHashMismatch"}', value: 1}]}
      - {expr: *firing, eval_time: 4m, exp_samples: [{labels: '{alertname="TallyboxHashMismatch"}', value: 1}, {labels: '{alertname="TallyboxInternalErrors"}', value: 1}]}

  - name: an engine that keeps failing
    interval: 1m
    input_series:
      - *up
      - series: tallybox_engine_errors_total{job="tallybox", instance="a", operation="launch"}
        values: 0+1x20
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - {expr: *firing, eval_time: 9m, exp_samples: [{labels: '{alertname="TallyboxEngineErrors"}', value: 1}]}

  - name: lasting overload, but not a burst
    interval: 1m
    input_series:
      - *up
      - series: tallybox_refusals_total{job="tallybox", instance="a", code="overloaded"}
        values: 0 500x12 501+1x16
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - {expr: *firing, eval_time: 28m, exp_samples: [{labels: '{alertname="TallyboxOverloaded"}', value: 1}]}

  - name: a slow queue and a slow database
    interval: 1m
    input_series:
      - *up
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="queue", le="5"}
        values: 0+90x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="queue", le="600"}
        values: 0+100x30
      - series: tallybox_phase_seconds_bucket{job="tallybox", instance="a", phase="queue", le="+Inf"}
        values: 0+100x30
      - series: tallybox_store_seconds_bucket{job="tallybox", instance="a", operation="write", le="0.5"}
        values: 0+90x30
      - series: tallybox_store_seconds_bucket{job="tallybox", instance="a", operation="write", le="600"}
        values: 0+100x30
      - series: tallybox_store_seconds_bucket{job="tallybox", instance="a", operation="write", le="+Inf"}
        values: 0+100x30
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - {expr: *firing, eval_time: 12m, exp_samples: [{labels: '{alertname="TallyboxQueueSlow"}', value: 1}, {labels: '{alertname="TallyboxDatabaseSlow"}', value: 1}]}

  - name: notebooks in use keep being evicted
    interval: 1m
    input_series:
      - *up
      - series: tallybox_notebook_cells_total{job="tallybox", instance="a", state="kept"}
        values: 0+6x30
      - series: tallybox_notebook_cells_total{job="tallybox", instance="a", state="rebuilt"}
        values: 0+4x30
      - series: tallybox_notebook_evictions_total{job="tallybox", instance="a", reason="count"}
        values: 0+4x30
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="TallyboxNotebooksCrowded"}', value: 1}]}

  - name: notebooks are rebuilt only because their users paused
    interval: 1m
    input_series:
      - *up
      - series: tallybox_notebook_cells_total{job="tallybox", instance="a", state="kept"}
        values: 0+6x30
      - series: tallybox_notebook_cells_total{job="tallybox", instance="a", state="rebuilt"}
        values: 0+4x30
      - series: tallybox_notebook_evictions_total{job="tallybox", instance="a", reason="idle"}
        values: 0+4x30
      - series: tallybox_notebook_evictions_total{job="tallybox", instance="a", reason="count"}
        values: 0x30
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: the evicted notebooks are seldom used again
    interval: 1m
    input_series:
      - *up
      - series: tallybox_notebook_cells_total{job="tallybox", instance="a", state="kept"}
        values: 0+19x30
      - series: tallybox_notebook_cells_total{job="tallybox", instance="a", state="rebuilt"}
        values: 0+1x30
      - series: tallybox_notebook_evictions_total{job="tallybox", instance="a", reason="memory"}
        values: 0+4x30
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: descriptors run out
    interval: 1m
    input_series:
      - *up
      - series: process_open_fds{job="tallybox", instance="a"}
        values: 900x9
      - series: process_max_fds{job="tallybox", instance="a"}
        values: 1000x9
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 6m, exp_samples: [{labels: '{alertname="TallyboxFewDescriptors"}', value: 1}]}

  - name: a background loop panics
    interval: 1m
    input_series:
      - *up
      - series: tallybox_task_panics_total{job="tallybox", instance="a", task="pool"}
        values: 0x4 1x4
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="TallyboxTaskPanicked"}', value: 1}]}

  - name: the judge stops answering
    interval: 1m
    input_series:
      - *up
      - series: tallybox_judge_verdicts_total{job="tallybox", instance="a", side="code", verdict="unavailable"}
        values: 0 1 1 1 1 5 9 13
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="TallyboxJudgeUnavailable"}', value: 1}]}
