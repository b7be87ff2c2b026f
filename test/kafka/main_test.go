// Package kafka_test runs real Kafka brokers that tier through the plugin to a real S3 server.
package kafka_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

const mib = 1 << 20

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// patient returns a context for one wait.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	t.Cleanup(cancel)
	return ctx
}

// startBroker runs a broker with these settings for the plugin, until the test ends.
func startBroker(t *testing.T, config servers.KafkaConfig, plugin map[string]string) *servers.Kafka {
	t.Helper()
	config.Dir, config.Settings = t.TempDir(), rig.Merge(servers.Tiering(plugin), config.Settings)
	broker, err := servers.StartKafka(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the log of broker %d ends:\n%s", broker.ID, broker.Tail(80))
		}
		broker.Kill()
		require.True(t, broker.AwaitDaemons(rig.Patience), "a killed broker left a daemon behind")
	})
	return broker
}

func newTopic(t *testing.T, broker *servers.Kafka, name string, partitions, segmentBytes int) *workload.Topic {
	t.Helper()
	topic, err := workload.NewTopic(patient(t), broker, name, partitions, segmentBytes)
	require.NoError(t, err)
	t.Cleanup(topic.Close)
	return topic
}

// tier produces size bytes to each partition and waits until they have left the disk.
func tier(t *testing.T, topic *workload.Topic, size int) {
	t.Helper()
	require.NoError(t, topic.Produce(patient(t), size))
	require.NoError(t, topic.AwaitTiered(patient(t)))
}

// leaderEpochs returns a number for each partition that grows when its leader changes.
func leaderEpochs(t *testing.T, topic *workload.Topic) (epochs []int32) {
	t.Helper()
	topics, err := topic.Admin.ListTopics(patient(t), topic.Name)
	require.NoError(t, err)
	for _, partition := range topics[topic.Name].Partitions.Sorted() {
		epochs = append(epochs, partition.LeaderEpoch)
	}
	return epochs
}
