# The broker and the bucket's tools. From the root of a clone:
#     docker build -f deploy/Dockerfile -t yarder .
# Not tried: its build command has been run, but never in Docker.
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
COPY internal/broker/tables/substrait/go.mod internal/broker/tables/substrait/
RUN go mod download
COPY cmd cmd
COPY internal internal
RUN CGO_ENABLED=0 go build -trimpath -ldflags=-s -o /out/yarder ./cmd/yarder && mkdir /out/data
# COPY keeps the mode of a directory only if it is inside the one that is copied.
RUN mkdir /out/root && mkdir -m 1777 /out/root/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/root/ /
COPY --from=build /out/yarder /yarder
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
# These win over the file of --config. Change them by flags, or by variables of your own.
ENV YARDER_DATA=/data YARDER_LISTEN=:9092 YARDER_HTTP=:9480
VOLUME /data
EXPOSE 9092 9480
ENTRYPOINT ["/yarder"]
CMD ["serve"]
