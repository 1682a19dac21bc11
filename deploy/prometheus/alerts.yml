# Alert rules for sidecars that Prometheus scrapes under the job name flowdrop-sidecar.
groups:
  - name: flowdrop-sidecar
    rules:
      - alert: FlowDropSidecarDown
        expr: up{job="flowdrop-sidecar"} == 0 or absent(up{job="flowdrop-sidecar"})
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The sidecar is down, so Drupal answers every poll and streams get nothing.

      - alert: FlowDropDatabaseUnavailable
        expr: rate(flowdrop_database_errors_total[2m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The sidecar cannot read the database. Its database_unavailable log lines say why.

      - alert: FlowDropIndexMissing
        expr: flowdrop_sequence_index == 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: The advised index is missing, so long chats open slowly. Run doctor for its DDL.
