package rig

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/test/servers"
)

// StartKafka runs an Apache Kafka broker that tiers through the plugin, until the test ends. plugin holds the plugin's settings.
func StartKafka(t testing.TB, config servers.KafkaConfig, plugin map[string]string) *servers.Kafka {
	t.Helper()
	config.Dir = t.TempDir()
	config.Settings = Merge(servers.Tiering(plugin), config.Settings)
	broker, err := servers.StartKafka(t.Context(), config)
	require.NoError(t, err)

	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of broker %d ends:\n%s", broker.ID, broker.Tail(80))
		}
		broker.Kill()
		require.True(t, broker.AwaitDaemons(Patience), "a killed broker left a daemon behind")
	})
	return broker
}

// StartKafkaCluster runs a node of Apache Kafka for each of the configs, until the test ends.
func StartKafkaCluster(t testing.TB, configs ...servers.KafkaConfig) *servers.KafkaCluster {
	t.Helper()
	configs = slices.Clone(configs)
	for i := range configs {
		configs[i].Dir = t.TempDir()
	}
	cluster, err := servers.StartKafkaCluster(t.Context(), configs...)
	require.NoError(t, err)

	t.Cleanup(func() {
		cluster.Kill()
		for _, node := range cluster.Nodes {
			if t.Failed() {
				t.Logf("the log of node %d ends:\n%s", node.ID, node.Tail(20))
			}
			require.True(t, node.AwaitDaemons(Patience), "a killed node left a daemon behind")
		}
	})
	return cluster
}

// Lead gives partition 0 of a topic these replicas, and waits until the first leads it and all are in sync.
func Lead(t testing.TB, admin *kadm.Client, topic string, replicas ...int32) {
	t.Helper()
	var move kadm.AlterPartitionAssignmentsReq
	move.Assign(topic, 0, replicas)
	_, err := admin.AlterPartitionAssignments(Patient(t), move)
	require.NoError(t, err)

	Eventually(t, func(c *assert.CollectT) {
		_, err := admin.ElectLeaders(t.Context(), kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {0: {}}})
		require.NoError(c, err)
		topics, err := admin.ListTopics(t.Context(), topic)
		require.NoError(c, err)
		assert.Equal(c, replicas[0], topics[topic].Partitions[0].Leader)
		assert.ElementsMatch(c, replicas, topics[topic].Partitions[0].ISR)
	})
}

// NewYarder describes a Yarder broker without starting it. When the test ends, the broker is killed,
// and the test fails if the broker's log mentions a panic.
func NewYarder(t testing.TB, flags ...string) *servers.Yarder {
	broker := servers.NewYarder(t.TempDir(), slices.Clone(flags)...)
	t.Cleanup(func() {
		if broker.Process == nil {
			return
		}
		broker.Kill()
		assert.NotContains(t, broker.Log(), "panic")
		if t.Failed() {
			t.Logf("the broker's log ends:\n%s", broker.Tail(30))
		}
	})
	return broker
}

// Serve starts a broker as NewYarder describes it, and waits until it is ready.
func Serve(t testing.TB, flags ...string) *servers.Yarder {
	t.Helper()
	broker := NewYarder(t, flags...)
	require.NoError(t, broker.Start(t.Context()))
	return broker
}
