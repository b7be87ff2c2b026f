package upgrade_test

import (
	"cmp"
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	_ "modernc.org/sqlite"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestAllThatEachReleaseStoredOpensAndCanBeAddedTo(t *testing.T) {
	t.Parallel()
	forEachFixture(t, "*", func(f *fixture) {
		f.start()
		f.checkTopics()
		f.checkAccess()
		f.checkRecords(kgo.ReadUncommitted(), committed, aborted, open)
		f.checkRetryIsNotAppended()

		f.abortOpenTransactions()
		f.checkRecords(kgo.ReadCommitted(), committed)
		f.checkOffsets(committed)
		f.checkLiveGroupResumes()

		f.appendRecords()
		f.rewriteOldWAL()
		f.checkRecords(kgo.ReadUncommitted(), committed, aborted, open)
		f.checkRecords(kgo.ReadCommitted(), committed)
	})
}

func TestATransactionThatAReleaseLeftOpenCanBeCommitted(t *testing.T) {
	t.Parallel()
	forEachFixture(t, "*", func(f *fixture) {
		// The transactions timed out long ago. In the copy they have just begun, as they would have in a real upgrade.
		f.execute(fmt.Sprintf("UPDATE transactions SET started_at = %d WHERE state = 'Ongoing'", time.Now().UnixMilli()))
		f.start()
		f.checkOffsets(committed)
		f.checkOpenTransactionsHoldBackReaders()
		f.commitOpenTransactions()
		f.checkRecords(kgo.ReadCommitted(), committed, open)
		f.checkOffsets(committed, open)
	})
}

func TestALoneBrokerIsRestoredFromTheBucketOfEachRelease(t *testing.T) {
	t.Parallel()
	forEachFixture(t, "lone", func(f *fixture) {
		require.NoError(f.t, os.RemoveAll(f.broker.DataDir()))
		rig.Output(f.t, 0, servers.YarderCommand("restore", "--store", f.bucket, "--data", f.broker.DataDir()))
		f.Records = slices.DeleteFunc(f.Records, func(r storedRecord) bool { return r.Stage == beforeKill })
		f.Commits = slices.DeleteFunc(f.Commits, func(c storedCommit) bool { return c.Stage == beforeKill })
		f.start()
		f.checkTopics()
		f.checkAccess()
		f.abortOpenTransactions()
		f.checkOffsets(committed)
		f.appendRecords()
		f.checkRecords(kgo.ReadUncommitted(), committed, aborted, open)
		f.checkRecords(kgo.ReadCommitted(), committed)
	})
}

// A fixture is a copy of what a release stored, with today's broker on it.
type fixture struct {
	contents
	t *testing.T
	// dir is the original in testdata, which is only read.
	dir    string
	bucket string
	// database is empty for a lone broker.
	database string
	broker   *servers.Yarder
	options  clientOptions
	admin    *kadm.Client
}

// forEachFixture runs a test on each release's fixtures whose names match a pattern.
func forEachFixture(t *testing.T, pattern string, test func(*fixture)) {
	require.DirExists(t, filepath.Join("testdata", servers.LastRelease), "the last release has not been frozen")
	files, err := filepath.Glob(filepath.Join("testdata", "*", pattern, "contents.json"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		dir := filepath.Dir(file)
		t.Run(filepath.Base(filepath.Dir(dir))+" "+filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			test(copyFixture(t, dir))
		})
	}
}

func copyFixture(t *testing.T, dir string) *fixture {
	f := &fixture{t: t, dir: dir, bucket: t.TempDir()}
	require.NoError(t, json.Unmarshal(f.read("contents.json"), &f.contents))
	require.NoError(t, os.CopyFS(f.bucket, os.DirFS(filepath.Join(dir, "bucket"))))
	f.broker = rig.NewYarder(t, append(fixtureFlags(t), "--store="+f.bucket)...)
	if filepath.Base(dir) == "lone" {
		require.NoError(t, os.CopyFS(f.broker.DataDir(), os.DirFS(filepath.Join(dir, "data"))))
		return f
	}

	f.database = rig.NewDatabase(t)
	f.broker.Flags = append(f.broker.Flags, "--catalog="+f.database)
	f.execute(string(f.read("catalog.sql")))
	// If this machine's clock is behind the one that wrote the fixture, the killed brokers would seem to be alive.
	f.execute(fmt.Sprintf("UPDATE brokers SET seen_at = LEAST(seen_at, %d)", time.Now().Add(-time.Minute).UnixMilli()))
	return f
}

func (f *fixture) read(name string) []byte {
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	require.NoError(f.t, err)
	return data
}

// execute runs SQL on the copy of the catalog, before the broker starts.
func (f *fixture) execute(statements string) {
	ctx := rig.Patient(f.t)
	if f.database == "" {
		db, err := sql.Open("sqlite", filepath.Join(f.broker.DataDir(), "catalog.sqlite"))
		require.NoError(f.t, err)
		defer db.Close()
		_, err = db.ExecContext(ctx, statements)
		require.NoError(f.t, err)
		return
	}
	conn, err := pgx.Connect(ctx, f.database)
	require.NoError(f.t, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, statements)
	require.NoError(f.t, err)
}

func (f *fixture) start() {
	require.NoError(f.t, f.broker.Start(f.t.Context()))
	f.options = asAdmin(f.broker.Address)
	f.admin = kadm.NewClient(f.options.connect(f.t))
	metadata, err := f.admin.BrokerMetadata(rig.Patient(f.t))
	require.NoError(f.t, err)
	assert.Equal(f.t, f.Cluster, metadata.Cluster)
}

func (f *fixture) topicNames() []string {
	var names []string
	for _, topic := range f.Topics {
		names = append(names, topic.Name)
	}
	return names
}

func (f *fixture) checkTopics() {
	ctx := rig.Patient(f.t)
	topics, err := f.admin.ListTopics(ctx)
	require.NoError(f.t, err)
	assert.ElementsMatch(f.t, f.topicNames(), topics.Names())
	starts, err := f.admin.ListStartOffsets(ctx, f.topicNames()...)
	require.NoError(f.t, err)

	for _, want := range f.Topics {
		got := storedTopic{Name: want.Name, ID: topics[want.Name].ID, Configs: map[string]string{}}
		for _, partition := range topics[want.Name].Partitions.Sorted() {
			got.Starts = append(got.Starts, starts[want.Name][partition.Partition].Offset)
		}
		described, err := f.admin.DescribeTopicConfigs(ctx, want.Name)
		require.NoError(f.t, err)
		for _, config := range described[0].Configs {
			if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
				got.Configs[config.Key] = config.MaybeValue()
			}
		}
		assert.Equal(f.t, want, got)
	}
}

