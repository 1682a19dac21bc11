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

      - alert: FlowDropMismatch
        expr: increase(flowdrop_confirmations_total{result="mismatch"}[30m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Drupal's answers differ from the sidecar's. Its mismatch log lines name the keys.

      - alert: FlowDropNotConfirmed
        expr: >-
          sum without (result) (rate(flowdrop_confirmations_total{result=~"refused|no_verdict"}[10m]))
          > sum without (result) (rate(flowdrop_confirmations_total[10m])) / 2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Drupal confirms under half of what it is asked, so it gets the polls. Run doctor.
