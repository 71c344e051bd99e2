# For a Prometheus in the cluster that has no job for annotated pods yet. Its account must be able to
# list and watch pods.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: slipway
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/name=slipway}]
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep}
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
