package migrate_test

// These tests have another Yarder as the source, which starts in a moment and can be put back to an earlier state.

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/migration"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

// A pair is a source with ten records in the topic orders, and a broker that has copied them.
type pair struct {
	*testing.T
	source, target *servers.Yarder
}

func newPair(t *testing.T, targetFlags ...string) pair {
	t.Parallel()
	p := pair{T: t, source: rig.Serve(t), target: rig.Serve(t, targetFlags...)}
	createTopic(t, p.source.Address, "orders", 1)
	produceNumbers(t, p.source.Address, "orders", 0, 10)
	p.start()
	return p
}

func (p pair) start() {
	p.migrate(0, "start", "--source", p.source.Address, "--topics", "orders.*")
	p.awaitCopy()
}

func (p pair) migrate(status int, args ...string) string {
	return migrate(p, status, p.target.Address, args...)
}

func (p pair) awaitCopy() { awaitCopied(p.T, p.source.Address, p.target.Address, "orders") }

func (p pair) logs(of *servers.Yarder) map[partition]partitionLog {
	return readLogs(p.T, of.Address, "orders")
}

func (p pair) awaitStopped(cause string) {
	awaitTopic(p.T, p.target.Address, "orders", func(c *assert.CollectT, status migration.TopicStatus) {
		assert.Equal(c, migration.Stopped, status.State)
		assert.Contains(c, status.Problem, cause)
	})
}

// begin writes a record in a transaction that it leaves open.
func (p pair) begin(transactionalID string) *kgo.Client {
	client := connect(p.T, p.source.Address, kgo.TransactionalID(transactionalID), kgo.TransactionTimeout(10*time.Minute))
	require.NoError(p, client.BeginTransaction())
	require.NoError(p, client.ProduceSync(rig.Patient(p), &kgo.Record{Topic: "orders", Value: []byte(transactionalID)}).FirstErr())
	return client
}

func (p pair) commit(to *servers.Yarder, group string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, offset, -1)
	require.NoError(p, adminOf(p.T, to.Address).CommitAllOffsets(rig.Patient(p), group, offsets))
}

func (p pair) committed(group string) int64 {
	offsets, err := adminOf(p.T, p.target.Address).FetchOffsets(rig.Patient(p), group)
	require.NoError(p, err)
	return offsets["orders"][0].At
}

// sendBatch sends one record of an idempotent producer, and returns its offset and the error.
func sendBatch(t *testing.T, wire *rig.Wire, producer int64, sequence int32) (int64, error) {
	b := workload.Batch{Producer: producer, Sequence: sequence, Values: workload.Numbers(0, 1), Timestamp: time.Now().UnixMilli()}
	response := rig.Ask[*kmsg.ProduceResponse](t, wire, &kmsg.ProduceRequest{Version: 9, Acks: -1, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: b.Bytes()}}},
	}})
	answer := response.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

func TestATransactionThatEndsAfterItsRecordsWereCopiedIsHeldBackAndThenSettled(t *testing.T) {
	p := newPair(t, "--roll-age", "1s")
	aborted := p.begin("aborted")
	committed := p.begin("committed")
	p.awaitCopy()
	assertSameLogs(t, p.logs(p.source), p.logs(p.target))
	assert.Regexp(t, `transaction is open in the source, from offset 10 .*"aborted"`, p.migrate(1, "finish", "--topics", "orders", "--timeout", "8s"))

	require.NoError(t, aborted.EndTransaction(rig.Patient(t), kgo.TryAbort))
	require.NoError(t, committed.EndTransaction(rig.Patient(t), kgo.TryCommit))
	p.migrate(0, "finish", "--topics", "orders")
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, p.target.Log(), "merged packs") })
	assertSameLogs(t, p.logs(p.source), p.logs(p.target))

	// The bucket alone says the same.
	p.target.Stop(rig.Patience)
	bucket := "--store=file://" + filepath.Join(p.target.DataDir(), "bucket")
	rig.Output(t, 0, servers.YarderCommand("verify", bucket))
	records, _ := rig.Output(t, 0, servers.YarderCommand("cat", "orders", bucket, "--isolation-level", "read_committed"))
	assert.Contains(t, records, "committed")
	assert.NotContains(t, records, "aborted")
}

func TestAForcedCutOverAbortsWhatALostSourceLeftOpen(t *testing.T) {
	p := newPair(t)
	p.begin("open")
	produceNumbers(t, p.source.Address, "orders", 10, 1)
	p.commit(p.source, "ahead", 500)
	p.awaitCopy()
	require.EqualValues(t, 500, p.committed("ahead"))
	p.source.Kill()

	assert.Contains(t, p.migrate(1, "finish", "--topics", "orders", "--timeout", "3s"), "--force")
	p.migrate(0, "finish", "--topics", "orders", "--force")
	assert.EqualValues(t, 13, produceNumbers(t, p.target.Address, "orders", 11, 1))
	offsets := p.logs(p.target)[partition{topic: "orders"}].committed.dataOffsets()
	assert.Equal(t, []int64{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 13}, offsets)
	assert.EqualValues(t, 12, p.committed("ahead"))
}

