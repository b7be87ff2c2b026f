VERSION := $(shell cat internal/version/VERSION)
JAVA_SOURCES := $(shell find plugin/src -type f)

.PHONY: build dist/yarder demo test test-large fuzz lint clean

build: dist/yarder dist/yarder-kafka.jar

dist/yarder:
	CGO_ENABLED=0 go build -trimpath -o $@ ./cmd/yarder

dist/yarder-kafka.jar: plugin/pom.xml internal/version/VERSION $(JAVA_SOURCES)
	mvn -q -B -f plugin/pom.xml -Drevision=$(VERSION) resources:resources compiler:compile jar:jar
	mkdir -p dist
	cp plugin/target/yarder-kafka.jar $@

clean:
	rm -rf dist plugin/target
