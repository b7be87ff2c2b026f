package migrate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A plugin returns the settings of one node that tiers through it. All nodes get them from one plugin, and so share a bucket.
type plugin func() map[string]string

// segmentForm has segments compressed and encrypted, in chunks so small that each has several.
func segmentForm(t *testing.T) map[string]string {
	return rig.Merge(rig.Forms(t)["compressed and encrypted"], map[string]string{"chunk.size": "8192", "key.prefix": "tiered/"})
}

// yardersPlugin tiers to an S3 server.
func yardersPlugin(t *testing.T) plugin {
	store := rig.NewStore(t, rig.Fake)
	form := segmentForm(t)
	return func() map[string]string { return servers.Tiering(store.Settings(t, form)) }
}

// A sourceCluster is the Kafka that a move leaves.
type sourceCluster struct {
	*servers.KafkaCluster
	admin   *kadm.Client
	witness *witness
}

// startSourceCluster runs Kafka until the test ends. It does not tier if tiering is nil.
func startSourceCluster(t *testing.T, version string, nodes int, tiering plugin) *sourceCluster {
	s := &sourceCluster{witness: newWitness()}
	var configs []servers.KafkaConfig
	for range nodes {
		port := servers.FreePort()
		watched := fmt.Sprint("127.0.0.1:", servers.FreePort())
		settings := map[string]string{
			"advertised.listeners":           fmt.Sprintf("PLAINTEXT://127.0.0.1:%d,WATCHED://%s", port, s.witness.watch(t, watched)),
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,WATCHED:PLAINTEXT",
			"min.insync.replicas":            strconv.Itoa(nodes/2 + 1),
			"auto.create.topics.enable":      "false",
			"log.cleaner.backoff.ms":         "500",

			"rlmm.config.remote.log.metadata.topic.replication.factor": strconv.Itoa(nodes),
		}
		if tiering != nil {
			settings = rig.Merge(tiering(), settings)
		}
		configs = append(configs, servers.KafkaConfig{Version: version, Port: port, Listener: "WATCHED://" + watched, Settings: settings})
	}
	s.KafkaCluster = rig.StartKafkaCluster(t, configs...)
	require.Contains(t, s.Nodes[0].Log(), "Kafka version: "+version)
	s.admin = adminOf(t, s.Brokers())
	return s
}

// leaderOf returns the node that leads partition 0 of a topic.
func (s *sourceCluster) leaderOf(t *testing.T, topic string) *servers.Kafka {
	t.Helper()
	var leader int32
	rig.Eventually(t, func(c *assert.CollectT) {
		topics, err := s.admin.ListTopics(t.Context(), topic)
		require.NoError(c, err)
		leader = topics[topic].Partitions[0].Leader
		require.Positive(c, leader)
	})
	return s.Node(leader)
}

// changeLeader has another node lead partition 0 of a topic, so that its log has a new leader epoch from now on.
func (s *sourceCluster) changeLeader(t *testing.T, topic string) {
	t.Helper()
	leader := s.leaderOf(t, topic).ID
	var replicas []int32
	for i := range s.Nodes {
		replicas = append(replicas, int32((leader+i)%len(s.Nodes)+1))
	}
	rig.Lead(t, s.admin, topic, replicas...)
}

// awaitInSync waits until every node has caught up with every partition, so that any of them may be killed.
func (s *sourceCluster) awaitInSync(t *testing.T) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		topics, err := s.admin.ListTopicsWithInternal(t.Context())
		require.NoError(c, err)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			assert.Len(c, p.ISR, len(s.Nodes), "%s/%d", p.Topic, p.Partition)
		})
	})
}

// awaitOnlyTiered waits until an offset has left the disk of every node, which Kafka allows only once it is in the bucket.
func (s *sourceCluster) awaitOnlyTiered(t *testing.T, p partition, offset int64) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		for _, node := range s.Nodes {
			segments, err := filepath.Glob(filepath.Join(node.DataDir, fmt.Sprint(p.topic, "-", p.number), "*.log"))
			require.NoError(c, err)
			require.NotEmpty(c, segments)
			first, err := strconv.ParseInt(strings.TrimSuffix(filepath.Base(segments[0]), ".log"), 10, 64)
			require.NoError(c, err)
			assert.Greater(c, first, offset, "the first offset of %v on the disk of node %d", p, node.ID)
		}
	})
}

// destroy kills every node and erases its disk. Only what it has tiered is left.
func (s *sourceCluster) destroy(t *testing.T) {
	t.Helper()
	s.Kill()
	for _, node := range s.Nodes {
		require.NoError(t, os.RemoveAll(node.DataDir))
	}
}
