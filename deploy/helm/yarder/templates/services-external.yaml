{{- if .Values.external.enabled }}
{{- $name := include "yarder.name" . }}
{{- /* There is a Service to bootstrap from, which has the StatefulSet's name, and one for each pod. */}}
{{- $hosts := list $name }}
{{- range until (int .Values.replicas) }}
  {{- $hosts = append $hosts (printf "%s-%d" $name .) }}
{{- end }}
{{- range $host := $hosts }}
{{- $isPod := ne $host $name }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $host }}-external
  labels:
    {{- include "yarder.labels" $ | nindent 4 }}
  annotations:
    external-dns.alpha.kubernetes.io/hostname: {{ $host }}.{{ $.Values.external.domain }}
    {{- with $.Values.external.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  type: {{ $.Values.external.serviceType }}
  {{- with $.Values.external.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  publishNotReadyAddresses: {{ $isPod }}
  selector:
    {{- include "yarder.selector" $ | nindent 4 }}
    {{- if $isPod }}
    statefulset.kubernetes.io/pod-name: {{ $host }}
    {{- end }}
  ports:
    - {name: external, port: {{ $.Values.ports.external }}, targetPort: external}
{{- end }}
{{- end }}
