package recovery_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/recovery"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func (s *site) walFiles() []string {
	files, err := filepath.Glob(filepath.Join(s.bucket, "wal", "*.wal"))
	require.NoError(s, err)
	return files
}

func (s *site) awaitNoWALFiles() {
	s.Helper()
	rig.Eventually(s.T, func(c *assert.CollectT) { assert.Empty(c, s.walFiles()) })
}

func (s *site) beginTransaction(y *servers.Yarder, id string, values []string) *kgo.Client {
	s.Helper()
	producer := s.client(y, kgo.TransactionalID(id))
	require.NoError(s, producer.BeginTransaction())
	s.produce(producer, values)
	return producer
}

func (s *site) poll(consumer *kgo.Client, n int) (got []string, errs []error) {
	s.Helper()
	ctx := rig.Patient(s.T)
	for len(got) < n {
		fetches := consumer.PollFetches(ctx)
		require.NoError(s, ctx.Err(), "only %q came", got)
		fetches.EachError(func(_ string, _ int32, err error) { errs = append(errs, err) })
		for r := range fetches.RecordsAll() {
			got = append(got, string(r.Value))
		}
	}
	return got, errs
}

// requireClientsAreTold has a backup taken in the middle of a transaction. restore must put it back, and leave y ready to start.
func (s *site) requireClientsAreTold(y *servers.Yarder, backUp func(), restore func() recovery.Report) {
	s.write(y, values("kept", 3))
	torn := s.beginTransaction(y, "torn", values("first half", 1))
	backUp()
	s.produce(torn, values("second half", 1))
	s.write(y, values("lost", 4))
	consumer := s.client(y, kgo.ConsumeTopics(orders))
	s.poll(consumer, 9)
	consumer.PauseFetchTopics(orders)
	y.Stop(rig.Patience)

	report := restore()
	assert.Equal(s, []string{"torn"}, report.AbortedTransactions)
	assert.EqualValues(s, 4, report.Offsets)
	assert.EqualValues(s, 1, report.LeaderEpoch)
	assert.Positive(s, report.LaterWALBytes)
	y.Flags = append(y.Flags, eager...)
	require.NoError(s, y.Start(s.Context()))

	// The partition grows past the consumer's position, so only the leader epoch can tell it to go back.
	s.write(y, values("new", 10))
	consumer.ResumeFetchTopics(orders)
	got, errs := s.poll(consumer, 10)
	assert.Equal(s, values("new", 10), got)
	var loss *kgo.ErrDataLoss
	require.NotEmpty(s, errs)
	require.ErrorAs(s, errs[0], &loss)
	assert.EqualValues(s, 4, loss.ResetTo)
	assert.Error(s, torn.EndTransaction(rig.Patient(s.T), kgo.TryCommit))

	requireEpochs := func() {
		for _, r := range s.requireRecords(y, values("kept", 3), values("new", 10)) {
			assert.Equal(s, r.Offset >= 4, r.LeaderEpoch == 1, "offset %d has epoch %d", r.Offset, r.LeaderEpoch)
		}
	}
	requireEpochs()
	y.Kill()
	require.NoError(s, y.Start(s.Context()))
	requireEpochs()
	rig.Eventually(s.T, func(c *assert.CollectT) {
		_, stdout, _ := rig.Run(c, servers.YarderCommand("cat", "--store="+s.bucket, orders))
		assert.Contains(c, stdout, "new9")
	})
	requireEpochs()
	s.yarder(0, "verify")
}

func TestAnOlderDumpIsRefusedUntilARestoreWhichTellsTheClients(t *testing.T) {
	s := newSite(t)
	server := rig.SharedPostgres(t)
	database := s.newDatabase(server)
	y := s.serve(database)
	var dump string
	s.requireClientsAreTold(y, func() { dump = s.dump(server, database) }, func() recovery.Report {
		_, err := server.Run(t.Context(), "pg_restore", "--clean", "--no-owner", "--dbname", database, dump)
		require.NoError(t, err)
		s.requireStartFails(y, "loaded from a dump")
		return s.restore(0, "--catalog", database, "--as-is")
	})
}

func TestARestoreToAnEarlierTimeTellsTheClients(t *testing.T) {
	s := newSite(t)
	y := s.serve("", "--snapshot-interval=1h")
	var at time.Time
	backUp := func() {
		y.Stop(rig.Patience)
		at = time.Now()
		require.NoError(t, y.Start(t.Context()))
	}
	s.requireClientsAreTold(y, backUp, func() recovery.Report {
		require.NoError(t, os.RemoveAll(y.DataDir()))
		return s.restore(0, "--data", y.DataDir(), "--at", at.Format(time.RFC3339Nano))
	})
}

func (s *site) initProducer(y *servers.Yarder, id *string) *kmsg.InitProducerIDResponse {
	request := &kmsg.InitProducerIDRequest{
		Version:                  4,
		TransactionalID:          id,
		TransactionTimeoutMillis: 60_000,
		ProducerID:               -1,
		ProducerEpoch:            -1,
	}
	response := rig.Ask[*kmsg.InitProducerIDResponse](s, rig.Dial(s.T, y.Address), request)
	require.Zero(s, response.ErrorCode)
	return response
}