func TestProducersGoOnAtTheCutOverWithNoDuplicateAndInOrder(t *testing.T) {
	p := newPair(t)
	const moving = 7
	written, err := sendBatch(t, rig.Dial(t, p.source.Address), moving, 0)
	require.NoError(t, err)
	wire := rig.Dial(t, p.target.Address)
	waiting := int64(100)
	_, err = sendBatch(t, wire, waiting, 0)
	require.ErrorIs(t, err, kerr.NotEnoughReplicas)
	finishing := servers.YarderCommand("migrate", "finish", "--topics", "orders", "--brokers", p.target.Address)
	require.NoError(t, finishing.Start())

	// Each try is by a new producer, until one's first batch is taken. The one before it was the last to be refused.
	rig.Eventually(t, func(c *assert.CollectT) {
		waiting++
		_, err := sendBatch(t, wire, waiting, 0)
		assert.NoError(c, err)
	})
	_, err = sendBatch(t, wire, waiting-1, 1)
	require.ErrorIs(t, err, kerr.NotEnoughReplicas, "a batch that was in flight behind a refused one must not overtake it")
	_, err = sendBatch(t, wire, waiting-1, 0)
	require.NoError(t, err)
	require.NoError(t, finishing.Wait())

	repeated, err := sendBatch(t, wire, moving, 0)
	require.NoError(t, err)
	assert.Equal(t, written, repeated)
	_, err = sendBatch(t, wire, moving, 5)
	require.ErrorIs(t, err, kerr.OutOfOrderSequenceNumber)
	_, err = sendBatch(t, wire, moving, 1)
	require.NoError(t, err)
}

func TestATopicThatFollowsRefusesWhatOnlyItsSourceMayDo(t *testing.T) {
	p := newPair(t)
	admin := adminOf(t, p.target.Address)
	_, err := sendBatch(t, rig.Dial(t, p.target.Address), -1, -1)
	require.ErrorIs(t, err, kerr.NotEnoughReplicas)
	enlist := &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: "app"}
	enlist.Topics = []kmsg.AddPartitionsToTxnRequestTopic{{Topic: "orders", Partitions: []int32{0}}}
	enlisted := rig.Ask[*kmsg.AddPartitionsToTxnResponse](t, rig.Dial(t, p.target.Address), enlist)
	assert.Equal(t, kerr.CoordinatorLoadInProgress.Code, enlisted.Topics[0].Partitions[0].ErrorCode)
	_, err = admin.DeleteTopic(rig.Patient(t), "orders")
	require.ErrorIs(t, err, kerr.PolicyViolation)
	grown, err := admin.UpdatePartitions(rig.Patient(t), 2, "orders")
	require.NoError(t, err)
	require.ErrorIs(t, grown.Error(), kerr.PolicyViolation)
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 5, -1)
	deleted, err := admin.DeleteRecords(rig.Patient(t), offsets)
	require.NoError(t, err)
	require.ErrorIs(t, deleted.Error(), kerr.PolicyViolation)

	// The same changes in the source arrive here.
	source := adminOf(t, p.source.Address)
	_, err = source.DeleteRecords(rig.Patient(t), offsets)
	require.NoError(t, err)
	_, err = source.UpdatePartitions(rig.Patient(t), 2, "orders")
	require.NoError(t, err)
	createTopic(t, p.source.Address, "orders-eu", 1, "retention.ms=12345678")
	rig.Eventually(t, func(c *assert.CollectT) {
		starts, err := admin.ListStartOffsets(t.Context(), "orders", "orders-eu")
		require.NoError(c, err)
		assert.Equal(c, map[partition]int64{{"orders", 0}: 5, {"orders", 1}: 0, {"orders-eu", 0}: 0}, byPartition(c, starts))
	})
	assert.Contains(t, runClient(t, p.target, "", "topic describe orders-eu"), "12345678")

	before := p.logs(p.source)
	assert.Contains(t, p.migrate(0, "abort", "--topics", ".*"), "orders-eu")
	assert.NotContains(t, runClient(t, p.target, "", "topic list"), "orders")
	assertSameLogs(t, before, p.logs(p.source))
}

func TestAGroupResumesWhereItLeftTheSourceAndIsNeverPutBack(t *testing.T) {
	p := newPair(t)
	p.commit(p.source, "billing", 4)
	assert.EqualValues(t, 4, p.committed("billing"))
	p.commit(p.source, "billing", 2)
	assert.EqualValues(t, 2, p.committed("billing"), "a group that has not moved follows a reset")

	p.commit(p.target, "billing", 8)
	p.commit(p.source, "billing", 3)
	assert.EqualValues(t, 8, p.committed("billing"))
}

func TestAConsumerThatIsAheadOfTheCopyWaitsForIt(t *testing.T) {
	p := newPair(t)
	ahead := map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().At(15).WithEpoch(0)}}
	consumer := connect(t, p.target.Address, kgo.ConsumePartitions(ahead))
	rig.Eventually(t, func(c *assert.CollectT) {
		fetches, err := servers.Metric(t.Context(), p.target.HTTP, `yarder_request_duration_seconds_count\{api="Fetch"\}`)
		require.NoError(c, err)
		assert.Positive(c, fetches)
	})

	produceNumbers(t, p.source.Address, "orders", 10, 10)
	fetches := consumer.PollFetches(rig.Patient(t))
	require.NoError(t, fetches.Err())
	assert.Equal(t, "15", string(fetches.Records()[0].Value))
}

