{{/* The file that --config names. */}}
{{- define "yarder.settings" -}}
catalog: {{ .Values.catalog.url | quote }}
{{- if .Values.catalog.existingSecret }}
catalog-password-file: /etc/yarder/catalog/password
{{- end }}
store: {{ .Values.store.url | quote }}
{{- if .Values.auth.enabled }}
sasl: {{ toJson .Values.auth.mechanisms }}
sasl-users: /etc/yarder/users/users.properties
super-user: {{ toJson .Values.auth.superUsers }}
{{- else }}
allow-unauthenticated: true
{{- end }}
{{- if .Values.tls.existingSecret }}
tls-cert: /etc/yarder/tls/tls.crt
tls-key: /etc/yarder/tls/tls.key
http-tls-cert: /etc/yarder/tls/tls.crt
http-tls-key: /etc/yarder/tls/tls.key
{{- end }}
{{- if include "yarder.httpAuth" . }}
http-auth: true
{{- end }}
{{- range $flag, $value := .Values.settings }}
{{ $flag }}: {{ toJson $value }}
{{- end }}
{{- end }}
