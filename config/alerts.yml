# Example Prometheus rules. Scrape /_supervisor/metrics under the job name cortex-supervisor, send severity=page to
# whoever is on call, and severity=ticket to where it can wait. A degraded supervisor is serving, so it never pages.
groups:
  - name: cortex-supervisor
    rules:
      - alert: CortexUnhealthy
        expr: cortex_supervisor_verdict{status="unhealthy"} == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Cortex on {{ $labels.instance }} needs a person. Run `cortex-supervisor status`.

      - alert: CortexSupervisorDown
        expr: up{job="cortex-supervisor"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: The supervisor on {{ $labels.instance }} does not answer. Run `cortex-supervisor doctor`.

      - alert: CortexDegradedForLong
        expr: cortex_supervisor_verdict{status="degraded"} == 1
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Cortex on {{ $labels.instance }} has been degraded for 30 minutes. Run `cortex-supervisor status`.

      - alert: CortexKeepsCrashing
        expr: sum without (cause) (increase(cortex_supervisor_restarts_total{cause!~"request|update"}[30m])) > 3
        labels: {severity: ticket}
        annotations:
          summary: Cortex on {{ $labels.instance }} keeps having to be restarted. Run `cortex-supervisor logs`.

      - alert: CortexWritesStuck
        expr: cortex_supervisor_queue_oldest_age_seconds > 600
        labels: {severity: ticket}
        annotations:
          summary: Writes on {{ $labels.instance }} have waited over 10 minutes. Run `cortex-supervisor queue list`.

      - alert: CortexWritesRejected
        expr: cortex_supervisor_queue_writes{state="rejected"} > 0
        labels: {severity: ticket}
        annotations:
          summary: Cortex on {{ $labels.instance }} refused queued writes. Run `cortex-supervisor queue list`.
