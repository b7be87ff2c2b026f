VERSION := $(shell cat internal/version/VERSION)
JAVA_SOURCES := $(shell find plugin/src -type f)
FUZZ_TIME ?= 30s
TORTURE_FLAGS ?= -seeds 10 -each 3m
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
RELEASE_DIR ?= dist/release
# One way of compiling for everything, so that the build, the linters and the tests share their work.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath)
export PATH := $(PATH):$(CURDIR)/.cache/tools/bin

.PHONY: build dist/yarder dist demo demo-cluster tools test test-unit test-race test-large torture bench-cluster bench-broker bench-tier bench-segments fuzz lint clean

build: dist/yarder dist/yarder-kafka.jar

dist/yarder:
	go build -o $@ ./cmd/yarder

# The compiler runs with -Xlint:all -Werror; see plugin/pom.xml.
dist/yarder-kafka.jar: plugin/pom.xml internal/version/VERSION $(JAVA_SOURCES)
	mvn -q -B -f plugin/pom.xml -Drevision=$(VERSION) resources:resources compiler:compile jar:jar
	mkdir -p dist
	cp plugin/target/yarder-kafka.jar $@

dist: dist/yarder-kafka.jar
	@scripts/dist.sh $(RELEASE_DIR) $(PLATFORMS)

demo: build
	go build -o .cache/demo ./test/demo
	@.cache/demo

# On a terminal, or with DEMO_FLAGS=-stay, the cluster then runs until Ctrl-C.
demo-cluster: dist/yarder
	go build -o .cache/demo ./test/demo
	@.cache/demo -cluster $(DEMO_FLAGS)

# Fetches SeaweedFS and golangci-lint into .cache/tools, unless they are on PATH.
tools:
	@scripts/tools.sh

test: tools build test-unit
	go test -count=1 -p 2 -parallel 3 -timeout 18m $(GO_TEST_FLAGS) ./test/...

test-unit:
	go test $(GO_TEST_FLAGS) ./cmd/... ./internal/...

test-race:
	CGO_ENABLED=1 go test -race ./internal/...

test-large: build tools
	go test -count=1 -tags large -timeout 60m -v -run Large ./test/...

torture: build tools
	go test ./test/torture -count=1 -timeout 0 -v -run TestTorture $(TORTURE_FLAGS)

bench-cluster: build
	go test ./bench/cluster -run '^$$' -bench . -benchtime 1x -timeout 1h $(BENCH_FLAGS)

bench-broker: build
	go run ./bench/broker $(BENCH_FLAGS)

# AIVEN_LIBS names a directory with the jars of Aiven's plugin and its S3 back end.
bench-tier: build
	go test ./bench/tier -run '^$$' -bench . -benchtime 1x -timeout 1h $(BENCH_FLAGS)

bench-segments: build
	go test ./test/tools -run '^$$' -bench ManySegments -benchtime 1x -timeout 1h

fuzz:
	@scripts/fuzz.sh $(FUZZ_TIME)

lint: tools dist/yarder-kafka.jar
	go vet -tags large ./...
	golangci-lint run --build-tags large ./...

clean:
	rm -rf dist plugin/target
