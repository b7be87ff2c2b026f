//go:build migrate

package migrate_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// followTopic starts a lone broker that migrates one topic, and waits until it has copied what is there.
func followTopic(t *testing.T, source, topic string, flags ...string) *servers.Yarder {
	t.Helper()
	broker := rig.Serve(t)
	migrate(t, 0, broker.Address, append([]string{"start", "--source", source, "--topics", topic}, flags...)...)
	awaitCopied(t, source, broker.Address, topic)
	return broker
}

// assertFinishesWithSameLog cuts a topic over, and compares it with the source's.
func assertFinishesWithSameLog(t *testing.T, source string, broker *servers.Yarder, topic string) {
	t.Helper()
	migrate(t, 0, broker.Address, "finish", "--topics", topic)
	assertSameLogs(t, readLogs(t, source, topic), readLogs(t, broker.Address, topic))
}

// assertStopped checks that a topic is no longer followed, that it has what it had before, and that it is not cut over unasked.
func assertStopped(t *testing.T, broker *servers.Yarder, topic string, before map[partition]partitionLog) {
	t.Helper()
	var problem string
	awaitTopic(t, broker.Address, topic, func(c *assert.CollectT, status migration.TopicStatus) {
		require.Equal(c, migration.Stopped, status.State)
		problem = status.Problem
	})
	t.Log(problem)
	require.NotEmpty(t, problem)
	assert.Contains(t, migrate(t, 1, broker.Address, "finish", "--topics", topic), problem)
	assertSameLogs(t, before, readLogs(t, broker.Address, topic))
}

// assertCanStartAgain takes the way out of a stopped topic that ends with the source's present log.
func assertCanStartAgain(t *testing.T, source string, broker *servers.Yarder, topic string) {
	t.Helper()
	migrate(t, 0, broker.Address, "abort", "--topics", topic)
	migrate(t, 0, broker.Address, "start", "--source", source, "--topics", topic)
	assertFinishesWithSameLog(t, source, broker, topic)
}

func TestAnUncleanElectionStopsTheCopiesThatItContradicts(t *testing.T) {
	node := servers.KafkaConfig{}
	kafka := rig.StartKafkaCluster(t, node, node, node)
	// Node 1 has no replica, so it can always be asked.
	source := kafka.Node(1).Address
	leader, follower := kafka.Node(2), kafka.Node(3)
	admin := adminOf(t, source)
	createTopic(t, source, "orders", 1, "unclean.leader.election.enable=true", "min.insync.replicas=1")
	produceNumbers(t, source, "orders", 0, 100)
	rig.Lead(t, admin, "orders", 2, 3)

	// This broker never sees the records that are lost.
	unaware := followTopic(t, source, "orders")
	unaware.Kill()

	follower.Kill()
	produceNumbers(t, source, "orders", 100, 50)
	// One broker sees the log become shorter. The other comes back only when it is longer than before.
	watching := followTopic(t, source, "orders")
	absent := followTopic(t, source, "orders")
	absent.Kill()
	before := readLogs(t, source, "orders")

	leader.Kill()
	require.NoError(t, follower.Restart(t.Context()))
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.EqualValues(c, 100, highWatermarks(t.Context(), c, admin, "orders")[partition{topic: "orders"}])
	})
	assertStopped(t, watching, "orders", before)

	require.EqualValues(t, 100, produceNumbers(t, source, "orders", 1000, 80))
	require.NoError(t, absent.Start(t.Context()))
	assertStopped(t, absent, "orders", before)
	assertCanStartAgain(t, source, absent, "orders")

	require.NoError(t, unaware.Start(t.Context()))
	assertFinishesWithSameLog(t, source, unaware, "orders")

	// The other way out keeps what the source has lost.
	migrate(t, 0, watching.Address, "finish", "--topics", "orders", "--force")
	assertSameLogs(t, before, readLogs(t, watching.Address, "orders"))
	assert.EqualValues(t, 150, produceNumbers(t, watching.Address, "orders", 150, 1))
}

