# Prometheus rules. They name no job, since pods that are found by their prometheus.io annotations
# share one with every other such pod. The label `namespace`, if the scrape adds it, keeps installs apart.
groups:
  - name: slipway
    rules:
      - alert: SlipwayNoWorker
        # Every worker has this series from its start, and a failed scrape ends it.
        expr: absent(slipway_blocked_teardowns_total)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Slipway worker is up, so operations wait in their queue. Run `slipway doctor`.
      - alert: SlipwayTeardownBlocked
        expr: sum by (namespace) (increase(slipway_blocked_teardowns_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A teardown is blocked and needs a person. Run `slipway list --failed`.
      - alert: SlipwayStackNeedsAPerson
        expr: max by (namespace, context, outcome) (slipway_stacks_needing_a_person) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A stack needs a person. Run `slipway list --failed --all-contexts`.
      - alert: SlipwayRecordsUnreadable
        expr: max by (namespace, context) (slipway_records_readable) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: No worker can read a context's records, so its count of stacks is stale. Run `slipway doctor`.
      - alert: SlipwayOperationsFailing
        expr: sum by (namespace) (increase(slipway_operations_total{outcome="failed"}[30m])) >= 3
        labels: {severity: warning}
        annotations:
          summary: Several operations have failed in half an hour. Run `slipway list --failed`.
      - alert: SlipwayApiServerStruggling
        expr: >-
          sum by (namespace) (rate(slipway_api_retries_total[5m]))
          / sum by (namespace) (rate(slipway_api_requests_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than a fifth of the requests to Kubernetes have to be tried again.
