package migrate_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// A variant is one kind of Kafka cluster that is moved.
type variant struct {
	version string
	nodes   int
	// plugin is nil for a Kafka that does not tier.
	plugin func(*testing.T) plugin
}

func TestALoneKafkaMovesUnderLoadAndKills(t *testing.T) {
	t.Parallel()
	runMove(t, variant{version: servers.KafkaVersion, nodes: 1, plugin: yardersPlugin})
}

// The topics of a move. Those of history are tiered if Kafka can tier, and "late" is created during the move.
var (
	historyTopics   = []string{"events", "payments"}
	plainTopics     = []string{"orders", "late", "numbers", "counts", streamsRepartition}
	compactedTopics = []string{"accounts", streamsChangelog}
	// uncleanedTopics must be copied byte for byte.
	uncleanedTopics = slices.Concat(historyTopics, plainTopics)
	movedTopics     = slices.Concat(uncleanedTopics, compactedTopics)
)

// javaGroup reads "orders" with Kafka's own consumer.
const javaGroup = "java"

// A move is the state of one run, whose steps runMove lists.
type move struct {
	variant
	source *sourceCluster
	yarder *rig.Cluster
	// brokers are Yarder's addresses, and admin is its client.
	brokers string
	admin   *kadm.Client

	java         javaApplications
	streams      *servers.Process
	writers      map[string]*writer
	transactions []*loop
	repeaters    []*repeater
	groups       []*liveGroup

	// These are what Kafka held and had served by its end.
	readByJava []string
	logs       map[partition]partitionLog
	lastValues map[string]keyedValue
	offsets    map[string]kadm.Offsets
}

func runMove(t *testing.T, v variant) {
	m := &move{variant: v}
	steps := []struct {
		name string
		run  func(*testing.T)
	}{
		{"start the clusters", m.startClusters},
		{"start the applications", m.startApplications},
		{"make a history", m.makeHistory},
		{"start the migration", m.startMigration},
		{"change the topics", m.changeTopics},
		{"kill brokers and leaders", m.killBrokersAndLeaders},
		{"stop the consumers", m.stopConsumers},
		{"cut over", m.cutOver},
		{"destroy Kafka", m.destroyKafka},
		{"check the records", m.checkRecords},
		{"check the groups", m.checkGroups},
		{"check the producers", m.checkProducers},
		{"check Streams", m.checkStreams},
	}
	// These are not subtests, because what one step starts must outlive it.
	for _, step := range steps {
		started := time.Now()
		step.run(t)
		t.Logf("%s: %.1f s", step.name, time.Since(started).Seconds())
	}
}

func (m *move) startClusters(t *testing.T) {
	m.yarder = rig.NewCluster(t, rig.Fake, rig.NewDatabase(t)).Grow("", "")
	m.brokers = strings.Join(m.yarder.Addresses(), ",")
	m.admin = adminOf(t, m.brokers)

	var tiering plugin
	if m.plugin != nil {
		tiering = m.plugin(t)
	}
	m.source = startSourceCluster(t, m.version, m.nodes, tiering)
	m.java = compileJavaApplications(t)
}

func (m *move) startApplications(t *testing.T) {
	kafka := m.source.Brokers()
	history := []string{"segment.ms=2000", "retention.ms=-1"}
	if m.plugin != nil {
		history = append(history, "remote.storage.enable=true", "local.retention.bytes=1", "file.delete.delay.ms=100")
	}
	for _, topic := range historyTopics {
		createTopic(t, kafka, topic, 2, history...)
	}
	createTopic(t, kafka, "accounts", 2, "cleanup.policy=compact", "segment.ms=1000", "min.cleanable.dirty.ratio=0.01")
	for _, topic := range []string{"orders", "numbers", "counts"} {
		createTopic(t, kafka, topic, 2)
	}

	m.streams = m.java.startStreams(t, kafka)
	m.writers = map[string]*writer{
		"events":   startWriter(t, kafka, "events", "none", textRecord),
		"orders":   startWriter(t, kafka, "orders", "zstd", textRecord),
		"accounts": startWriter(t, kafka, "accounts", "gzip", updateRecord),
		"numbers":  startWriter(t, kafka, "numbers", "lz4", numberRecord),
	}
	m.transactions = []*loop{
		startTransactions(t, kafka, "payments", "first"),
		startTransactions(t, kafka, "payments", "second"),
	}
	m.groups = []*liveGroup{
		startGroup(t, kafka, "shipping", "orders"),
		startGroup(t, kafka, "billing", "payments"),
	}
	if m.version == servers.KafkaVersion {
		m.groups = append(m.groups, startGroup(t, kafka, "consumer-protocol", "events", kgo.ServerSideBalancer()))
	}
}