// checkAccess checks that the ACLs are listed as they were stored, and that they and alice's passwords are in force.
func (f *fixture) checkAccess() {
	assert.ElementsMatch(f.t, f.ACLs, describeACLs(f.t, f.admin))
	ctx := rig.Patient(f.t)
	user := scram.Auth{User: alice, Pass: alicePassword}
	for _, mechanism := range []sasl.Mechanism{user.AsSha256Mechanism(), user.AsSha512Mechanism()} {
		client := optionsFor(f.broker.Address).connect(f.t, kgo.SASL(mechanism), kgo.ConsumeTopics(orders), kgo.DisableIdempotentWrite())
		require.NoError(f.t, client.PollFetches(ctx).Err())
		assert.ErrorIs(f.t, client.ProduceSync(ctx, &kgo.Record{Topic: orders}).FirstErr(), kerr.TopicAuthorizationFailed)
		client.Close()
	}
}

// checkRecords checks that a consumer sees exactly the records with these outcomes.
func (f *fixture) checkRecords(level kgo.IsolationLevel, visible ...outcome) {
	f.t.Helper()
	var want, got []seenRecord
	for _, record := range f.Records {
		if slices.Contains(visible, record.Outcome) {
			want = append(want, record.seenRecord)
		}
	}
	slices.SortFunc(want, func(a, b seenRecord) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
	})
	for _, record := range f.options.readAll(f.t, level, f.topicNames()...) {
		got = append(got, seen(record))
	}
	require.NotEmpty(f.t, want)
	assert.Equal(f.t, want, got)
}

// checkOffsets checks that each group's offset is the last that was committed with one of these outcomes, or that it has none.
func (f *fixture) checkOffsets(visible ...outcome) {
	f.t.Helper()
	want := map[string]string{}
	got := map[string]string{}
	for _, commit := range f.Commits {
		if slices.Contains(visible, commit.Outcome) {
			want[commit.Group] = fmt.Sprint(commit.Offset, " ", commit.Metadata)
		}
		offsets, err := f.admin.FetchOffsets(rig.Patient(f.t), commit.Group)
		require.NoError(f.t, err)
		require.NoError(f.t, offsets.Error())
		if offset, found := offsets.Lookup(orders, 0); found && offset.At >= 0 {
			got[commit.Group] = fmt.Sprint(offset.At, " ", offset.Metadata)
		}
	}
	assert.Equal(f.t, want, got)
}

// checkRetryIsNotAppended sends a producer's last batch again, as it would if the kill had cost it the answer.
func (f *fixture) checkRetryIsNotAppended() {
	last := f.LastIdempotent
	retry := workload.Batch{
		Producer:  last.ProducerID,
		Epoch:     last.ProducerEpoch,
		Sequence:  f.LastSequence,
		Timestamp: time.Now().UnixMilli(),
		Values:    [][]byte{[]byte(last.Value)},
	}
	// Later versions name a topic by its id.
	client := f.options.connect(f.t, kgo.MaxVersions(kversion.V3_7_0()))
	response, err := produceRequest(last.Topic, last.Partition, retry).RequestWith(rig.Patient(f.t), client)
	require.NoError(f.t, err)
	answer := response.Topics[0].Partitions[0]
	require.NoError(f.t, kerr.ErrorForCode(answer.ErrorCode))
	assert.Equal(f.t, last.Offset, answer.BaseOffset)
}

