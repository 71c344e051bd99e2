apiVersion: v1
kind: ConfigMap
metadata: {name: slipway, namespace: slipway}
data:
  TEMPORAL_ADDRESS: temporal-frontend.temporal:7233
  TEMPORAL_NAMESPACE: default
---
apiVersion: v1
kind: ConfigMap
metadata: {name: slipway-settings, namespace: slipway}
data:
  # config/slipway.example.toml has every key.
  config.toml: |
    task-queue = "slipway"
    log-format = "json"

    [sources]
    # The repositories and registries from which a workflow may make the worker read.
    urls = []
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipway
  namespace: slipway
  annotations: {slipway.dev/roll-on-config: "true"}
spec:
  # Any worker can take any step, so the second carries on when the first is replaced.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: slipway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slipway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: slipway
      # A Service's variables could pass for SLIPWAY_* or TEMPORAL_* settings.
      enableServiceLinks: false
      securityContext:
        # With no runAsUser: the image has a user, and OpenShift insists on picking its own.
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          # Replace it with your own build: --image slipway=IMAGE
          image: slipway:0.1.0
          # If your commands say --context NAME for this cluster, add --context=NAME here too.
          args: [worker]
          env:
            - {name: SLIPWAY_CONFIG, value: /etc/slipway/config.toml}
            - {name: SLIPWAY_LISTEN, value: "0.0.0.0:9464"}
          envFrom:
            - configMapRef: {name: slipway}
            # For TEMPORAL_API_KEY, TEMPORAL_TLS_*_DATA and OTEL_EXPORTER_OTLP_HEADERS.
            - secretRef: {name: slipway-credentials, optional: true}
          ports: [{name: metrics, containerPort: 9464}]
          livenessProbe: {httpGet: {path: /livez, port: metrics}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/slipway, readOnly: true}
            # Charts, repositories and artifacts are unpacked here.
            - {name: scratch, mountPath: /tmp}
            - {name: home, mountPath: /home/slipway}
            # The usual place, since a file that KUBECONFIG names would have to exist.
            - {name: kubeconfig, mountPath: /home/slipway/.kube, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: slipway-settings}}
        - {name: scratch, emptyDir: {sizeLimit: 2Gi}}
        - {name: home, emptyDir: {sizeLimit: 256Mi}}
        # Under the key `config`. It takes the place of the pod's account, so list this cluster too.
        - {name: kubeconfig, secret: {secretName: slipway-kubeconfig, optional: true}}
