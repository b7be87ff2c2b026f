apiVersion: v2
name: yarder
description: A cluster of Kafka-protocol brokers that keep their logs in object storage, and their catalog in PostgreSQL
type: application
version: 0.1.0
# This is internal/version/VERSION, and the image's tag unless image.tag is set.
appVersion: 0.1.0
