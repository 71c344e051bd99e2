{{- if .Capabilities.APIVersions.Has "platform.example.com/v1" }}
apiVersion: platform.example.com/v1
kind: Database
metadata:
  name: {{ .Release.Name }}
spec:
  size: 1Gi
---
{{- end }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app: {{ .Release.Name }}}
  ports: [{port: 80, targetPort: 8080}]
