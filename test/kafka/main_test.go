// Package kafka_test runs real Kafka brokers that tier through the plugin to a real S3 server.
package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

const mib = 1 << 20

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

func newTopic(t *testing.T, broker *servers.Kafka, name string, partitions, segmentBytes int) *workload.Topic {
	t.Helper()
	topic, err := workload.NewTopic(rig.Patient(t), broker, name, partitions, segmentBytes)
	require.NoError(t, err)
	t.Cleanup(topic.Close)
	return topic
}

// tier produces size bytes to each partition and waits until they have left the disk.
func tier(t *testing.T, topic *workload.Topic, size int) {
	t.Helper()
	require.NoError(t, topic.Produce(rig.Patient(t), size))
	require.NoError(t, topic.AwaitTiered(rig.Patient(t)))
}

// leaderEpochs returns a number for each partition that grows when its leader changes.
func leaderEpochs(t *testing.T, topic *workload.Topic) (epochs []int32) {
	t.Helper()
	topics, err := topic.Admin.ListTopics(rig.Patient(t), topic.Name)
	require.NoError(t, err)
	for _, partition := range topics[topic.Name].Partitions.Sorted() {
		epochs = append(epochs, partition.LeaderEpoch)
	}
	return epochs
}
