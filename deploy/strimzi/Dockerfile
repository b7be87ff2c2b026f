# Strimzi's Kafka image with the plugin in it. From the root of a clone, after `make dist`:
#     docker build -f deploy/strimzi/Dockerfile --build-arg KAFKA_IMAGE=... -t kafka-with-yarder dist/release
# KAFKA_IMAGE is the Kafka image of your Strimzi operator's release. Not tried in Docker.
ARG KAFKA_IMAGE
FROM ${KAFKA_IMAGE}
ARG TARGETARCH
USER root:root
ADD yarder-*-linux-${TARGETARCH}.tar.gz /opt/
RUN mv /opt/yarder-* /opt/yarder
USER 1001
