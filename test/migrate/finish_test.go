//go:build migrate

package migrate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// refusedFinish runs `migrate finish` until its timeout, checks that the topic is still followed, and returns what was printed.
func refusedFinish(t *testing.T, broker *servers.Yarder, topic string) string {
	t.Helper()
	output := migrate(t, 1, broker.Address, "finish", "--topics", topic, "--timeout", "8s")
	t.Log(output)
	assert.Equal(t, migration.Following, migrations(t, broker.Address)[0].Topics[0].State)
	return output
}

func TestFinishRefusesAndSaysWhy(t *testing.T) {
	kafka := startSourceCluster(t, servers.KafkaVersion, 1, yardersPlugin(t))
	source := kafka.Brokers()

	t.Run("a producer still writes", func(t *testing.T) {
		createTopic(t, source, "busy", 1)
		produceNumbers(t, source, "busy", 0, 10)
		broker := followTopic(t, source, "busy")
		busy := startWriter(t, source, "busy", "none", numberRecord)

		output := refusedFinish(t, broker, "busy")
		busy.stop(t)
		assert.Regexp(t, fmt.Sprintf(`producer.*\b%d\b`, busy.acknowledged[0].ProducerID), output)
		assertFinishesWithSameLog(t, source, broker, "busy")
	})

	t.Run("a transaction is open", func(t *testing.T) {
		createTopic(t, source, "undecided", 1)
		producer := connect(t, source, kgo.TransactionalID("slow-payer"), kgo.DefaultProduceTopic("undecided"),
			kgo.TransactionTimeout(rig.Patience))
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(rig.Patient(t), numberRecord(0), numberRecord(1)).FirstErr())
		broker := followTopic(t, source, "undecided")
		// Yarder's consumers do not see the open transaction either.
		assertSameLogs(t, readLogs(t, source, "undecided"), readLogs(t, broker.Address, "undecided"))

		assert.Contains(t, refusedFinish(t, broker, "undecided"), "slow-payer")
		require.NoError(t, producer.EndTransaction(rig.Patient(t), kgo.TryAbort))
		assertFinishesWithSameLog(t, source, broker, "undecided")
	})

	t.Run("Kafka's retention would delete adopted segments", func(t *testing.T) {
		const week = "604800000"
		createTopic(t, source, "adopted", 1, "retention.ms="+week,
			"segment.ms=1000", "remote.storage.enable=true", "local.retention.bytes=1", "file.delete.delay.ms=100")
		history := startWriter(t, source, "adopted", "none", textRecord)
		kafka.awaitOnlyTiered(t, partition{topic: "adopted"}, 0)
		history.stop(t)
		broker := followTopic(t, source, "adopted", "--kafka-config", kafka.Nodes[0].Properties())

		assert.Contains(t, refusedFinish(t, broker, "adopted"), "retention.ms")
		setTopicSetting(t, kafka.admin, "adopted", "retention.ms", "-1")
		assertFinishesWithSameLog(t, source, broker, "adopted")
		assert.Equal(t, week, topicSetting(t, adminOf(t, broker.Address), "adopted", "retention.ms"), "Yarder's own retention")
	})
}
