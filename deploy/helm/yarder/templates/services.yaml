# Clients bootstrap from this one, which leads to any broker that is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "yarder.name" . }}
  labels:
    {{- include "yarder.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "yarder.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: {{ .Values.ports.kafka }}, targetPort: kafka}
    - {name: http, port: {{ .Values.ports.http }}, targetPort: http}
    {{- if .Values.schemaRegistry.enabled }}
    - {name: schema-registry, port: {{ .Values.schemaRegistry.port }}, targetPort: schema-registry}
    {{- end }}
---
# This one gives each pod its DNS name.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "yarder.name" . }}-brokers
  labels:
    {{- include "yarder.labels" . | nindent 4 }}
    app.kubernetes.io/component: brokers
spec:
  clusterIP: None
  # Clients are told of a broker as soon as it joins, which is before its probe has passed.
  publishNotReadyAddresses: true
  selector:
    {{- include "yarder.selector" . | nindent 4 }}
  ports:
    - {name: kafka, port: {{ .Values.ports.kafka }}, targetPort: kafka}
    - {name: http, port: {{ .Values.ports.http }}, targetPort: http}
