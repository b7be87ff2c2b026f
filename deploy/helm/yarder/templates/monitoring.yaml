{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "yarder.name" . }}
  labels:
    {{- include "yarder.labels" . | nindent 4 }}
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "yarder.selector" . | nindent 6 }}
      app.kubernetes.io/component: brokers
  endpoints:
    - port: http
      interval: {{ .Values.monitoring.interval }}
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "yarder.bootstrapHost" $ }}
        {{- if $.Values.monitoring.caKey }}
        ca:
          secret: {name: {{ quote . }}, key: {{ quote $.Values.monitoring.caKey }}}
        {{- end }}
      {{- end }}
      {{- with .Values.monitoring.existingSecret }}
      basicAuth:
        username: {name: {{ quote . }}, key: username}
        password: {name: {{ quote . }}, key: password}
      {{- end }}
      relabelings:
        # The alerts expect a job whose name begins with yarder.
        - targetLabel: job
          replacement: yarder/{{ .Release.Namespace }}/{{ .Release.Name }}
        # A pod keeps its name when it is replaced, and not its address.
        - targetLabel: instance
          sourceLabels: [__meta_kubernetes_pod_name]
{{- end }}
{{- with .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "yarder.name" $ }}
  labels:
    {{- include "yarder.labels" $ | nindent 4 }}
    {{- with $.Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- . | nindent 2 }}
{{- end }}
