{{- $name := include "yarder.name" . }}
{{- $protocol := include "yarder.protocol" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.existingSecret) -}}
# Brokers keep nothing on their disks. They are a StatefulSet because each needs a DNS name that lasts.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "yarder.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-brokers
  # Brokers start all at once. An update still replaces one at a time, and leaves its clients time to come back.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "yarder.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "yarder.selector" . | nindent 8 }}
        {{- if .Values.identity.azureClientId }}
        azure.workload.identity/use: "true"
        {{- end }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        # A broker reads its settings only when it starts, so a change of them must replace the pods.
        checksum/settings: {{ include "yarder.settings" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "yarder.serviceAccount" . }}
      automountServiceAccountToken: false
      # A Service named yarder would otherwise set variables such as YARDER_PORT, which look like flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      # These are preferences, so that the brokers of a zone that has failed can start in another.
      topologySpreadConstraints:
        {{- range uniq (list .Values.zoneLabel "kubernetes.io/hostname") }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "yarder.selector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: yarder
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # These differ from pod to pod, or must win over the image's own variables. The rest is in the file.
          args:
            - serve
            - --config=/etc/yarder/settings/yarder.yaml
            - --data=/data
            - --http=:{{ .Values.ports.http }}
            - --listen=INTERNAL={{ $protocol }}://:{{ .Values.ports.kafka }}
            - --advertise=INTERNAL=$(POD_NAME).{{ include "yarder.podDomain" . }}:{{ .Values.ports.kafka }}
            {{- if .Values.external.enabled }}
            - --listen=EXTERNAL={{ $protocol }}://:{{ .Values.ports.external }}
            - --advertise=EXTERNAL=$(POD_NAME).{{ .Values.external.domain }}:{{ .Values.ports.external }}
            {{- end }}
            {{- if .Values.schemaRegistry.enabled }}
            - --schema-registry=:{{ .Values.schemaRegistry.port }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            {{- if not (hasKey .Values.settings "rack") }}
            # Kubernetes copies the node's zone to the pod. Where it does not, this is empty and the broker has no rack.
            - name: YARDER_RACK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['{{ .Values.zoneLabel }}']
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.store.existingSecret }}
          envFrom:
            - secretRef:
                name: {{ quote . }}
          {{- end }}
          ports:
            - name: kafka
              containerPort: {{ .Values.ports.kafka }}
            {{- if .Values.external.enabled }}
            - name: external
              containerPort: {{ .Values.ports.external }}
            {{- end }}
            - name: http
              containerPort: {{ .Values.ports.http }}
            {{- if .Values.schemaRegistry.enabled }}
            - name: schema-registry
              containerPort: {{ .Values.schemaRegistry.port }}
            {{- end }}
          # /healthz answers while a broker waits for PostgreSQL or the store, so an outage of either restarts nothing.
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
              scheme: {{ $scheme }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
              scheme: {{ $scheme }}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: settings, mountPath: /etc/yarder/settings, readOnly: true}
            {{- if .Values.catalog.existingSecret }}
            - {name: catalog, mountPath: /etc/yarder/catalog, readOnly: true}
            {{- end }}
            {{- if .Values.auth.enabled }}
            - {name: users, mountPath: /etc/yarder/users, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/yarder/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: data
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        - name: settings
          configMap:
            name: {{ $name }}
        {{- with .Values.catalog.existingSecret }}
        - name: catalog
          secret:
            secretName: {{ quote . }}
            items:
              - {key: {{ quote $.Values.catalog.passwordKey }}, path: password}
        {{- end }}
        {{- if .Values.auth.enabled }}
        - name: users
          secret:
            secretName: {{ quote .Values.auth.existingSecret }}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
