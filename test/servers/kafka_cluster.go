package servers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A KafkaCluster is a set of Kafka nodes, each of which has a replica of every partition by default.
// Of three nodes, any one can be killed and started again while the others serve clients.
type KafkaCluster struct {
	Nodes []*Kafka
	// zooKeeper is nil with KRaft, where every node is a controller too.
	zooKeeper *Process
}

// StartKafkaCluster starts one node for each of the configs, all at once, and waits until all serve clients.
// The configs have the same Version, and no Join.
func StartKafkaCluster(ctx context.Context, configs ...KafkaConfig) (*KafkaCluster, error) {
	c := &KafkaCluster{}
	for i, config := range configs {
		node := newKafka(config)
		node.ID = i + 1
		c.Nodes = append(c.Nodes, node)
	}
	if configs[0].Version == ZooKeeperKafka {
		if err := c.startZooKeeper(ctx, configs[0]); err != nil {
			c.Kill()
			return nil, err
		}
	} else {
		c.makeQuorum()
	}

	failures := make([]error, len(configs))
	var starting sync.WaitGroup
	for i, config := range configs {
		settings := clusterSettings(len(configs))
		maps.Copy(settings, config.Settings)
		config.Settings = settings
		starting.Go(func() {
			failures[i] = c.Nodes[i].prepare(ctx, config)
			if failures[i] == nil {
				failures[i] = c.Nodes[i].Restart(ctx)
			}
		})
	}
	starting.Wait()
	if err := errors.Join(failures...); err != nil {
		c.Kill()
		return nil, err
	}
	return c, nil
}

func clusterSettings(nodes int) map[string]string {
	replicas := strconv.Itoa(nodes)
	return map[string]string{
		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,

		// These have a killed node's partitions led by others sooner.
		"broker.heartbeat.interval.ms": "500",
		"broker.session.timeout.ms":    "4000",
		"zookeeper.session.timeout.ms": "4000",
		// By default a node gives up after as long as a session lasts.
		"zookeeper.connection.timeout.ms": "60000",
	}
}

func (c *KafkaCluster) makeQuorum() {
	var voters []string
	for _, node := range c.Nodes {
		node.controllerAddress = loopback(FreePort())
		voters = append(voters, fmt.Sprintf("%d@%s", node.ID, node.controllerAddress))
	}
	for _, node := range c.Nodes {
		node.voters = strings.Join(voters, ",")
	}
}

// startZooKeeper runs the ZooKeeper that comes with Kafka, in the directory of the node that config describes.
func (c *KafkaCluster) startZooKeeper(ctx context.Context, config KafkaConfig) error {
	libs, err := KafkaJars(ctx, config.Version)
	if err != nil {
		return err
	}
	port := FreePort()
	for _, node := range c.Nodes {
		node.zooKeeper = loopback(port)
	}
	path := filepath.Join(config.Dir, "zookeeper.properties")
	err = writeProperties(path, map[string]string{
		"clientPortAddress":  "127.0.0.1",
		"clientPort":         strconv.Itoa(port),
		"dataDir":            filepath.Join(config.Dir, "zookeeper"),
		"tickTime":           "500",
		"admin.enableServer": "false",
	})
	if err != nil {
		return err
	}

	args := slices.Concat(config.javaOptions(libs), []string{"org.apache.zookeeper.server.ZooKeeperServerMain", path})
	c.zooKeeper, err = Start(exec.Command("java", args...), filepath.Join(config.Dir, "zookeeper.log"))
	if err != nil {
		return err
	}
	return c.zooKeeper.await(ctx, func(ctx context.Context) error {
		var dialer net.Dialer
		conn, err := dialer.DialContext(ctx, "tcp", loopback(port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// Brokers returns the nodes' addresses, with commas between them.
func (c *KafkaCluster) Brokers() string {
	var addresses []string
	for _, node := range c.Nodes {
		addresses = append(addresses, node.Address)
	}
	return strings.Join(addresses, ",")
}

// Node returns the node with this id.
func (c *KafkaCluster) Node(id int32) *Kafka { return c.Nodes[id-1] }

// Kill ends every node, and ZooKeeper.
func (c *KafkaCluster) Kill() {
	for _, node := range c.Nodes {
		if node.Process != nil {
			node.Kill()
		}
	}
	if c.zooKeeper != nil {
		c.zooKeeper.Kill()
	}
}
