{{/* Refuses values that are missing or do not go together. No message repeats a URL, which may hold a password. */}}
{{- define "yarder.check" -}}
{{- if not .Values.image.repository }}
  {{- fail "image.repository is required: build deploy/Dockerfile, and push the image to a registry of yours" }}
{{- end }}

{{- if not (regexMatch "^postgres(ql)?://" .Values.catalog.url) }}
  {{- fail "catalog.url must be a URL such as postgres://yarder@db/yarder" }}
{{- end }}
{{- if regexMatch "^[a-z]+://[^@]*:[^@]*@|password=" .Values.catalog.url }}
  {{- fail "catalog.url goes into a ConfigMap, so it must have no password: put that in catalog.existingSecret" }}
{{- end }}

{{- if not (regexMatch "^(s3|gs|azblob)://" .Values.store.url) }}
  {{- fail "store.url must begin with s3://, gs:// or azblob://, since all brokers must reach it" }}
{{- end }}
{{- if regexMatch "@|sig(=|%3[dD])" .Values.store.url }}
  {{- fail "store.url goes into a ConfigMap, so it must have no credentials: put those in store.existingSecret" }}
{{- end }}

{{- if and .Values.auth.enabled (not .Values.auth.existingSecret) }}
  {{- fail "auth.existingSecret must name a Secret with the key users.properties, unless auth.enabled is false" }}
{{- end }}

{{- if .Values.external.enabled }}
  {{- if not .Values.external.domain }}
    {{- fail "external.domain is required: clients outside are told to connect to POD.DOMAIN" }}
  {{- end }}
  {{- if not (and .Values.auth.enabled .Values.tls.existingSecret) }}
    {{- fail "external.enabled needs auth.enabled and tls.existingSecret, since it opens the brokers to another network" }}
  {{- end }}
{{- end }}

{{- if and .Values.monitoring.serviceMonitor (include "yarder.httpAuth" .) (not .Values.monitoring.existingSecret) }}
  {{- fail "monitoring.existingSecret must name a Secret with Prometheus's username and password, unless auth.http is false" }}
{{- end }}

{{- if ne (len (uniq (toStrings (values .Values.ports)))) 3 }}
  {{- fail "ports.kafka, ports.external and ports.http must differ" }}
{{- end }}

{{- if .Values.schemaRegistry.enabled }}
  {{- if and .Values.auth.enabled (not (include "yarder.httpAuth" .)) }}
    {{- fail "schemaRegistry.enabled needs tls.existingSecret and auth.http, since its clients send their passwords" }}
  {{- end }}
  {{- if has (toString .Values.schemaRegistry.port) (toStrings (values .Values.ports)) }}
    {{- fail "schemaRegistry.port must differ from those in ports" }}
  {{- end }}
{{- end }}
{{- if contains "@" (get .Values.settings "schema-registry-url") }}
  {{- fail "settings go into a ConfigMap, so a schema-registry-url with a password goes in extraEnv, as YARDER_SCHEMA_REGISTRY_URL" }}
{{- end }}

{{- $identity := or .Values.identity.awsRoleArn .Values.identity.gcpServiceAccount .Values.identity.azureClientId }}
{{- if and $identity (not .Values.serviceAccount.create) }}
  {{- fail "identity needs serviceAccount.create; on a service account of your own, set the cloud's annotation yourself" }}
{{- end }}

{{- $valueOf := dict
  "listen" "ports" "advertise" "clusterDomain or external" "http" "ports.http" "data" "resources"
  "catalog" "catalog.url" "catalog-password-file" "catalog.existingSecret" "store" "store.url"
  "sasl" "auth.mechanisms" "sasl-users" "auth.existingSecret" "super-user" "auth.superUsers" "allow-unauthenticated" "auth.enabled"
  "tls-cert" "tls.existingSecret" "tls-key" "tls.existingSecret" "schema-registry" "schemaRegistry"
  "http-auth" "auth.http" "http-tls-cert" "tls.existingSecret" "http-tls-key" "tls.existingSecret" }}
{{- range $flag, $_ := .Values.settings }}
  {{- if hasKey $valueOf $flag }}
    {{- fail (printf "settings.%s is set by the chart: see the value %s" $flag (get $valueOf $flag)) }}
  {{- end }}
{{- end }}
{{- end }}
