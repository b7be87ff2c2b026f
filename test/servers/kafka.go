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
	// Version is Kafka's release. It is KafkaVersion by default.
	Version string
	// Dir holds the node's settings, data and log.
	Dir string
	// Port is where clients connect. It is a free one by default.
	Port int
	// Join is the newest node of the cluster to join. If it is nil, this node starts a cluster and is its controller.
	Join *Kafka
	// Settings are added to server.properties.
	Settings map[string]string
	// Listener is an additional listener, such as SASL_SSL://127.0.0.1:9093.
	Listener string
	// JVM holds additional options for java.
	JVM []string
	// Tuned runs the JVM as Kafka's own scripts do, instead of for a quick start.
	Tuned bool
}

// Kafka is a running Apache Kafka node.
type Kafka struct {
	*Process
	Address string
	ID      int
	DataDir string

	// controllerAddress is empty unless the node is a controller.
	controllerAddress string
	// voters are the cluster's controllers, as controller.quorum.voters lists them. A cluster has either those or a zooKeeper.
	voters    string
	zooKeeper string
	javaArgs  []string
}

// QuickJVM are options that make a JVM start sooner and leave the processors to others.
var QuickJVM = []string{"-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Xshare:auto"}

// tunedJVM are the options of Kafka's own start scripts.
var tunedJVM = []string{
	"-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
	"-XX:InitiatingHeapOccupancyPercent=35", "-XX:MaxInlineLevel=15",
}

const kafkaClusterID = "eWFyZGVyLXRlc3QtY2x1cw"

// StartKafka formats a node's storage, starts it and waits until it serves clients.
func StartKafka(ctx context.Context, config KafkaConfig) (*Kafka, error) {
	k := newKafka(config)
	if config.Join == nil {
		k.ID = 1
		k.controllerAddress = loopback(FreePort())
		k.voters = "1@" + k.controllerAddress
	} else {
		k.ID = config.Join.ID + 1
		k.voters = config.Join.voters
	}
	if err := k.prepare(ctx, config); err != nil {
		return nil, err
	}
	return k, k.Restart(ctx)
}

func newKafka(config KafkaConfig) *Kafka {
	return &Kafka{Address: loopback(cmp.Or(config.Port, FreePort())), DataDir: filepath.Join(config.Dir, "data")}
}

// prepare writes the node's settings, and formats its storage.
func (k *Kafka) prepare(ctx context.Context, config KafkaConfig) error {
	libs, err := KafkaJars(ctx, cmp.Or(config.Version, KafkaVersion))
	if err != nil {
		return err
	}
	path := filepath.Join(config.Dir, "server.properties")
	if err := writeProperties(path, k.settings(config)); err != nil {
		return err
	}
	options := config.javaOptions(libs)
	k.javaArgs = slices.Concat(options, []string{"kafka.Kafka", path})

	// With ZooKeeper, a node formats its own storage when it first starts.
	if k.zooKeeper != "" {
		return nil
	}
	format := []string{"kafka.tools.StorageTool", "format", "-c", path, "-t", kafkaClusterID}
	return run(exec.CommandContext(ctx, "java", slices.Concat(options, format)...))
}

// settings returns the contents of the node's server.properties.
func (k *Kafka) settings(config KafkaConfig) map[string]string {
	settings := map[string]string{
		"log.dirs":                       k.DataDir,
		"listeners":                      "PLAINTEXT://" + k.Address,
		"advertised.listeners":           "PLAINTEXT://" + k.Address,
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",

		// These let a single node work, start quickly and use little memory.
		"offsets.topic.replication.factor":         "1",
		"offsets.topic.num.partitions":             "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
		"transaction.state.log.num.partitions":     "1",

		"share.coordinator.state.topic.replication.factor": "1",
		"share.coordinator.state.topic.min.isr":            "1",
		"share.coordinator.state.topic.num.partitions":     "1",
		"group.initial.rebalance.delay.ms":                 "0",
		"log.cleaner.dedupe.buffer.size":                   "4000000",
	}
	if k.zooKeeper != "" {
		settings["broker.id"] = strconv.Itoa(k.ID)
		settings["zookeeper.connect"] = k.zooKeeper
	} else {
		settings["node.id"] = strconv.Itoa(k.ID)
		settings["process.roles"] = "broker"
		settings["controller.listener.names"] = "CONTROLLER"
		settings["controller.quorum.voters"] = k.voters
	}
	if k.controllerAddress != "" {
		settings["process.roles"] += ",controller"
		settings["listeners"] += ",CONTROLLER://" + k.controllerAddress
	}
	if protocol, _, ok := strings.Cut(config.Listener, ":"); ok {
		settings["listeners"] += "," + config.Listener
		settings["advertised.listeners"] += "," + config.Listener
		settings["listener.security.protocol.map"] += "," + protocol + ":" + protocol
	}
	maps.Copy(settings, config.Settings)
	return settings
}

func writeProperties(path string, settings map[string]string) error {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	return os.WriteFile(path, []byte(text.String()), 0o600)
}

// javaOptions returns the arguments of java that come before the main class. libs is the directory of Kafka's jars.
func (c KafkaConfig) javaOptions(libs string) []string {
	tuning := slices.Concat(QuickJVM, []string{"-Xmx512m"})
	if c.Tuned {
		tuning = tunedJVM
	}
	common := []string{"-Djava.io.tmpdir=" + c.Dir, "-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", filepath.Join(libs, "*")}
	return slices.Concat(tuning, common, c.JVM)
}

// Properties returns the path of the node's server.properties.
func (k *Kafka) Properties() string { return k.javaArgs[len(k.javaArgs)-1] }

// Restart starts the node again on its old data, after it has ended.
func (k *Kafka) Restart(ctx context.Context) error {
	logPath := filepath.Join(filepath.Dir(k.DataDir), "kafka.log")
	process, err := Start(exec.Command("java", k.javaArgs...), logPath)
	if err != nil {
		return err
	}
	k.Process = process

	err = k.await(ctx, k.registered)
	if err != nil {
		k.Kill()
	}
	return err
}

// registered succeeds once the node lists itself among the cluster's brokers.
func (k *Kafka) registered(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Address))
	if err != nil {
		return err
	}
	defer client.Close()

	brokers, err := kadm.NewClient(client).ListBrokers(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(brokers.NodeIDs(), int32(k.ID)) {
		return fmt.Errorf("node %d is not among the brokers", k.ID)
	}
	return nil
}