// The backup's WAL files have been rolled into packs and deleted by the time that it is needed,
// as those of last night's backup would be.
func TestAnOldBackupFindsItsRecordsInLaterPacksAndCanBeRestoredTwice(t *testing.T) {
	s := newSite(t)
	server := rig.SharedPostgres(t)
	database := s.newDatabase(server)
	y := s.serve(database)
	s.write(y, values("kept", 5))
	idle := s.initProducer(y, new("idle"))
	dump := s.dump(server, database)
	s.write(y, values("lost", 5))
	y.Kill()
	y = s.serve(database, eager...)
	s.awaitNoWALFiles()
	given := s.initProducer(y, nil).ProducerID
	y.Kill()

	for _, epoch := range []int32{1, 2} {
		restored := s.load(server, dump)
		report := s.restore(0, "--catalog", restored, "--as-is")
		assert.Equal(t, epoch, report.LeaderEpoch)
		assert.Equal(t, 1, report.ReplacementSegments)
		assert.Empty(t, report.Missing)
		s.requireStartFails(y, "has been restored")

		y = s.serve(restored)
		s.write(y, values("new", 2))
		s.requireRecords(y, values("kept", 5), values("new", 2))
		next := s.initProducer(y, nil).ProducerID
		assert.Greater(t, next, given)
		given = next

		// The idle producer is fenced: it may have begun a transaction after the backup, whose first half is lost.
		enlist := &kmsg.AddOffsetsToTxnRequest{
			Version:         3,
			TransactionalID: "idle",
			ProducerID:      idle.ProducerID,
			ProducerEpoch:   idle.ProducerEpoch,
			Group:           "g",
		}
		response := rig.Ask[*kmsg.AddOffsetsToTxnResponse](t, rig.Dial(t, y.Address), enlist)
		assert.Equal(t, kerr.InvalidProducerIDMapping.Code, response.ErrorCode)
		y.Kill()
	}

	require.NoError(t, os.RemoveAll(filepath.Join(s.bucket, "packs")))
	report := s.restore(1, "--catalog", s.load(server, dump), "--as-is", "--dry-run")
	assert.Equal(t, []recovery.OffsetRange{{Topic: orders, Partition: 0, First: 0, Last: 4}}, report.Unreadable)
	assert.Len(t, report.Missing, 5)
}

// Had the partition ended where the backup does, the key "changed" would be in it no more.
func TestAnOldBackupOfACompactedTopicIsBroughtForwardAndLosesNoKey(t *testing.T) {
	s := newSite(t)
	server := rig.SharedPostgres(t)
	database := s.newDatabase(server)
	y := s.serve(database, "--roll-age=1h")
	write := func(key, value string) {
		client := s.client(y)
		defer client.Close()
		record := &kgo.Record{Topic: orders, Key: []byte(key), Value: []byte(value)}
		require.NoError(t, client.ProduceSync(rig.Patient(t), record).FirstErr())
	}
	write("same", "kept")
	write("changed", "old")
	dump := s.dump(server, database)
	write("changed", "new")
	compact := []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}, {Name: "max.compaction.lag.ms", Value: new("1")}}
	_, err := kadm.NewClient(s.client(y)).AlterTopicConfigs(rig.Patient(t), compact, orders)
	require.NoError(t, err)
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, y.Log(), "removedRecords=1") })
	y.Kill()
	y = s.serve(database, eager...)
	s.awaitNoWALFiles()
	y.Kill()

	restored := s.load(server, dump)
	report := s.restore(0, "--catalog", restored, "--as-is")
	assert.Equal(t, []recovery.OffsetRange{{Topic: orders, First: 2, Last: 2}}, report.BroughtForward)
	y = s.serve(restored, eager...)
	write("later", "after")
	records := s.requireRecords(y, []string{"kept", "new", "after"})
	assert.EqualValues(t, []int32{0, 0, 1}, []int32{records[0].LeaderEpoch, records[1].LeaderEpoch, records[2].LeaderEpoch})
}

// requireMoveLosesNothing stops a cluster in the middle of a transaction, and has move return where its catalog is afterwards.
func (s *site) requireMoveLosesNothing(database string, move func() string) {
	y := s.serve(database)
	s.write(y, values("a", 3))
	producer := s.beginTransaction(y, "open", values("b", 2))
	y.Stop(rig.Patience)

	moved := move()
	y.Flags = s.broker(moved).Flags
	s.requireStartFails(y, "moved to another database, or through pg_upgrade")
	stdout, _ := s.yarder(0, "restore", "--catalog", moved)
	assert.Contains(s, stdout, "Nothing is lost")

	require.NoError(s, y.Start(s.Context()))
	require.NoError(s, producer.EndTransaction(rig.Patient(s.T), kgo.TryCommit))
	s.requireRecords(y, values("a", 3), values("b", 2))
}

func TestACatalogMovesByDumpAndItsOpenTransactionsCommit(t *testing.T) {
	s := newSite(t)
	server := rig.SharedPostgres(t)
	database := s.newDatabase(server)
	s.requireMoveLosesNothing(database, func() string { return s.load(server, s.dump(server, database)) })
	s.requireStartFails(s.broker(database), "has been restored")
}

func TestACatalogGoesThroughPgUpgrade(t *testing.T) {
	s := newSite(t)
	old := rig.OwnPostgres(t)
	database := s.newDatabase(old)
	s.requireMoveLosesNothing(database, func() string {
		old.ShutdownCleanly()
		upgraded := rig.PostgresFrom(t, servers.InitPostgres)
		_, err := upgraded.Run(t.Context(), "pg_upgrade", "--no-sync", "--socketdir", upgraded.Dir,
			"--old-bindir", old.Bin, "--old-datadir", filepath.Join(old.Dir, "data"),
			"--new-bindir", upgraded.Bin, "--new-datadir", filepath.Join(upgraded.Dir, "data"))
		require.NoError(t, err)
		require.NoError(t, upgraded.Start(t.Context()))
		return upgraded.SameDatabase(database)
	})
}
