{{/* The name of the StatefulSet. It is short enough for the suffixes that the chart and Kubernetes add. */}}
{{- define "yarder.name" -}}
{{- if contains "yarder" .Release.Name -}}
{{ .Release.Name | trunc 45 | trimSuffix "-" }}
{{- else -}}
{{ .Release.Name | trunc 38 | trimSuffix "-" }}-yarder
{{- end -}}
{{- end }}

{{/* The DNS name of the Service that clients bootstrap from. */}}
{{- define "yarder.bootstrapHost" -}}
{{ include "yarder.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The DNS name under which each pod has its own. */}}
{{- define "yarder.podDomain" -}}
{{ include "yarder.name" . }}-brokers.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "yarder.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "yarder.name" .) }}
{{- end }}

{{- define "yarder.selector" -}}
app.kubernetes.io/name: yarder
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "yarder.labels" -}}
{{ include "yarder.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* This is not empty if the HTTP port asks for a password. Without TLS it would cross the network in the clear. */}}
{{- define "yarder.httpAuth" -}}
{{- if and .Values.auth.enabled .Values.auth.http .Values.tls.existingSecret }}true{{ end -}}
{{- end }}

{{/* What clients set security.protocol to. */}}
{{- define "yarder.protocol" -}}
{{- if .Values.auth.enabled }}SASL_{{ end -}}
{{- if .Values.tls.existingSecret }}SSL{{ else }}PLAINTEXT{{ end -}}
{{- end }}
