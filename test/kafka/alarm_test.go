package kafka_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// startWatched starts a broker whose plugin can ask Kafka about topics, and returns its daemon's HTTP address too.
func startWatched(t *testing.T, config servers.KafkaConfig, store *rig.Store, threshold time.Duration) (*servers.Kafka, string) {
	config.Port = servers.FreePort()
	http := fmt.Sprint("127.0.0.1:", servers.FreePort())
	return rig.StartKafka(t, config, store.Settings(t, map[string]string{
		"yarder.stall.threshold.ms":      fmt.Sprint(threshold.Milliseconds()),
		"yarder.http.address":            http,
		"yarder.kafka.bootstrap.servers": fmt.Sprint("127.0.0.1:", config.Port),
	})), http
}

func TestTheAlarmNamesAPartitionWhoseCopyTaskIsDead(t *testing.T) {
	t.Parallel()
	store, agent := rig.NewStore(t, rig.Seaweed), jvm.NewAgent(t)
	broker, http := startWatched(t, servers.KafkaConfig{JVM: []string{agent.Option}}, store, 8*time.Second)
	dead := newTopic(t, broker, "dead", 1, mib)
	paused := newTopic(t, broker, "paused", 1, mib)
	open := newTopic(t, broker, "open", 1, mib)
	for _, topic := range []*workload.Topic{dead, paused, open} {
		tier(t, topic, 2*mib)
	}

	// Two topics stop tiering for good reasons: one has copying switched off, and the other an open transaction.
	_, err := paused.Admin.AlterTopicConfigs(rig.Patient(t), []kadm.AlterConfig{
		{Name: "remote.log.copy.disable", Value: new("true")}, {Name: "local.retention.bytes", Value: new("-2")},
	}, paused.Name)
	require.NoError(t, err)
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.TransactionalID("x"), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(t, err)
	defer producer.Close()
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(rig.Patient(t), open.Record(0, 0)).FirstErr())
	require.NoError(t, open.Produce(rig.Patient(t), 3*mib))
	require.NoError(t, paused.Produce(rig.Patient(t), 3*mib))

	// The third stops because an Error ends its copy task.
	agent.Throw(t, "OutOfMemoryError", jvm.BeforeCopy, 1)
	require.NoError(t, dead.Produce(rig.Patient(t), 3*mib))
	rig.AwaitLines(t, broker.Process, 1, "WARN tiering has stalled", "partition=dead-0", "leadership")
	assert.Equal(t, rig.Lines(broker.Process, "has stalled"), rig.Lines(broker.Process, "has stalled", "dead-0"))
	for series, want := range map[string]float64{
		`stalled\{.*"dead"\}`:  1,
		`stalled\{.*\}`:        1,
		`behind\{.*"paused"\}`: 1,
		`behind\{.*"open"\}`:   0,
	} {
		got, err := servers.Metric(t.Context(), http, "yarder_tier_partition_"+series)
		require.NoError(t, err)
		assert.Equal(t, want, got, series)
	}
}

func TestAHealthyClusterWithLeaderChangesRaisesNoAlarm(t *testing.T) {
	const threshold = 20 * time.Second
	store := rig.NewStore(t, rig.Seaweed)
	// Brokers are indexed by their ids, which begin at 1. Each joins the one before it.
	brokers := []*servers.Kafka{nil}
	var pages []string
	for range 3 {
		broker, http := startWatched(t, servers.KafkaConfig{Join: brokers[len(brokers)-1]}, store, threshold)
		brokers = append(brokers, broker)
		pages = append(pages, http)
	}
	topic := newTopic(t, brokers[1], "orders", 1, mib)

	// Every replica keeps its segments, so a new leader finds some on its disk that another has tiered.
	keepLocal := []kadm.AlterConfig{{Name: "local.retention.bytes", Value: new("-2")}}
	_, err := topic.Admin.AlterTopicConfigs(rig.Patient(t), keepLocal, topic.Name)
	require.NoError(t, err)
	for round, replicas := range [][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}, {1, 2, 3}} {
		rig.Lead(t, topic.Admin, topic.Name, replicas...)
		if round < 3 { // The last leader stays idle.
			require.NoError(t, topic.Produce(rig.Patient(t), 3*mib))
			rig.AwaitLines(t, brokers[replicas[0]].Process, 2, "copy finished")
		}
	}

	time.Sleep(threshold * 5 / 4)
	for i, http := range pages {
		assert.Empty(t, rig.Lines(brokers[i+1].Process, "tiering "))
		_, status, err := servers.Get(t.Context(), http, "/status")
		require.NoError(t, err)
		assert.Equal(t, i == 0, strings.Contains(status, `"state": "ok"`), "only the leader watches it: %s", status)
	}
}
