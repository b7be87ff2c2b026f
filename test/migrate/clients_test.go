package migrate_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// startKafka runs one Kafka node that does not tier, until the test ends. rig.StartKafka runs one that does.
func startKafka(t *testing.T, config servers.KafkaConfig) *servers.Kafka {
	t.Helper()
	config.Dir = t.TempDir()
	node, err := servers.StartKafka(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(node.Kill)
	return node
}

// connect returns a client that retries quickly, and is closed when the test ends. Commas separate the brokers.
func connect(t *testing.T, brokers string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	common := []kgo.Opt{
		kgo.SeedBrokers(strings.Split(brokers, ",")...),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.FetchMaxWait(500 * time.Millisecond),
		kgo.ProducerLinger(0),
		// A topic that has just been created may be unknown to some brokers for a while.
		kgo.UnknownTopicRetries(-1),
	}
	client, err := kgo.NewClient(append(common, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func adminOf(t *testing.T, brokers string) *kadm.Client {
	t.Helper()
	return kadm.NewClient(connect(t, brokers))
}

// createTopic creates a topic with the cluster's default number of replicas. Each setting is written as name=value.
func createTopic(t *testing.T, brokers, topic string, partitions int32, settings ...string) {
	t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		configs[name] = &value
	}
	_, err := adminOf(t, brokers).CreateTopic(rig.Patient(t), partitions, -1, configs, topic)
	require.NoError(t, err)
}

// produceNumbers writes the values from "from" to "from+count-1" to partition 0, and returns the offset of the first.
func produceNumbers(t *testing.T, brokers, topic string, from, count int) int64 {
	t.Helper()
	client := connect(t, brokers, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	var records []*kgo.Record
	for number := range count {
		records = append(records, kgo.StringRecord(strconv.Itoa(from+number)))
	}
	require.NoError(t, client.ProduceSync(rig.Patient(t), records...).FirstErr())
	return records[0].Offset
}

// A partition is one partition of a topic.
type partition struct {
	topic  string
	number int32
}

// highWatermarks returns the end of each partition of the topics.
func highWatermarks(ctx context.Context, t require.TestingT, admin *kadm.Client, topics ...string) map[partition]int64 {
	listed, err := admin.ListEndOffsets(ctx, topics...)
	require.NoError(t, err)
	return byPartition(t, listed)
}

func byPartition(t require.TestingT, listed kadm.ListedOffsets) map[partition]int64 {
	require.NoError(t, listed.Error())
	offsets := map[partition]int64{}
	listed.Each(func(o kadm.ListedOffset) { offsets[partition{topic: o.Topic, number: o.Partition}] = o.Offset })
	return offsets
}

func setTopicSetting(t *testing.T, admin *kadm.Client, topic, name, value string) {
	t.Helper()
	altered, err := admin.AlterTopicConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	require.NoError(t, err)
	require.NoError(t, altered[0].Err)
}

// topicSetting returns the value that is in effect for a topic.
func topicSetting(t *testing.T, admin *kadm.Client, topic, name string) string {
	t.Helper()
	described, err := admin.DescribeTopicConfigs(rig.Patient(t), topic)
	require.NoError(t, err)
	require.NoError(t, described[0].Err)
	for _, setting := range described[0].Configs {
		if setting.Key == name {
			return setting.MaybeValue()
		}
	}
	return ""
}
