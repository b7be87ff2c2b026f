package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Versions of the Java software that Yarder is tested with.
const (
	KafkaVersion = "4.2.0"
	OldestKafka  = "3.9.1"
	NewestKafka  = "4.4.0"
	AivenVersion = "1.0.0"
)

// KafkaJars returns the directory that holds a Kafka release's jars.
func KafkaJars(ctx context.Context, version string) (string, error) {
	artifacts := []string{"org.apache.kafka:kafka_2.13:" + version, "org.apache.kafka:kafka-tools:" + version}
	// Each release's own binding would need a configuration file of its own kind.
	return jars(ctx, "kafka-"+version, append(artifacts, "org.slf4j:slf4j-simple:1.7.36"), "slf4j-reload4j,log4j-slf4j-impl")
}

// AivenJars returns the directory that holds Aiven's plugin with its directory back end.
func AivenJars(ctx context.Context) (string, error) {
	const prefix = "io.aiven:tiered-storage-for-apache-kafka-"
	return jars(ctx, "aiven-"+AivenVersion, []string{prefix + "core:" + AivenVersion, prefix + "storage-filesystem:" + AivenVersion}, "slf4j-log4j12,slf4j-reload4j")
}

// ASMJar returns the path of the ASM bytecode library.
func ASMJar(ctx context.Context) (string, error) {
	const version = "9.8"
	dir, err := jars(ctx, "asm-"+version, []string{"org.ow2.asm:asm:" + version}, "")
	return filepath.Join(dir, "asm-"+version+".jar"), err
}

// jars has Maven copy artifacts and their dependencies into .cache, once.
func jars(ctx context.Context, name string, artifacts []string, exclude string) (string, error) {
	return Cached(name, func(dir string) error {
		mvn, err := Find("mvn", "install Maven")
		if err != nil {
			return err
		}
		var pom strings.Builder
		pom.WriteString("<project><modelVersion>4.0.0</modelVersion><groupId>io.yarder</groupId><artifactId>jars</artifactId><version>0</version><dependencies>")
		for _, artifact := range artifacts {
			id := strings.Split(artifact, ":")
			fmt.Fprintf(&pom, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>", id[0], id[1], id[2])
		}
		pom.WriteString("</dependencies></project>")
		path := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(path, []byte(pom.String()), 0o600); err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, mvn, "-q", "-B", "-f", path, "dependency:copy-dependencies",
			"-DoutputDirectory="+dir, "-DexcludeArtifactIds="+exclude))
	})
}

// Cached returns the directory .cache/name, which fill makes unless it is there.
// Processes that ask at once take turns.
func Cached(name string, fill func(dir string) error) (string, error) {
	dir := filepath.Join(Root(), ".cache", name)
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return "", err
	}
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	staging := dir + ".part"
	defer os.RemoveAll(staging)
	if err := os.MkdirAll(staging, 0o750); err != nil {
		return "", err
	}
	if err := fill(staging); err != nil {
		return "", fmt.Errorf("prepare %s: %w", name, err)
	}
	return dir, os.Rename(staging, dir)
}
