# With the values in docs/kubernetes.md, these reach every part of the chart's templates.
image:
  pullSecrets: [registry]
store:
  existingSecret: yarder-store
identity:
  gcpServiceAccount: yarder@project.iam.gserviceaccount.com
  azureClientId: 00000000-0000-0000-0000-000000000001
external:
  enabled: true
  domain: kafka.example.com
  annotations: {example.com/scheme: internal}
  loadBalancerSourceRanges: [10.0.0.0/8]
settings:
  wal: catalog
  default-partitions: 12
  retention-ms: 2592000000
  auto-create-topics: false
monitoring:
  serviceMonitor: true
  existingSecret: yarder-prometheus
  labels: {release: prometheus}
serviceAccount:
  annotations: {example.com/team: data}
podLabels: {team: data}
podAnnotations: {example.com/team: data}
nodeSelector: {kubernetes.io/os: linux}
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 1, preference: {matchExpressions: [{key: pool, operator: In, values: [kafka]}]}}
tolerations:
  - {key: pool, operator: Exists}
priorityClassName: system-cluster-critical
extraEnv:
  - {name: YARDER_LOG_FORMAT, value: json}
extraVolumes:
  - {name: spare, emptyDir: {}}
extraVolumeMounts:
  - {name: spare, mountPath: /spare}
