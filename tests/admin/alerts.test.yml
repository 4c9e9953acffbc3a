rule_files: [../../config/alerts.yml]
evaluation_interval: 1m

tests:
  - name: an hour of degraded, with everything that goes with it, makes tickets and pages nobody
    interval: 1m
    input_series:
      - {series: 'up{job="cortex-supervisor"}', values: 1x60}
      - {series: 'cortex_supervisor_verdict{status="degraded"}', values: 1x60}
      - {series: 'cortex_supervisor_verdict{status="unhealthy"}', values: 0x60}
      - {series: 'cortex_supervisor_restarts_total{cause="crash"}', values: 0+1x60}
      - {series: cortex_supervisor_queue_oldest_age_seconds, values: 0+60x60}
      - {series: 'cortex_supervisor_queue_writes{state="rejected"}', values: 2x60}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="CortexDegradedForLong", severity="ticket"}', value: 1}
          - {labels: '{alertname="CortexKeepsCrashing", severity="ticket"}', value: 1}
          - {labels: '{alertname="CortexWritesStuck", severity="ticket"}', value: 1}
          - {labels: '{alertname="CortexWritesRejected", severity="ticket"}', value: 1}

  - name: unhealthy pages after a minute, and stops when it ends
    interval: 1m
    input_series:
      - {series: 'cortex_supervisor_verdict{status="unhealthy", instance="box"}', values: 0 1 1 0}
    alert_rule_test:
      - {alertname: CortexUnhealthy, eval_time: 1m, exp_alerts: []}
      - alertname: CortexUnhealthy
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: page, status: unhealthy, instance: box}
            exp_annotations: {summary: Cortex on box needs a person. Run `cortex-supervisor status`.}
      - {alertname: CortexUnhealthy, eval_time: 3m, exp_alerts: []}

  - name: a supervisor that cannot be scraped pages
    interval: 1m
    input_series:
      - {series: 'up{job="cortex-supervisor"}', values: 1 0 0}
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="CortexSupervisorDown", severity="page"}', value: 1}

  - name: restarts that were asked for raise nothing
    interval: 1m
    input_series:
      - {series: 'cortex_supervisor_restarts_total{cause="request"}', values: 0+1x30}
      - {series: 'cortex_supervisor_restarts_total{cause="update"}', values: 0+1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