// abortOpenTransactions starts a new producer under each id, which aborts its transaction unless the timeout already has.
func (f *fixture) abortOpenTransactions() {
	for _, transaction := range f.Open {
		_, _, err := f.options.connect(f.t, kgo.TransactionalID(transaction.ID)).ProducerID(rig.Patient(f.t))
		require.NoError(f.t, err)
		assert.Error(f.t, f.commit(transaction), "the old producer of %s is not fenced", transaction.ID)
	}
}

func (f *fixture) commitOpenTransactions() {
	for _, transaction := range f.Open {
		require.NoError(f.t, f.commit(transaction))
	}
}

// commit sends the EndTxn of the producer that began the transaction, and returns the broker's refusal, if any.
func (f *fixture) commit(transaction openTransaction) error {
	request := kmsg.NewPtrEndTxnRequest()
	request.TransactionalID = transaction.ID
	request.ProducerID = transaction.ProducerID
	request.ProducerEpoch = transaction.ProducerEpoch
	request.Commit = true
	response, err := request.RequestWith(rig.Patient(f.t), f.options.connect(f.t))
	require.NoError(f.t, err)
	return kerr.ErrorForCode(response.ErrorCode)
}

func (f *fixture) checkOpenTransactionsHoldBackReaders() {
	stable, err := f.admin.ListCommittedOffsets(rig.Patient(f.t), orders)
	require.NoError(f.t, err)
	for partition, got := range stable[orders] {
		first := slices.IndexFunc(f.Records, func(r storedRecord) bool { return r.Outcome == open && r.Partition == partition })
		require.GreaterOrEqual(f.t, first, 0)
		assert.Equal(f.t, f.Records[first].Offset, got.Offset, "the last stable offset of partition %d", partition)
	}
}

// checkLiveGroupResumes checks that a new member takes over from the one that the release knew, at its offset.
func (f *fixture) checkLiveGroupResumes() {
	commit := f.Commits[slices.IndexFunc(f.Commits, func(c storedCommit) bool { return c.Group == liveGroup })]
	member := f.options.connect(f.t, kgo.ConsumerGroup(liveGroup), kgo.ConsumeTopics(orders), kgo.DisableAutoCommit())
	defer member.Close()
	ctx := rig.Patient(f.t)
	for {
		fetches := member.PollFetches(ctx)
		require.NoError(f.t, fetches.Err())
		for record := range fetches.RecordsAll() {
			if record.Partition == 0 {
				assert.Equal(f.t, commit.Offset, record.Offset)
				return
			}
		}
	}
}

// appendRecords adds to each partition of orders from a new producer, and in a transaction under an id that the release knew.
func (f *fixture) appendRecords() {
	ctx := rig.Patient(f.t)
	idempotent := f.options.connect(f.t)
	id, _, err := idempotent.ProducerID(ctx)
	require.NoError(f.t, err)
	for _, record := range f.Records {
		require.NotEqual(f.t, record.ProducerID, id, "a producer id was given out again")
	}

	transactional := f.options.connect(f.t, kgo.TransactionalID(f.Open[0].ID))
	require.NoError(f.t, transactional.BeginTransaction())
	for _, producer := range []*kgo.Client{idempotent, transactional} {
		for partition := range int32(2) {
			record := &kgo.Record{Topic: orders, Partition: partition, Value: []byte("after the upgrade")}
			require.NoError(f.t, producer.ProduceSync(ctx, record).FirstErr())
			f.Records = append(f.Records, storedRecord{seenRecord: seen(record), Outcome: committed})
		}
	}
	require.NoError(f.t, transactional.EndTransaction(ctx, kgo.TryCommit))
}

// rewriteOldWAL restarts the broker with an eager janitor, and waits until the release's WAL files have been rolled
// into packs and deleted.
func (f *fixture) rewriteOldWAL() {
	old, err := os.ReadDir(filepath.Join(f.dir, "bucket", "wal"))
	require.NoError(f.t, err)
	require.NotEmpty(f.t, old)

	f.broker.Stop(rig.Patience)
	f.broker.Flags = append(f.broker.Flags, "--roll-bytes=1KiB", "--roll-age=1s", "--garbage-grace=1s", "--snapshot-interval=200ms")
	f.start()
	rig.Eventually(f.t, func(c *assert.CollectT) {
		for _, file := range old {
			assert.NoFileExists(c, filepath.Join(f.bucket, "wal", file.Name()))
		}
	})
}
