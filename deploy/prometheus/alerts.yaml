# A model's code often fails or hits a limit. That is normal, so no alert fires for it.
groups:
  - name: tallybox
    rules:
      - alert: TallyboxDown
        expr: up{job="tallybox"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} does not answer. Read its log; a bad setting or an unreachable database stops it at
            start.

      - alert: TallyboxMissing
        expr: absent(up{job="tallybox"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            Prometheus knows of no replica. Check the scrape configuration.

      - alert: TallyboxCannotRunJobs
        expr: tallybox_ready{part="executor"} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} cannot run jobs. Its /readyz gives the remedy, or the progress of a build.

      - alert: TallyboxDefaultEnvironmentMissing
        expr: >-
          tallybox_ready{part="default_environment"} == 0 and on (instance) tallybox_ready{part="executor"} == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} runs jobs in `base`, without the default environment's packages. Its /readyz says why.

      - alert: TallyboxDatabaseDown
        expr: tallybox_ready{part="store"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} cannot read its database. Run `tallybox doctor`.

      - alert: TallyboxDatabaseRefusesWrites
        expr: |
          sum by (instance) (increase(tallybox_refusals_total{code="store_unavailable"}[5m])) > 0
          and on (instance) min_over_time(tallybox_ready{part="store"}[6m]) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} can read its database, but requests fail there. Check for a full disk.

      - alert: TallyboxDiskFull
        expr: tallybox_ready{part="disk"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            The disk under the database of {{ $labels.instance }} is full. Erase through the API, or give it more space.

      - alert: TallyboxTenantNearQuota
        expr: |
          max(tallybox_storage_bytes{of="largest_tenant"}) / max(tallybox_tenant_storage_quota_bytes > 0) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            A tenant has used {{ $value | humanizePercentage }} of its storage quota. `tallybox usage` names it.

      - alert: TallyboxJobsLost
        expr: sum by (instance) (increase(tallybox_executions_total{kind=~"interrupted|sandbox_lost"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} closed jobs that failed through no fault of their code. Look for a restart of a
            replica or an engine.

      - alert: TallyboxHashMismatch
        expr: sum by (instance) (increase(tallybox_refusals_total{code="hash_mismatch"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} refused bytes that did not match their hash. On a route under /v1/checks, a caller
            sent code that the check does not pin. On any other, stored data is damaged: restore a backup.

      - alert: TallyboxInternalErrors
        expr: sum by (instance) (increase(tallybox_refusals_total{code="internal_error"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} answered with status 500. Its log has the request ids.

      - alert: TallyboxEngineErrors
        expr: sum by (instance) (increase(tallybox_engine_errors_total{operation!="prepare"}[10m])) > 5
        labels:
          severity: warning
        annotations:
          summary: >-
            The engine of {{ $labels.instance }} keeps failing. Check its log and its disk.

      - alert: TallyboxOverloaded
        expr: sum by (instance) (increase(tallybox_refusals_total{code="overloaded"}[2m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} keeps answering 429. Add capacity, or look at the tenants' limits.

      - alert: TallyboxQueueSlow
        expr: |
          histogram_quantile(0.95,
            sum by (instance, le) (rate(tallybox_phase_seconds_bucket{phase="queue"}[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            One job in twenty waits over 5 s on {{ $labels.instance }}. Add cores, memory or replicas.

      - alert: TallyboxNotebooksCrowded
        expr: |
          sum by (instance) (rate(tallybox_notebook_cells_total{state=~"rebuilt|lost"}[10m]))
            / sum by (instance) (rate(tallybox_notebook_cells_total[10m])) > 0.25
          and sum by (instance) (increase(tallybox_notebook_evictions_total{reason=~"count|memory"}[10m])) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} evicts notebooks to make room, and {{ $value | humanizePercentage }} of its cells
            find their sandbox gone. Raise TALLYBOX_MAX_NOTEBOOKS if the evictions' reason is `count`; otherwise add
            memory or replicas.

      - alert: TallyboxDatabaseSlow
        expr: |
          histogram_quantile(0.95,
            sum by (instance, le) (rate(tallybox_store_seconds_bucket{operation="write"}[5m]))) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: >-
            One write in twenty takes over 0.5 s on {{ $labels.instance }}, and every reply waits for writes. Check
            the database's disk.

      - alert: TallyboxFewDescriptors
        expr: process_open_fds{job="tallybox"} / process_max_fds{job="tallybox"} > 0.8
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has used four fifths of its file descriptors. Raise its limit.

      - alert: TallyboxTaskPanicked
        expr: increase(tallybox_task_panics_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: >-
            The background loop {{ $labels.task }} panicked on {{ $labels.instance }}, and was restarted. That is a
            bug: the log has the place.

      - alert: TallyboxJudgeUnavailable
        expr: sum by (instance) (increase(tallybox_judge_verdicts_total{verdict="unavailable"}[10m])) > 2
        labels:
          severity: critical
        annotations:
          summary: >-
            The judge gives {{ $labels.instance }} no verdicts, so code is refused or output is withheld. The log has
            the cause.
