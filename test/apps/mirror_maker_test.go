//go:build apps

package apps_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestMirrorMakerCopiesBothWaysExactlyOnce(t *testing.T) {
	t.Parallel()
	jars, err := servers.MirrorMakerJars(t.Context())
	require.NoError(t, err)
	kafka, err := servers.StartKafka(t.Context(), servers.KafkaConfig{Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(kafka.Kill)
	broker := rig.Serve(t)

	flows := []*flow{
		startFlow(t, "kafka", kafka.Address, broker.Address),
		startFlow(t, "yarder", broker.Address, kafka.Address),
	}
	mirrorMaker := newApplication(t, jars, "org.apache.kafka.connect.mirror.MirrorMaker")
	mirrorMaker.start(t, propertiesFile(t, mirrorMakerSettings(kafka.Address, broker.Address)))

	for _, flow := range flows {
		flow.checkGroupCanMove(t)
	}

	for range brokerKills {
		crashBroker(t, broker)
		for _, flow := range flows {
			flow.mirror.awaitProgress(t, flow.input)
		}
	}

	for _, flow := range flows {
		flow.checkGroupCanMove(t)
		flow.checkRetentionWasCopied(t)
		count := flow.input.stop(t)
		assert.Equal(t, numbers(count), flow.mirror.readAll(t, count), flow.mirror.topic)
	}
}

func mirrorMakerSettings(kafka, yarder string) map[string]string {
	return map[string]string{
		"clusters":                   "kafka,yarder",
		"kafka.bootstrap.servers":    kafka,
		"yarder.bootstrap.servers":   yarder,
		"kafka->yarder.enabled":      "true",
		"yarder->kafka.enabled":      "true",
		"topics":                     "orders",
		"sync.group.offsets.enabled": "true",

		// For exactly once, MirrorMaker's processes must be able to reach each other by REST.
		"kafka.exactly.once.source.support":   "enabled",
		"yarder.exactly.once.source.support":  "enabled",
		"kafka.consumer.isolation.level":      "read_committed",
		"yarder.consumer.isolation.level":     "read_committed",
		"dedicated.mode.enable.internal.rest": "true",
		"listeners":                           fmt.Sprintf("http://127.0.0.1:%d", servers.FreePort()),

		// The Kafka cluster has one node. Yarder would accept the defaults.
		"replication.factor":                    "1",
		"checkpoints.topic.replication.factor":  "1",
		"heartbeats.topic.replication.factor":   "1",
		"offset-syncs.topic.replication.factor": "1",
		"config.storage.replication.factor":     "1",
		"offset.storage.replication.factor":     "1",
		"status.storage.replication.factor":     "1",

		// These spare the test some waiting.
		"emit.checkpoints.interval.seconds":       "1",
		"sync.group.offsets.interval.seconds":     "1",
		"kafka.plugin.discovery":                  "service_load",
		"yarder.plugin.discovery":                 "service_load",
		"kafka.scheduled.rebalance.max.delay.ms":  "0",
		"yarder.scheduled.rebalance.max.delay.ms": "0",
	}
}

// A flow is one direction of the mirroring: the topic "orders" of one cluster, and its copy in the other.
type flow struct {
	input  *feed
	mirror *output
	source *kadm.Client
	// group is a consumer group of the source cluster.
	group string
	// translated is the group's offset in the other cluster, as it was last seen.
	translated int64
}

// ordersRetention is the retention.ms of the topics that are mirrored. It is not the default.
const ordersRetention = "86400000"

// startFlow creates the topic and the group in the cluster that MirrorMaker knows by this alias, and feeds the topic.
func startFlow(t *testing.T, alias, source, target string) *flow {
	t.Helper()
	admin := kadm.NewClient(connect(t, source))
	_, err := admin.CreateTopic(rig.Patient(t), 1, -1, map[string]*string{"retention.ms": new(ordersRetention)}, "orders")
	require.NoError(t, err)

	f := &flow{
		input:  feedTopic(t, source, "orders"),
		mirror: watchOutput(t, target, alias+".orders", recordValue),
		source: admin,
		group:  "billing-" + alias,
	}
	// MirrorMaker looks for groups when it starts, and then only every ten minutes.
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.NoError(c, f.commit(t.Context(), 0))
	})
	return f
}

// commit sets the group's offset in the source cluster, where each number is at the offset of the same value.
func (f *flow) commit(ctx context.Context, number int) error {
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, int64(number), -1)
	return f.source.CommitAllOffsets(ctx, f.group, offsets)
}

// checkGroupCanMove has the group keep up with the feed until its offset in the other cluster advances, and checks that it would
// skip no record there. MirrorMaker translates offsets by samples, so the group may have to read some records again.
func (f *flow) checkGroupCanMove(t *testing.T) {
	t.Helper()
	var next int
	rig.Eventually(t, func(c *assert.CollectT) {
		next = f.input.count()
		require.NoError(c, f.commit(t.Context(), next))
		offsets, err := f.mirror.admin.FetchOffsets(t.Context(), f.group)
		require.NoError(c, err)
		offset, _ := offsets.Lookup(f.mirror.topic, 0)
		require.Greater(c, offset.At, f.translated, "the offset of %s in %s", f.group, f.mirror.topic)
		f.translated = offset.At
	})

	consumer := f.mirror.newConsumer(t, kgo.ConsumeStartOffset(kgo.NewOffset().At(f.translated)))
	defer consumer.Close()
	fetches := consumer.PollRecords(rig.Patient(t), 1)
	require.NoError(t, fetches.Err())
	require.NotEmpty(t, fetches.Records())
	first, err := strconv.Atoi(recordValue(fetches.Records()[0]))
	require.NoError(t, err)
	assert.LessOrEqual(t, first, next, "the first number that %s would read from %s", f.group, f.mirror.topic)
}

// checkRetentionWasCopied checks that the copy of the topic has the setting that its source was created with.
func (f *flow) checkRetentionWasCopied(t *testing.T) {
	t.Helper()
	described, err := f.mirror.admin.DescribeTopicConfigs(rig.Patient(t), f.mirror.topic)
	require.NoError(t, err)
	require.Len(t, described, 1)
	settings := map[string]string{}
	for _, setting := range described[0].Configs {
		settings[setting.Key] = setting.MaybeValue()
	}
	assert.Equal(t, ordersRetention, settings["retention.ms"], f.mirror.topic)
}