// makeHistory waits until Kafka has logs with several leader epochs, has cleaned some, and has others only in its bucket.
func (m *move) makeHistory(t *testing.T) {
	kafka := m.source.Brokers()
	// Where Kafka tiers, this producer is known only from the snapshot in a tiered segment.
	early := startRepeater(t, kafka, "events")
	m.repeaters = append(m.repeaters, early)
	m.source.changeLeader(t, "events")
	m.source.changeLeader(t, "payments")

	awaitCounts(t, kafka, 1)
	awaitCleaned(t, kafka, "accounts")
	if m.plugin != nil {
		m.source.awaitOnlyTiered(t, partition{topic: "events"}, early.offset)
		m.source.awaitOnlyTiered(t, partition{topic: "payments"}, 0)
	}

	// Kafka goes on tiering during the move, at a pace that leaves the processors to the rest.
	for _, topic := range historyTopics {
		setTopicSetting(t, m.source.admin, topic, "segment.ms", "10000")
	}
}

func (m *move) startMigration(t *testing.T) {
	args := []string{"start", "--source", m.source.witness.brokers(), "--topics", ".*"}
	if m.plugin != nil {
		args = append(args, "--kafka-config", m.source.Nodes[0].Properties())
	}
	migrate(t, 0, m.brokers, args...)
}

// changedRetention is the retention.ms that "orders" gets during the move.
const changedRetention = "86400000"

func (m *move) changeTopics(t *testing.T) {
	// A change to "orders" before Yarder has seen it would test nothing. And the history must be adopted before the kills,
	// after which Kafka itself may have forgotten a producer or an abort of its tiered segments.
	for _, topic := range append([]string{"orders"}, historyTopics...) {
		awaitTopic(t, m.brokers, topic, func(c *assert.CollectT, status migration.TopicStatus) {
			assert.Equal(c, migration.Following, status.State)
		})
	}

	createTopic(t, m.source.Brokers(), "late", 1)
	m.writers["late"] = startWriter(t, m.source.Brokers(), "late", "snappy", numberRecord)
	grown, err := m.source.admin.UpdatePartitions(rig.Patient(t), 3, "orders")
	require.NoError(t, err)
	require.NoError(t, grown.Error())
	setTopicSetting(t, m.source.admin, "orders", "retention.ms", changedRetention)
}

// killBrokersAndLeaders kills each of Yarder's brokers in turn, and with each the leader of one of Kafka's partitions.
func (m *move) killBrokersAndLeaders(t *testing.T) {
	for i, topic := range []string{"payments", "orders"} {
		broker := m.yarder.Brokers[i]
		broker.Kill()

		switch {
		case m.nodes > 1:
			m.source.awaitInSync(t)
			leader := m.source.leaderOf(t, topic)
			leader.Kill()
			m.awaitProgress(t)
			require.NoError(t, leader.Restart(t.Context()))
		case i == 0:
			// Nothing is written while a lone node is down, so once is enough.
			m.source.Nodes[0].Kill()
			require.NoError(t, m.source.Nodes[0].Restart(t.Context()))
		}

		m.awaitProgress(t)
		require.NoError(t, broker.Start(t.Context()))
	}
}

// awaitProgress waits until Yarder has copied, of each partition that the test writes to, a record that Kafka has yet to get.
func (m *move) awaitProgress(t *testing.T) {
	t.Helper()
	topics := append(slices.Collect(maps.Keys(m.writers)), "payments")
	var before map[partition]int64
	rig.Eventually(t, func(c *assert.CollectT) { before = highWatermarks(t.Context(), c, m.source.admin, topics...) })
	rig.Eventually(t, func(c *assert.CollectT) {
		copied := highWatermarks(t.Context(), c, m.admin, topics...)
		for p, end := range before {
			assert.Greater(c, copied[p], end, "the end of %v in Yarder", p)
		}
	})
}

// stopConsumers stops them while the producers go on, so that each has records left to read in Yarder.
func (m *move) stopConsumers(t *testing.T) {
	kafka := m.source.Brokers()
	m.readByJava = m.java.readToTheEnd(t, kafka, javaGroup, "orders", "earliest")
	m.streams.Stop(rig.Patience)
	for _, group := range m.groups {
		group.leave(t)
	}
	// All transactions from now on might be aborted.
	produceNumbers(t, kafka, "payments", 0, 1)
	m.awaitProgress(t)
}

func (m *move) cutOver(t *testing.T) {
	kafka := m.source.Brokers()
	early := workload.Batch{Values: workload.Numbers(0, 1), Producer: -1}
	answer := produceOnce(t.Context(), t, connect(t, m.brokers), "orders", early)
	require.ErrorIs(t, kerr.ErrorForCode(answer.ErrorCode), kerr.NotEnoughReplicas, "Yarder's answer to a producer that comes early")

	// Yarder begins to clean a topic at its cut-over, so a compacted one is compared before that.
	m.writers["accounts"].stop(t)
	assertCompactedCopy(t, kafka, m.brokers, "accounts", m.writers["accounts"])
	delete(m.writers, "accounts")

	command := servers.YarderCommand("migrate", "finish", "--topics", ".*", "--timeout", "100s", "--brokers", m.brokers)
	finish, err := servers.Start(command, filepath.Join(t.TempDir(), "finish.log"))
	require.NoError(t, err)
	t.Cleanup(finish.Kill)

	m.repeaters = append(m.repeaters, startRepeater(t, kafka, "orders"))
	for _, w := range m.writers {
		w.stop(t)
	}
	for _, transactions := range m.transactions {
		transactions.stop(t)
	}
	rig.Await(t, finish.Ended())
	require.Zero(t, finish.ExitCode(), finish.Log())
}

