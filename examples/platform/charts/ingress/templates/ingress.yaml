apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: platform
spec:
  controller: platform.example.com/ingress
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          command: [httpd, -f, -p, "8080"]
