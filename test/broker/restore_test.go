package broker_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// restore runs `yarder restore` into a broker's data directory, and requires this exit status.
// The broker's first flag must be its --store=URL.
func restore(t *testing.T, status int, broker *servers.Yarder, flags ...string) (stdout, stderr string) {
	t.Helper()
	storeFlag := broker.Flags[0]
	args := append([]string{"restore", "--data", broker.DataDir(), storeFlag}, flags...)
	return rig.Output(t, status, servers.YarderCommand(args...))
}

func TestRestoreBringsBackAllThatTheBucketHasAndSaysSo(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	broker := rig.Serve(t, storeFlag(store), "--wal-file-age=200ms", "--roll-age=3s", "--snapshot-interval=1s")
	ledger := newLedger(t, broker, 500)
	before := admin(t, broker)
	ledger.write(3000)
	_, err := before.AlterTopicConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("-1")}}, "ledger")
	require.NoError(t, err)
	var offsets kadm.Offsets
	offsets.AddOffset("ledger", 2, 77, -1)
	require.NoError(t, before.CommitAllOffsets(rig.Patient(t), "readers", offsets))
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, broker.Log(), "rolled WAL files") })

	// With a producer running, the journal stops reaching the bucket. WAL files still do.
	stop := ledger.keepWriting(3, 5*time.Millisecond)
	time.Sleep(100 * time.Millisecond)
	safeAt := time.Now()
	isJournalPut := faultproxy.All(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("journal/"))
	awaitJournalPuts := func(more int) {
		goal := len(store.Proxy.Seen(isJournalPut)) + more
		rig.Eventually(t, func(c *assert.CollectT) { assert.GreaterOrEqual(c, len(store.Proxy.Seen(isJournalPut)), goal) })
	}
	awaitJournalPuts(3)
	allowJournal := store.Proxy.Add(faultproxy.When(faultproxy.KeyHas(".zst"), faultproxy.NeverAnswer))
	awaitJournalPuts(1)
	stop()
	ledger.write(30)
	awaitPage(t, broker, "/metrics", 200, "yarder_wal_backlog_bytes 0\n")

	// The broker is lost with its disk, and does not start on the bucket until it has been restored.
	broker.Kill()
	allowJournal()
	require.NoError(t, os.RemoveAll(broker.DataDir()))
	require.NoError(t, broker.Launch())
	assert.Equal(t, 1, awaitExit(t, broker))
	assert.Contains(t, broker.Tail(2), "run 'yarder restore'")

	stdout, _ := restore(t, 0, broker, "--json")
	var report struct {
		AsOf                        time.Time
		Offsets, RecommittedRecords int64
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.True(t, report.AsOf.After(safeAt))
	assert.Equal(t, ledger.acknowledged.Load(), report.Offsets)
	assert.Positive(t, report.RecommittedRecords)

	// The restored broker has the records that the report promised, the group's offset and the topic's setting.
	require.NoError(t, broker.Start(t.Context()))
	after := admin(t, broker)
	ends, err := after.ListEndOffsets(rig.Patient(t), "ledger")
	require.NoError(t, err)
	require.Equal(t, report.Offsets, ledger.length(broker))
	ledger.verify(broker, report.Offsets)
	committed, err := after.FetchOffsets(rig.Patient(t), "readers")
	require.NoError(t, err)
	assert.EqualValues(t, 77, committed["ledger"][2].At)
	configs, err := after.DescribeTopicConfigs(rig.Patient(t), "ledger")
	require.NoError(t, err)
	isKeptForever := func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "-1" }
	assert.True(t, slices.ContainsFunc(configs[0].Configs, isKeptForever))

	record, err := connect(t, broker).ProduceSync(rig.Patient(t), &kgo.Record{Topic: "ledger"}).First()
	require.NoError(t, err)
	assert.Equal(t, ends["ledger"][0].Offset, record.Offset)
}

func TestSIGTERMLeavesEverythingInTheBucket(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"disk", "bucket", "catalog"} {
		bucket := t.TempDir()
		broker := rig.Serve(t, "--store="+bucket, "--wal", kind, "--wal-file-age=1h", "--snapshot-interval=1h", "--log-format=json")
		ledger := newLedger(t, broker, 100)
		ledger.write(300)
		rig.Eventually(t, func(c *assert.CollectT) { assert.DirExists(c, filepath.Join(bucket, "snapshots")) })
		ledger.write(300)
		connect(t, broker, kgo.ConsumeTopics("ledger"), kgo.FetchMaxWait(time.Hour)).PollFetches(rig.Patient(t))

		require.NoError(t, syscall.Kill(broker.PID(), syscall.SIGTERM))
		require.Zero(t, awaitExit(t, broker))
		for line := range strings.Lines(broker.Log()) {
			assert.True(t, json.Valid([]byte(line)), line)
		}
		_, stderr := restore(t, 1, broker)
		assert.Contains(t, stderr, "already holds a catalog")

		successor := rig.NewYarder(t, broker.Flags...)
		stdout, _ := restore(t, 0, successor)
		assert.Regexp(t, `600 offsets(?s:.*)Everything acknowledged up to 20\d\d-`, stdout)
		require.NoError(t, successor.Start(t.Context()))
		ledger.verify(successor, 600)

		require.NoError(t, broker.Launch())
		assert.Equal(t, 1, awaitExit(t, broker))
		assert.Contains(t, broker.Tail(2), "has been restored")
	}
}

func TestRestoreNamesWhatIsWrongWithABucket(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	broker := rig.NewYarder(t, "--store="+bucket, "--snapshot-interval=100ms")
	_, stderr := restore(t, 1, broker)
	assert.Contains(t, stderr, "no broker has used it")

	require.NoError(t, broker.Start(t.Context()))
	ledger := newLedger(t, broker, 100)
	ledger.write(3)
	var snapshots []string
	for n := range 2 {
		rig.Eventually(t, func(c *assert.CollectT) {
			snapshots, _ = filepath.Glob(filepath.Join(bucket, "snapshots", "*"))
			assert.Greater(c, len(snapshots), n)
		})
		ledger.write(3)
	}
	broker.Stop(rig.Patience)

	// The newest snapshot is cut short, and the WAL files are removed.
	snapshots, _ = filepath.Glob(filepath.Join(bucket, "snapshots", "*"))
	require.NoError(t, os.Truncate(snapshots[len(snapshots)-1], 100))
	require.NoError(t, os.RemoveAll(filepath.Join(bucket, "wal")))

	successor := rig.NewYarder(t, broker.Flags...)
	stdout, _ := restore(t, 1, successor)
	assert.Contains(t, stdout, "Cannot read snapshots/"+filepath.Base(snapshots[len(snapshots)-1]))
	assert.Contains(t, stdout, "Missing: wal/")
}

func TestABrokerStopsAcknowledgingOnceItsBucketIsTakenOver(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, append([]string{"--store=" + t.TempDir()}, eager...)...)
	ledger := newLedger(t, broker, 100)
	ledger.write(1)
	successor := rig.NewYarder(t, broker.Flags...)
	_, stderr := restore(t, 1, successor)
	assert.Contains(t, stderr, "is running")
	ledger.write(1)

	restore(t, 0, successor, "--force")
	ledger.send(t.Context(), 1)
	awaitPage(t, broker, "/readyz", 503, "has been restored")
	ledger.send(t.Context(), 1)
	awaitPage(t, broker, "/metrics", 200, `api="Produce",error="KAFKA_STORAGE_ERROR"`)
}