func (m *move) groupNames() []string {
	names := []string{javaGroup, streamsGroup}
	for _, group := range m.groups {
		names = append(names, group.name)
	}
	return names
}

func (m *move) destroyKafka(t *testing.T) {
	m.logs = readLogs(t, m.source.Brokers(), uncleanedTopics...)
	hideAborted(t, m.logs)
	m.lastValues = lastValues(readLogs(t, m.source.Brokers(), compactedTopics...))
	m.offsets = committedOffsets(t, m.source.admin, m.groupNames()...)

	var names []string
	for _, status := range migrations(t, m.brokers)[0].Topics {
		names = append(names, status.Name)
		assert.Equal(t, migration.CutOver, status.State, status.Name)
		assert.Empty(t, status.Problem, status.Name)
		assert.Zero(t, status.StrayOffsets, status.Name)
		adopted := m.plugin != nil && slices.Contains(historyTopics, status.Name)
		assert.Equal(t, adopted, status.AdoptedBytes > 0, "%s has %d adopted bytes", status.Name, status.AdoptedBytes)
	}
	assert.ElementsMatch(t, movedTopics, names)

	m.source.destroy(t)
	m.source.witness.assertOnlyRead(t)

	// Nothing that the checks read may come from a broker's memory of the source.
	for _, broker := range m.yarder.Brokers {
		broker.Kill()
		require.NoError(t, broker.Start(t.Context()))
	}
}

// hideAborted takes what read_committed must give from the markers in Kafka's logs. After a kill, Kafka itself
// now and then gives such a consumer an aborted transaction's records of a tiered topic. Yarder must not.
func hideAborted(t *testing.T, logs map[partition]partitionLog) {
	for p, log := range logs {
		committed := log.uncommitted.withoutAborted()
		assertIncludes(t, log.committed.records, committed, fmt.Sprint("Kafka's committed records of ", p))
		if surplus := len(log.committed.records) - len(committed); surplus > 0 {
			t.Logf("Kafka gives %d aborted records of %v with read_committed", surplus, p)
		}
		log.committed.records = committed
		logs[p] = log
	}
}

func (m *move) checkRecords(t *testing.T) {
	payments := m.logs[partition{topic: "payments"}]
	require.Less(t, len(payments.committed.records), len(payments.uncommitted.records), "no transaction was aborted")

	logs := readLogs(t, m.brokers, uncleanedTopics...)
	assertSameLogs(t, m.logs, logs)
	for _, w := range m.writers {
		w.assertAcknowledgedAreIn(t, logs)
	}
	assert.Equal(t, m.lastValues, lastValues(readLogs(t, m.brokers, compactedTopics...)))

	assert.Equal(t, changedRetention, topicSetting(t, m.admin, "orders", "retention.ms"))
	assert.Equal(t, "compact", topicSetting(t, m.admin, "accounts", "cleanup.policy"))
}

func (m *move) checkGroups(t *testing.T) {
	assert.Equal(t, m.offsets, committedOffsets(t, m.admin, m.groupNames()...))
	for _, group := range m.groups {
		group.assertResumes(t, m.brokers, m.logs)
	}

	// Kafka's consumer asks the leader where the epoch of its committed offset ends, and fails if the answer is too early.
	require.Positive(t, m.offsets[javaGroup]["orders"][0].LeaderEpoch)
	rest := m.java.readToTheEnd(t, m.brokers, javaGroup, "orders", "none")
	require.NotEmpty(t, rest)
	var all []string
	for p, log := range m.logs {
		if p.topic != "orders" {
			continue
		}
		for offset := range log.committed.records {
			all = append(all, fmt.Sprint(p.number, "/", offset))
		}
	}
	read := slices.Concat(m.readByJava, rest)
	assert.Equal(t, slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(read)))
}

func (m *move) checkProducers(t *testing.T) {
	for _, r := range m.repeaters {
		r.assertGoesOn(t, m.brokers)
	}

	var highest int64
	for _, log := range m.logs {
		for _, r := range log.uncommitted.records {
			highest = max(highest, r.Producer)
		}
	}
	assert.Greater(t, newProducerID(t, connect(t, m.brokers)), highest, "a new producer's id")
}

func (m *move) checkStreams(t *testing.T) {
	m.java.loseStateOfOneTask(t)
	streams := m.java.startStreams(t, m.brokers)

	const more = 100
	total := len(m.writers["numbers"].acknowledged)
	var records []*kgo.Record
	for range more {
		records = append(records, numberRecord(total))
		total++
	}
	producer := connect(t, m.brokers, kgo.DefaultProduceTopic("numbers"))
	require.NoError(t, producer.ProduceSync(rig.Patient(t), records...).FirstErr())

	awaitCounts(t, m.brokers, total)
	streams.Stop(rig.Patience)
	assertCountedOnce(t, readLogs(t, m.brokers, "counts"), total)
}
