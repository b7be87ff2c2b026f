{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "yarder.serviceAccount" . }}
  labels:
    {{- include "yarder.labels" . | nindent 4 }}
  annotations:
    {{- with .Values.identity.awsRoleArn }}
    eks.amazonaws.com/role-arn: {{ quote . }}
    {{- end }}
    {{- with .Values.identity.gcpServiceAccount }}
    iam.gke.io/gcp-service-account: {{ quote . }}
    {{- end }}
    {{- with .Values.identity.azureClientId }}
    azure.workload.identity/client-id: {{ quote . }}
    {{- end }}
    {{- with .Values.serviceAccount.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}
