VERSION := $(shell cat internal/version/VERSION)
JAVA_SOURCES := $(shell find plugin/src -type f)
FUZZ_TIME ?= 30s
TORTURE_FLAGS ?= -seeds 10 -each 3m
DISASTER_FLAGS ?= -disasters 50 -parallel 3
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
RELEASE_DIR ?= dist/release
# One way of compiling for everything, so that the build, the linters and the tests share their work.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(shell go env GOFLAGS) -trimpath)
# The linter caches findings with their absolute paths, so those of another checkout would escape its exclusions here.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint
export PATH := $(PATH):$(CURDIR)/.cache/tools/bin

SUITES ?= ./test/...
UNITS ?= ./cmd/... ./internal/...
LEFT ?= $(CURDIR)/.cache/left-to-test-all.tsv
# SQLite is C translated to Go, and slow when it is instrumented. Exempt no package that uses generics: the linker may
# keep its copy of sync.Map's code for the whole program, and the detector then reports races that are not there.
RACE_FLAGS := -race -gcflags=modernc.org/sqlite/lib=-race=false
# No result may come from Go's cache: it does not know of dist/, and a test that is not run does not list itself.
# `make lint` runs go vet.
GO_TEST := go test -count=1 -vet=off -timeout 18m $(GO_TEST_FLAGS)
TEST_SUITES := $(GO_TEST) -p 2 -parallel 3
# With RACE=1 the unit tests run under the race detector, which needs a C compiler.
TEST_UNITS := $(if $(RACE),env CGO_ENABLED=1 $(GO_TEST) $(RACE_FLAGS),$(GO_TEST))

.PHONY: build build-race dist/yarder dist demo demo-cluster demo-tables tools test test-all test-unit test-race test-large test-apps test-migrate
.PHONY: torture disasters bench-scale bench-cluster bench-groups bench-tables bench-broker bench-tier bench-segments bench-migrate
.PHONY: fuzz lint clean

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

# Needs Python 3.10 or later, with venv.
demo-tables: dist/yarder
	go build -o .cache/demo ./test/demo
	@.cache/demo -tables $(DEMO_FLAGS)

# Installs the servers and programs that `make test` does without.
tools:
	@scripts/tools.sh servers

# Needs only Go, a JDK and Maven. A test that asks for more is skipped and listed in LEFT; see test/rig/needs.go.
test: build
	@mkdir -p $(dir $(LEFT)) && : >$(LEFT)
	TESTS_LEFT_TO_FILE=$(LEFT) $(TEST_SUITES) $(SUITES)
	TESTS_LEFT_TO_FILE=$(LEFT) $(TEST_UNITS) $(UNITS)
	@scripts/left.sh report $(LEFT)

# Runs `make test`, and then exactly the tests that it left.
test-all: test tools
	@TESTS_RUN_FROM_FILE=$(LEFT) scripts/left.sh run $(LEFT) '^\./test/' $(TEST_SUITES)
	@TESTS_RUN_FROM_FILE=$(LEFT) scripts/left.sh run $(LEFT) '^\./(cmd|internal)/' $(TEST_UNITS)

test-unit:
	$(TEST_UNITS) $(UNITS)

test-race:
	$(MAKE) test-unit RACE=1

# Compiles what the race detector's tests import, which CI does while the suites wait.
build-race:
	CGO_ENABLED=1 go list $(RACE_FLAGS) -export -deps -test $(UNITS) >/dev/null

test-large: build tools
	@scripts/tools.sh kubernetes
	go test -count=1 -tags large -timeout 60m -v -run Large ./test/...

# Kafka Connect and Kafka Streams run in `make test` too. The tag adds MirrorMaker, Flink and Debezium.
test-apps: build
	@scripts/tools.sh postgres
	go test -count=1 -tags apps -timeout 30m -parallel 2 -v ./test/apps $(GO_TEST_FLAGS)

# One small move from Kafka runs in `make test-all` too. The tag adds the other releases, Aiven's plugin and the source's accidents.
test-migrate: build tools
	go test -count=1 -tags migrate -timeout 40m -parallel 1 -v ./test/migrate $(GO_TEST_FLAGS)

torture: build tools
	go test ./test/torture -count=1 -timeout 0 -v -run TestTorture $(TORTURE_FLAGS)

disasters: build tools
	go test ./test/torture -count=1 -timeout 0 -v -run TestDisaster $(DISASTER_FLAGS)

bench-cluster: build
	go test ./bench/cluster -run '^$$' -bench . -benchtime 1x -timeout 1h $(BENCH_FLAGS)

# ROWS picks benchmarks: Latency, Catalog, Objects, Replay, Cost, Partitions, History, WALLatency, WALThroughput, WALBloat,
# JournalBytes, JournalOverhead or RestoreTime. BENCH_FLAGS=-last-release adds that release.
ROWS ?= .
bench-scale: dist/yarder
	go test ./bench/scale -run '^$$' -bench '^Benchmark($(ROWS))' -benchtime 1x -timeout 1h $(BENCH_FLAGS)

# ROWS picks benchmarks: Share, Settle or Quota.
bench-groups: dist/yarder
	go test ./bench/groups -run '^$$' -bench '^Benchmark($(ROWS))' -benchtime 1x -timeout 1h $(BENCH_FLAGS)

# ROWS picks benchmarks: Speed, Memory or Latency.
bench-tables: dist/yarder
	go test ./bench/tables -run '^$$' -bench '^Benchmark($(ROWS))' -benchtime 1x -timeout 1h $(BENCH_FLAGS)

# ROWS picks benchmarks: Copy, Adopt or CutOver.
bench-migrate: dist/yarder
	go test ./bench/migrate -run '^$$' -bench '^Benchmark($(ROWS))' -benchtime 1x -timeout 1h $(BENCH_FLAGS)

bench-broker: build
	go run ./bench/broker $(BENCH_FLAGS)

# AIVEN_LIBS names a directory with the jars of Aiven's plugin and its S3 back end.
bench-tier: build
	go test ./bench/tier -run '^$$' -bench . -benchtime 1x -timeout 1h $(BENCH_FLAGS)

bench-segments: build
	go test ./test/tools -run '^$$' -bench ManySegments -benchtime 1x -timeout 1h

fuzz:
	@scripts/fuzz.sh $(FUZZ_TIME)

lint: dist/yarder-kafka.jar
	@scripts/tools.sh linter
	go vet -tags large,freeze,apps,migrate ./...
	golangci-lint run --build-tags large,freeze,apps,migrate ./...

clean:
	rm -rf dist plugin/target
