# promtool test rules config/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  # Twenty healthy minutes, and then everything goes wrong. This scrape adds no label.
  - interval: 1m
    input_series:
      - {series: slipway_blocked_teardowns_total, values: 0x20 1x5 stale}
      - {series: 'slipway_operations_total{outcome="failed"}', values: 0x10 1x10 2+1x20}
      - {series: 'slipway_operations_total{outcome="succeeded"}', values: 0+5x40}
      - {series: 'slipway_api_requests_total{code="200"}', values: 0+100x40}
      - {series: 'slipway_api_retries_total{cause="server"}', values: 0+1x20 70+50x20}
      - {series: 'slipway_stacks_needing_a_person{context="a", outcome="retained"}', values: 0x20 1x20}
      - {series: 'slipway_records_readable{context="a"}', values: 1x20 0x20}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SlipwayNoWorker"}', value: 1}
          - {labels: '{alertname="SlipwayTeardownBlocked"}', value: 1}
          - {labels: '{alertname="SlipwayOperationsFailing"}', value: 1}
          - {labels: '{alertname="SlipwayApiServerStruggling"}', value: 1}
          - {labels: '{alertname="SlipwayStackNeedsAPerson"}', value: 1}
          - {labels: '{alertname="SlipwayRecordsUnreadable"}', value: 1}

  # Pods that are found by their annotations. One replaces another and then goes too, while another
  # application of the same job stays up.
  - interval: 1m
    input_series:
      - {series: 'up{job="kubernetes-pods", namespace="shop", pod="web"}', values: 1x40}
      - {series: 'slipway_blocked_teardowns_total{job="kubernetes-pods", namespace="slipway", pod="old"}', values: 0x10 stale}
      - {series: 'slipway_blocked_teardowns_total{job="kubernetes-pods", namespace="slipway", pod="new"}', values: _x12 0x18 stale}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 17m, exp_samples: []}
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="SlipwayNoWorker"}', value: 1}]

  # A healthy install does not hide another, whose context has the same name.
  - interval: 1m
    input_series:
      - {series: 'slipway_blocked_teardowns_total{namespace="well"}', values: 0x20}
      - {series: 'slipway_records_readable{namespace="well", context="in-cluster"}', values: 1x20}
      - {series: 'slipway_records_readable{namespace="ill", context="in-cluster"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="SlipwayRecordsUnreadable", namespace="ill"}', value: 1}]