func TestASourceThatHasGoneBackStopsTheTopic(t *testing.T) {
	for name, rewritten := range map[string]struct {
		records int
		cause   string
	}{
		"to before the copy's end": {records: 0, cause: "has lost offsets 10 to 14"},
		"and on past it":           {records: 20, cause: "other records at offset 14"},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t)
			earlier := filepath.Join(t.TempDir(), "data")
			p.source.Kill()
			require.NoError(t, os.CopyFS(earlier, os.DirFS(p.source.DataDir())))
			require.NoError(t, p.source.Start(t.Context()))
			produceNumbers(t, p.source.Address, "orders", 10, 5)
			p.awaitCopy()
			copied := p.logs(p.target)

			p.target.Kill()
			p.source.Kill()
			require.NoError(t, os.RemoveAll(p.source.DataDir()))
			require.NoError(t, os.Rename(earlier, p.source.DataDir()))
			require.NoError(t, p.source.Start(t.Context()))
			if rewritten.records > 0 {
				produceNumbers(t, p.source.Address, "orders", 100, rewritten.records)
			}
			require.NoError(t, p.target.Start(t.Context()))

			p.awaitStopped(rewritten.cause)
			assertSameLogs(t, copied, p.logs(p.target))
			assert.Contains(t, p.migrate(1, "finish", "--topics", "orders"), rewritten.cause)
			p.migrate(0, "abort", "--topics", "orders")
			p.start()
			assertSameLogs(t, p.logs(p.source), p.logs(p.target))
		})
	}
}

func TestATopicThatIsMadeAnewStopsItsCopy(t *testing.T) {
	p := newPair(t)
	copied := p.logs(p.target)
	runClient(t, p.source, "", "topic delete orders")
	createTopic(t, p.source.Address, "orders", 1)
	produceNumbers(t, p.source.Address, "orders", 100, 20)

	p.awaitStopped("made another under its name")
	assertSameLogs(t, copied, p.logs(p.target))
}

func TestRecordsThatTheSourceDeletesBeforeTheyAreCopiedAreReported(t *testing.T) {
	p := newPair(t)
	p.target.Kill()
	produceNumbers(t, p.source.Address, "orders", 10, 10)
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 15, -1)
	_, err := adminOf(t, p.source.Address).DeleteRecords(rig.Patient(t), offsets)
	require.NoError(t, err)
	require.NoError(t, p.target.Start(t.Context()))

	p.awaitCopy()
	assertSameLogs(t, p.logs(p.source), p.logs(p.target))
	assert.Contains(t, p.migrate(0, "status"), "deleted offsets 10 to 14 of partition 0 before they were copied")
}

func TestAMigrationGoesOnAfterARestoreAndItsCutOverSurvivesOne(t *testing.T) {
	bucket := "--store=file://" + t.TempDir()
	p := newPair(t, bucket, "--wal", "bucket")
	restore := func() {
		p.target.Kill()
		require.NoError(t, os.RemoveAll(p.target.DataDir()))
		rig.Output(t, 0, servers.YarderCommand("restore", bucket, "--data", p.target.DataDir(), "--force"))
		require.NoError(t, p.target.Start(t.Context()))
	}
	rig.Eventually(t, func(c *assert.CollectT) {
		report, _ := rig.Output(c, 0, servers.YarderCommand("restore", bucket, "--data", filepath.Join(t.TempDir(), "data"), "--dry-run", "--force"))
		assert.Contains(c, report, "1 topic")
	})
	produceNumbers(t, p.source.Address, "orders", 10, 10)
	restore()
	p.migrate(0, "finish", "--topics", "orders")
	assertSameLogs(t, p.logs(p.source), p.logs(p.target))

	assert.EqualValues(t, 20, produceNumbers(t, p.target.Address, "orders", 20, 1))
	restore()
	assert.EqualValues(t, 21, produceNumbers(t, p.target.Address, "orders", 21, 1))
	records := p.logs(p.target)[partition{topic: "orders"}].uncommitted.records
	assert.Less(t, records[19].LeaderEpoch, records[20].LeaderEpoch)
	assert.LessOrEqual(t, records[20].LeaderEpoch, records[21].LeaderEpoch)
}

func TestTheRateLimitHoldsABacklogBack(t *testing.T) {
	p := newPair(t)
	createTopic(t, p.source.Address, "large", 1)
	for range 20 {
		runClient(t, p.source, strings.Repeat("x", 100_000)+"\n", "produce large --compression none")
	}

	began := time.Now()
	p.migrate(0, "start", "--source", p.source.Address, "--topics", "large", "--rate-limit", "400KiB")
	awaitCopied(t, p.source.Address, p.target.Address, "large")
	// A slow machine can only make it take longer.
	assert.Greater(t, time.Since(began), 4*time.Second)
}
