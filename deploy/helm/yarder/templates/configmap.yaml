{{- include "yarder.check" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "yarder.name" . }}
  labels:
    {{- include "yarder.labels" . | nindent 4 }}
data:
  yarder.yaml: |
    {{- include "yarder.settings" . | nindent 4 }}
