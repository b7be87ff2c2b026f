package kafka_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestKafkaTiersAndServesEveryForm(t *testing.T) {
	t.Parallel()
	forms := rig.Forms(t)
	// One form uses the S3 server that needs no installing, so that `make test` runs it.
	for form, server := range map[string]rig.Server{"plain": rig.Fake, "compressed": rig.Seaweed, "encrypted": rig.Seaweed} {
		t.Run(form, func(t *testing.T) {
			store := rig.NewStore(t, server)
			broker := rig.StartKafka(t, servers.KafkaConfig{}, store.Settings(t, forms[form]))
			topic := newTopic(t, broker, "orders", 1, 10*mib)
			tier(t, topic, 22*mib)

			t.Run("every record comes back", func(t *testing.T) {
				require.NoError(t, topic.Verify(rig.Patient(t)))
				assert.NotEmpty(t, store.Proxy.Seen(faultproxy.Is(faultproxy.Get), faultproxy.KeyHas(".log")))
				object, err := store.Read(t.Context(), store.Objects(t, faultproxy.KeyHas(".log"))[0])
				require.NoError(t, err)
				assert.Equal(t, form == "plain", bytes.Contains(object, topic.Record(0, 1).Value), "the object shows its records")
				assert.Equal(t, form == "compressed", len(object) < 5*mib, "the object is smaller than its segment")
			})
			t.Run("timestamps are looked up", func(t *testing.T) {
				for _, offset := range []int64{0, 7, 1500} {
					timestamp := topic.Record(0, offset).Timestamp.UnixMilli()
					found, err := topic.Admin.ListOffsetsAfterMilli(rig.Patient(t), timestamp, topic.Name)
					require.NoError(t, err)
					require.NoError(t, found.Error())
					assert.Equal(t, offset, found[topic.Name][0].Offset)
				}
			})
			t.Run("aborted transactions stay unseen", func(t *testing.T) { testTransactions(t, broker) })
			t.Run("retention empties the bucket", func(t *testing.T) {
				require.NotEmpty(t, store.Objects(t, faultproxy.KeyHas("payments-")))
				expire := []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}
				_, err := topic.Admin.AlterTopicConfigs(rig.Patient(t), expire, "payments")
				require.NoError(t, err)
				rig.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, store.Objects(t, faultproxy.KeyHas("payments-"))) })
			})
			t.Run("deleting a topic empties the bucket", func(t *testing.T) {
				doomed := newTopic(t, broker, "doomed", 1, mib)
				tier(t, doomed, 3*mib)
				require.NotEmpty(t, store.Objects(t, faultproxy.KeyHas("doomed-")))
				_, err := topic.Admin.DeleteTopic(rig.Patient(t), doomed.Name)
				require.NoError(t, err)
				rig.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, store.Objects(t, faultproxy.KeyHas("doomed-"))) })
			})
			t.Run("an empty broker rebuilds from the bucket", func(t *testing.T) {
				second := rig.StartKafka(t, servers.KafkaConfig{Join: broker}, store.Settings(t, forms[form]))
				testRebuild(t, topic, second)
			})

			store.AwaitNoUploads(t)
			assert.Empty(t, rig.Lines(broker.Process, "ERROR "))
		})
	}
}

// testTransactions commits every other transaction. Each is larger than half a
// segment, so some are aborted in a later segment than they began in.
func testTransactions(t *testing.T, broker *servers.Kafka) {
	topic := newTopic(t, broker, "payments", 1, mib)
	producer, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.TransactionalID("payer"),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(128<<10))
	require.NoError(t, err)
	defer producer.Close()

	var committed []int64
	for transaction := range 9 {
		commit := transaction%2 == 0
		require.NoError(t, producer.BeginTransaction())
		var records []*kgo.Record
		for range 70 {
			records = append(records, topic.Record(0, 0))
		}
		require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())
		require.NoError(t, producer.EndTransaction(rig.Patient(t), kgo.TransactionEndTry(commit)))
		for _, record := range records {
			if commit {
				committed = append(committed, record.Offset)
			}
		}
	}
	require.NoError(t, topic.AwaitTiered(rig.Patient(t)))

	consumer, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.ConsumeTopics(topic.Name),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	require.NoError(t, err)
	defer consumer.Close()
	var seen []int64
	ctx := rig.Patient(t)
	lastCommitted := committed[len(committed)-1]
	for len(seen) == 0 || seen[len(seen)-1] < lastCommitted {
		fetches := consumer.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { seen = append(seen, r.Offset) })
	}
	assert.Equal(t, committed, seen)
}

// testRebuild moves the partition to a new broker, which must take the tiered offsets from the bucket and not from the leader.
func testRebuild(t *testing.T, topic *workload.Topic, second *servers.Kafka) {
	assign := func(replicas ...int32) {
		var move kadm.AlterPartitionAssignmentsReq
		move.Assign(topic.Name, 0, replicas)
		moved, err := topic.Admin.AlterPartitionAssignments(rig.Patient(t), move)
		require.NoError(t, err)
		require.NoError(t, moved.Error())
		rig.Eventually(t, func(c *assert.CollectT) {
			topics, err := topic.Admin.ListTopics(t.Context(), topic.Name)
			require.NoError(c, err)
			assert.ElementsMatch(c, replicas, topics[topic.Name].Partitions[0].ISR)
		})
	}

	assign(1, 2)
	assert.Positive(t, topic.LocalSegments(second, 0)[0], "the new replica copied the whole log from the leader")
	assign(2)
	require.NoError(t, topic.Verify(rig.Patient(t)))
}

func TestTheSameJarWorksOnOtherKafkaReleases(t *testing.T) {
	t.Parallel()
	for _, version := range []string{servers.OldestKafka, servers.NewestKafka} {
		t.Run(version, func(t *testing.T) {
			store := rig.NewStore(t, rig.Seaweed)
			broker := rig.StartKafka(t, servers.KafkaConfig{Version: version}, store.Settings(t))
			require.Contains(t, broker.Log(), "Kafka version: "+version)
			topic := newTopic(t, broker, "orders", 1, mib)
			tier(t, topic, 4*mib)
			require.NoError(t, topic.Verify(rig.Patient(t)))
			_, err := topic.Admin.DeleteTopic(rig.Patient(t), topic.Name)
			require.NoError(t, err)
			rig.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, store.Objects(t)) })

			broker.Stop(rig.Patience)
			assert.True(t, strings.Contains(broker.Log(), "shut down completed"), "the broker did not stop cleanly")
			assert.Empty(t, rig.Lines(broker.Process, "ERROR "))
		})
	}
}