func TestWhatHappensToTheSourceIsNoticed(t *testing.T) {
	source := startKafka(t, servers.KafkaConfig{Settings: map[string]string{"auto.create.topics.enable": "false"}}).Address
	admin := adminOf(t, source)

	t.Run("a topic is made anew under the same name", func(t *testing.T) {
		createTopic(t, source, "anew", 1)
		produceNumbers(t, source, "anew", 0, 100)
		watching := followTopic(t, source, "anew")
		absent := followTopic(t, source, "anew")
		absent.Kill()
		before := readLogs(t, source, "anew")

		// The new log has the same leader epoch, and a batch that begins where the copy ends.
		_, err := admin.DeleteTopic(rig.Patient(t), "anew")
		require.NoError(t, err)
		createTopic(t, source, "anew", 1)
		produceNumbers(t, source, "anew", 1000, 100)
		produceNumbers(t, source, "anew", 1100, 100)

		require.NoError(t, absent.Start(t.Context()))
		for _, broker := range []*servers.Yarder{watching, absent} {
			assertStopped(t, broker, "anew", before)
			assertCanStartAgain(t, source, broker, "anew")
		}
	})

	t.Run("records are deleted before the start and behind the copy", func(t *testing.T) {
		createTopic(t, source, "behind", 1)
		produceNumbers(t, source, "behind", 0, 100)
		produceNumbers(t, source, "behind", 100, 100)
		deleteRecordsBefore(t, admin, "behind", 30)
		broker := followTopic(t, source, "behind")
		assertSameLogs(t, readLogs(t, source, "behind"), readLogs(t, broker.Address, "behind"))

		deleteRecordsBefore(t, admin, "behind", 150)
		client := connect(t, broker.Address)
		want := readLogs(t, source, "behind")
		rig.Eventually(t, func(c *assert.CollectT) { assertSameLogs(c, want, tryReadLogs(t.Context(), c, client, "behind")) })
		assert.Empty(t, migrations(t, broker.Address)[0].Topics[0].Warning, "nothing was missed")
		assertFinishesWithSameLog(t, source, broker, "behind")
	})

	t.Run("records are deleted before they are copied", func(t *testing.T) {
		createTopic(t, source, "ahead", 1)
		produceNumbers(t, source, "ahead", 0, 100)
		broker := followTopic(t, source, "ahead")
		broker.Kill()
		produceNumbers(t, source, "ahead", 100, 100)
		produceNumbers(t, source, "ahead", 200, 100)
		deleteRecordsBefore(t, admin, "ahead", 250)

		require.NoError(t, broker.Start(t.Context()))
		awaitTopic(t, broker.Address, "ahead", func(c *assert.CollectT, status migration.TopicStatus) {
			assert.Equal(c, migration.Following, status.State)
			assert.Contains(c, status.Warning, "deleted")
		})
		assertFinishesWithSameLog(t, source, broker, "ahead")
	})

	t.Run("a producer writes after the cut-over", func(t *testing.T) {
		createTopic(t, source, "stray", 1)
		produceNumbers(t, source, "stray", 0, 100)
		broker := followTopic(t, source, "stray")
		assertFinishesWithSameLog(t, source, broker, "stray")
		produceNumbers(t, broker.Address, "stray", 100, 10)
		before := readLogs(t, broker.Address, "stray")

		produceNumbers(t, source, "stray", 1000, 3)
		awaitTopic(t, broker.Address, "stray", func(c *assert.CollectT, status migration.TopicStatus) {
			assert.Equal(c, migration.CutOver, status.State)
			assert.EqualValues(c, 3, status.StrayOffsets)
		})
		rig.Eventually(t, func(c *assert.CollectT) {
			stray, err := servers.Metric(t.Context(), broker.HTTP, `yarder_migration_stray_offsets.*`)
			require.NoError(c, err)
			assert.EqualValues(c, 3, stray)
		})
		assertSameLogs(t, before, readLogs(t, broker.Address, "stray"))
	})
}

func deleteRecordsBefore(t *testing.T, admin *kadm.Client, topic string, offset int64) {
	t.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	deleted, err := admin.DeleteRecords(rig.Patient(t), offsets)
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
}
