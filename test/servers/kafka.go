package servers

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaConfig describes one Kafka node.
type KafkaConfig struct {
	Version  string            // KafkaVersion by default
	Dir      string            // for its settings, data and log
	Port     int               // for clients; a free one by default
	Join     *Kafka            // the cluster's newest node; nil makes this node its first, and the controller
	Settings map[string]string // added to server.properties
	Listener string            // a further one, such as SASL_SSL://127.0.0.1:9093
	JVM      []string          // options for java
	Tuned    bool              // run the JVM as Kafka's own scripts do, and not for a quick start
}

// Kafka is a running Apache Kafka node.
type Kafka struct {
	*Process
	Address string
	ID      int
	DataDir string

	voters  string
	command []string
}

// QuickJVM are options that make a JVM start sooner and leave the processors to others.
var QuickJVM = []string{"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xshare:auto"}

// StartKafka formats a node's storage, starts it and waits until it serves clients.
func StartKafka(ctx context.Context, config KafkaConfig) (*Kafka, error) {
	libs, err := KafkaJars(ctx, cmp.Or(config.Version, KafkaVersion))
	if err != nil {
		return nil, err
	}
	k := &Kafka{Address: fmt.Sprintf("127.0.0.1:%d", cmp.Or(config.Port, FreePort())), ID: 1, DataDir: filepath.Join(config.Dir, "data")}
	roles, listeners := "broker", "PLAINTEXT://"+k.Address
	if config.Join == nil {
		controller := fmt.Sprintf("127.0.0.1:%d", FreePort())
		k.voters, roles, listeners = "1@"+controller, "broker,controller", listeners+",CONTROLLER://"+controller
	} else {
		k.ID, k.voters = config.Join.ID+1, config.Join.voters
	}
	settings := map[string]string{
		"node.id": strconv.Itoa(k.ID), "process.roles": roles, "log.dirs": k.DataDir,
		"listeners": listeners, "advertised.listeners": "PLAINTEXT://" + k.Address,
		"controller.listener.names": "CONTROLLER", "controller.quorum.voters": k.voters,
		"listener.security.protocol.map":   "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
		"offsets.topic.replication.factor": "1", "offsets.topic.num.partitions": "1",
		"transaction.state.log.replication.factor": "1", "transaction.state.log.min.isr": "1",
		"transaction.state.log.num.partitions": "1", "group.initial.rebalance.delay.ms": "0",
		"log.cleaner.dedupe.buffer.size": "4000000",
	}
	if protocol, _, ok := strings.Cut(config.Listener, ":"); ok {
		settings["listeners"] += "," + config.Listener
		settings["advertised.listeners"] += "," + config.Listener
		settings["listener.security.protocol.map"] += "," + protocol + ":" + protocol
	}
	maps.Copy(settings, config.Settings)
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	path := filepath.Join(config.Dir, "server.properties")
	if err := os.WriteFile(path, []byte(text.String()), 0o600); err != nil {
		return nil, err
	}
	options := slices.Concat(QuickJVM, []string{"-Xmx512m"})
	if config.Tuned {
		options = strings.Fields("-Xms1G -Xmx1G -server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 -XX:MaxInlineLevel=15")
	}
	java := slices.Concat(options, []string{
		"-Djava.io.tmpdir=" + config.Dir, "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-cp", filepath.Join(libs, "*"),
	}, config.JVM)
	format := []string{"kafka.tools.StorageTool", "format", "-c", path, "-t", "eWFyZGVyLXRlc3QtY2x1cw"}
	if err := run(exec.CommandContext(ctx, "java", slices.Concat(java, format)...)); err != nil {
		return nil, err
	}
	k.command = slices.Concat(java, []string{"kafka.Kafka", path})
	return k, k.Restart(ctx)
}

// Properties returns the path of the node's server.properties.
func (k *Kafka) Properties() string { return k.command[len(k.command)-1] }

// Restart starts the node again on its old data, after it has ended.
func (k *Kafka) Restart(ctx context.Context) (err error) {
	if k.Process, err = Start(exec.Command("java", k.command...), filepath.Join(filepath.Dir(k.DataDir), "kafka.log")); err != nil {
		return err
	}
	if err = k.await(ctx, k.registered); err != nil {
		k.Kill()
	}
	return err
}

func (k *Kafka) registered(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Address))
	if err != nil {
		return err
	}
	defer client.Close()
	brokers, err := kadm.NewClient(client).ListBrokers(ctx)
	if err == nil && !slices.Contains(brokers.NodeIDs(), int32(k.ID)) {
		err = fmt.Errorf("node %d is not among the brokers", k.ID)
	}
	return err
}
