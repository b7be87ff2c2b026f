# Three brokers, PostgreSQL and an S3 server on one machine, for trying Yarder out. From the root of a clone:
#     docker compose -f deploy/compose.yaml up --build
# Clients on this machine use 127.0.0.1:9092. Nothing here is replicated or authenticated.
# Not tried in Docker: `docker compose config` accepts it, and its commands have been run outside containers.
name: yarder

x-keys: &keys
  AWS_ACCESS_KEY_ID: example
  AWS_SECRET_ACCESS_KEY: example-secret

x-broker: &broker
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    <<: *keys
    YARDER_CATALOG: postgres://yarder@postgres/yarder?sslmode=disable
    PGPASSWORD: example-secret
    YARDER_STORE: s3://yarder/kafka?endpoint=http://s3:8333&path-style=true&region=us-east-1
    YARDER_ALLOW_UNAUTHENTICATED: "true"
  depends_on: [postgres, bucket]
  stop_grace_period: 30s

services:
  broker-1:
    <<: *broker
    command: [serve, --advertise, "127.0.0.1:9092"]
    ports: ["127.0.0.1:9092:9092", "127.0.0.1:9480:9480"]
  broker-2:
    <<: *broker
    command: [serve, --advertise, "127.0.0.1:9093"]
    ports: ["127.0.0.1:9093:9092"]
  broker-3:
    <<: *broker
    command: [serve, --advertise, "127.0.0.1:9094"]
    ports: ["127.0.0.1:9094:9092"]
  postgres:
    image: postgres:15
    environment: {POSTGRES_USER: yarder, POSTGRES_PASSWORD: example-secret}
    volumes: ["postgres:/var/lib/postgresql/data"]
  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -s3, -ip=s3, -master.telemetry=false, -master.volumeSizeLimitMB=1024, -volume.max=100]
    environment: *keys
    volumes: ["s3:/data"]
  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command: ["until printf 's3.bucket.create -name yarder\\n' | weed shell -master s3:9333; echo s3.bucket.list | weed shell -master s3:9333 | grep -q yarder; do sleep 1; done"]
    depends_on: [s3]

volumes:
  postgres:
  s3:
