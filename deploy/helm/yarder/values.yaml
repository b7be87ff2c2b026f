# docs/kubernetes.md explains these. No value is a secret: each existingSecret names a Secret that you have made.

image:
  # Required. Build the image from deploy/Dockerfile, and push it to a registry of yours.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

replicas: 3

catalog:
  # Required, with no password: postgres://yarder@db/yarder?sslmode=require
  url: ""
  # The Secret with the role's password, and the key that it is under.
  existingSecret: ""
  passwordKey: password

store:
  # Required: s3://bucket/prefix?region=eu-west-1, gs://bucket/prefix or azblob://container/prefix?account=NAME
  url: ""
  # A Secret whose keys become variables, such as AWS_ACCESS_KEY_ID. It is not needed with an identity.
  existingSecret: ""

# The cloud identity that the brokers' service account stands for.
identity:
  awsRoleArn: ""
  gcpServiceAccount: ""
  azureClientId: ""

auth:
  # With false, whoever can reach a broker can read and delete everything.
  enabled: true
  # Required while enabled. Its key users.properties has a line NAME=PASSWORD for each of the first users.
  existingSecret: ""
  mechanisms: [SCRAM-SHA-512]
  superUsers: ["User:admin"]
  # Whether the console and the metrics ask for the same users. They do so only with TLS.
  http: true

tls:
  # A Secret of the type kubernetes.io/tls. With it, every listener and the HTTP port use TLS.
  existingSecret: ""

# A second listener for clients outside Kubernetes, with a Service for each broker and one to bootstrap from.
external:
  enabled: false
  # Clients are told POD.DOMAIN, and bootstrap from NAME.DOMAIN.
  domain: ""
  serviceType: LoadBalancer
  annotations: {}
  loadBalancerSourceRanges: []

# A schema registry with Confluent's API, inside Kubernetes. With auth.enabled it needs tls.existingSecret and auth.http.
schemaRegistry:
  enabled: false
  port: 8081

ports:
  kafka: 9092
  external: 9094
  http: 9480

clusterDomain: cluster.local

# Brokers are spread over the values of this node label, and each takes the pod label of that name as its --rack.
zoneLabel: topology.kubernetes.io/zone

# Any other flag of `yarder serve`, without its dashes, such as wal: catalog.
settings: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# These need the Prometheus Operator.
monitoring:
  serviceMonitor: false
  interval: 30s
  # A Secret with the keys username and password, which Prometheus signs in with.
  existingSecret: ""
  # The content of deploy/monitoring/alerts.yml, for a PrometheusRule. Give it with --set-file.
  alerts: ""
  # The labels by which your Prometheus selects both.
  labels: {}
  # With TLS, the key in tls.existingSecret of the authority that Prometheus is to trust. "" stands for the public ones.
  caKey: ca.crt

serviceAccount:
  create: true
  # The default is the name of the StatefulSet.
  name: ""
  annotations: {}

resources:
  requests:
    cpu: "1"
    memory: 1Gi
    # A broker's scratch files are in an emptyDir.
    ephemeral-storage: 4Gi
  limits:
    memory: 2Gi

# Keep this longer than the setting drain-timeout, which is 25s.
terminationGracePeriodSeconds: 40

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

# These go into the pods as they are.
podLabels: {}
podAnnotations: {}
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
