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
	// ZooKeeperKafka is the oldest release that can be moved to Yarder. It has no tiering, and runs only as a KafkaCluster.
	ZooKeeperKafka = "2.8.2"
)

// KafkaJars returns the directory that holds a Kafka release's jars.
func KafkaJars(ctx context.Context, version string) (string, error) {
	// The logging binding that comes with each release would need a configuration file of its own kind, so slf4j-simple replaces it.
	artifacts := []string{
		"org.apache.kafka:kafka_2.13:" + version,
		"org.apache.kafka:kafka-tools:" + version,
		"org.slf4j:slf4j-simple:1.7.36",
	}
	return jars(ctx, "kafka-"+version, artifacts, "slf4j-log4j12,slf4j-reload4j,log4j-slf4j-impl")
}

// AivenJars returns the directory that holds Aiven's plugin with its directory back end.
func AivenJars(ctx context.Context) (string, error) {
	const prefix = "io.aiven:tiered-storage-for-apache-kafka-"
	artifacts := []string{prefix + "core:" + AivenVersion, prefix + "storage-filesystem:" + AivenVersion}
	return jars(ctx, "aiven-"+AivenVersion, artifacts, "slf4j-log4j12,slf4j-reload4j")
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
		path := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(path, []byte(pomFor(artifacts)), 0o600); err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, mvn, "-q", "-B", "-f", path, "dependency:copy-dependencies",
			"-DoutputDirectory="+dir, "-DexcludeArtifactIds="+exclude))
	})
}

// pomFor returns a Maven project that depends on the artifacts, each of which is written as group:artifact:version[:classifier].
func pomFor(artifacts []string) string {
	const dependency = "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version>%s</dependency>"
	var pom strings.Builder
	pom.WriteString("<project><modelVersion>4.0.0</modelVersion>")
	pom.WriteString("<groupId>io.yarder</groupId><artifactId>jars</artifactId><version>0</version><dependencies>")
	for _, artifact := range artifacts {
		id := strings.Split(artifact, ":")
		classifier := ""
		if len(id) > 3 {
			classifier = "<classifier>" + id[3] + "</classifier>"
		}
		fmt.Fprintf(&pom, dependency, id[0], id[1], id[2], classifier)
	}
	pom.WriteString("</dependencies></project>")
	return pom.String()
}

// Cached returns the directory .cache/name, and calls fill to make its contents if it does not exist yet.
// A file lock makes test processes take turns. fill works in a staging directory that is renamed when it succeeds,
// so an interrupted download is never taken for a finished one.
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
