# A Kafka cluster under Strimzi that tiers through the plugin. Change the image, the bucket, the region and the role.
# docs/kubernetes.md says what has been checked of this.
apiVersion: kafka.strimzi.io/v1
kind: Kafka
metadata:
  name: my-cluster
spec:
  kafka:
    # Built from the Dockerfile beside this file. Its Kafka must have this version.
    image: registry.example.com/kafka-with-yarder:4.2.0
    version: 4.2.0
    listeners:
      - {name: plain, port: 9092, type: internal, tls: false}
    config:
      default.replication.factor: 3
      min.insync.replicas: 2
    tieredStorage:
      type: custom
      remoteStorageManager:
        className: io.yarder.kafka.RemoteStorageManager
        classPath: /opt/yarder/*
        # Strimzi puts rsm.config. before each key.
        config:
          storage.backend.class: io.aiven.kafka.tieredstorage.storage.s3.S3Storage
          storage.s3.bucket.name: my-bucket
          storage.s3.region: eu-west-1
          # This is on the volume with the id 0, beside Kafka's log directory.
          yarder.state.dir: /var/lib/kafka/data-0/yarder
          yarder.kafka.bootstrap.servers: my-cluster-kafka-bootstrap:9092
          yarder.http.address: 0.0.0.0:9480
    template:
      serviceAccount:
        metadata:
          annotations:
            eks.amazonaws.com/role-arn: arn:aws:iam::123456789012:role/kafka-tiering
  entityOperator:
    topicOperator: {}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaNodePool
metadata:
  name: nodes
  labels:
    strimzi.io/cluster: my-cluster
spec:
  replicas: 3
  roles: [controller, broker]
  storage:
    type: jbod
    volumes:
      - {id: 0, type: persistent-claim, size: 100Gi, kraftMetadata: shared}
  # The plugin's daemon needs 512 MiB beside the JVM's heap.
  jvmOptions:
    -Xmx: 2g
  resources:
    requests: {cpu: "1", memory: 4Gi}
    limits: {memory: 4Gi}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: orders
  labels:
    strimzi.io/cluster: my-cluster
spec:
  partitions: 6
  replicas: 3
  config:
    remote.storage.enable: true
    local.retention.ms: 3600000
