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

func restore(t *testing.T, status int, y *servers.Yarder, flags ...string) (stdout, stderr string) {
	t.Helper()
	return rig.Output(t, status, servers.YarderCommand(slices.Concat([]string{"restore", "--data", y.DataDir(), y.Flags[0]}, flags)...))
}

func TestRestoreBringsBackAllUpToItsWindowAndSaysSo(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Seaweed)
	y := rig.Serve(t, storeFlag(store), "--wal-file-age=200ms", "--roll-age=3s", "--snapshot-interval=1s")
	l, before := newLedger(t, y, 500), admin(t, y)
	l.write(3000)
	_, err := before.AlterTopicConfigs(rig.Patient(t), []kadm.AlterConfig{{Name: "retention.ms", Value: new("-1")}}, "ledger")
	require.NoError(t, err)
	var offsets kadm.Offsets
	offsets.AddOffset("ledger", 2, 77, -1)
	require.NoError(t, before.CommitAllOffsets(rig.Patient(t), "readers", offsets))
	rig.Eventually(t, func(c *assert.CollectT) { assert.Contains(c, y.Log(), "rolled WAL files") })

	// With a producer running, snapshots stop reaching the bucket. WAL files still do.
	stop := l.keepWriting(3, 5*time.Millisecond)
	time.Sleep(100 * time.Millisecond)
	safe, safeAt := l.acknowledged.Load(), time.Now()
	snapshots := func(n int) {
		n += len(store.Proxy.Seen(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("snapshots/")))
		rig.Eventually(t, func(c *assert.CollectT) {
			assert.GreaterOrEqual(c, len(store.Proxy.Seen(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("snapshots/"))), n)
		})
	}
	snapshots(3)
	off := store.Proxy.Add(faultproxy.When(faultproxy.All(faultproxy.Is(faultproxy.Put), faultproxy.KeyHas("snapshots/")), faultproxy.NeverAnswer))
	snapshots(1)
	stop()
	l.write(30)
	awaitPage(t, y, "/metrics", 200, "yarder_wal_backlog_bytes 0\n")
	y.Kill()
	off()
	require.NoError(t, os.RemoveAll(y.DataDir()))

	require.NoError(t, y.Launch())
	assert.Equal(t, 1, awaitExit(t, y))
	assert.Contains(t, y.Tail(2), "run 'yarder restore'")
	stdout, _ := restore(t, 0, y, "--json")
	var report struct {
		AsOf                   time.Time
		Offsets, LaterWALBytes int64
	}
	require.NoError(t, json.Unmarshal([]byte(stdout), &report))
	assert.True(t, report.AsOf.After(safeAt))
	assert.GreaterOrEqual(t, report.Offsets, safe)
	assert.Greater(t, report.LaterWALBytes, int64(30*500))

	require.NoError(t, y.Start(t.Context()))
	after := admin(t, y)
	ends, err := after.ListEndOffsets(rig.Patient(t), "ledger")
	require.NoError(t, err)
	require.Equal(t, report.Offsets, l.length(y))
	l.verify(y, report.Offsets)
	committed, err := after.FetchOffsets(rig.Patient(t), "readers")
	require.NoError(t, err)
	assert.EqualValues(t, 77, committed["ledger"][2].At)
	configs, err := after.DescribeTopicConfigs(rig.Patient(t), "ledger")
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "-1" }))
	record, err := connect(t, y).ProduceSync(rig.Patient(t), &kgo.Record{Topic: "ledger"}).First()
	require.NoError(t, err)
	assert.Equal(t, ends["ledger"][0].Offset, record.Offset)
}

func TestSIGTERMLeavesEverythingInTheBucket(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"disk", "bucket"} {
		bucket := t.TempDir()
		y := rig.Serve(t, "--store="+bucket, "--wal", kind, "--wal-file-age=1h", "--snapshot-interval=1h", "--log-format=json")
		l := newLedger(t, y, 100)
		l.write(300)
		rig.Eventually(t, func(c *assert.CollectT) { assert.DirExists(c, filepath.Join(bucket, "snapshots")) })
		l.write(300)
		connect(t, y, kgo.ConsumeTopics("ledger"), kgo.FetchMaxWait(time.Hour)).PollFetches(rig.Patient(t))
		require.NoError(t, syscall.Kill(y.PID(), syscall.SIGTERM))
		require.Zero(t, awaitExit(t, y))
		for line := range strings.Lines(y.Log()) {
			assert.True(t, json.Valid([]byte(line)), line)
		}
		_, stderr := restore(t, 1, y)
		assert.Contains(t, stderr, "already holds a catalog")

		successor := rig.NewYarder(t, y.Flags...)
		stdout, _ := restore(t, 0, successor)
		assert.Regexp(t, `600 offsets(?s:.*)Everything acknowledged up to 20\d\d-`, stdout)
		require.NoError(t, successor.Start(t.Context()))
		l.verify(successor, 600)

		require.NoError(t, y.Launch())
		assert.Equal(t, 1, awaitExit(t, y))
		assert.Contains(t, y.Tail(2), "has been restored")
	}
}

func TestRestoreNamesWhatIsWrongWithABucket(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	y := rig.NewYarder(t, "--store="+bucket, "--snapshot-interval=100ms")
	_, stderr := restore(t, 1, y)
	assert.Contains(t, stderr, "no broker has used it")

	require.NoError(t, y.Start(t.Context()))
	l := newLedger(t, y, 100)
	l.write(3)
	var snapshots []string
	for n := range 2 {
		rig.Eventually(t, func(c *assert.CollectT) {
			snapshots, _ = filepath.Glob(filepath.Join(bucket, "snapshots", "*"))
			assert.Greater(c, len(snapshots), n)
		})
		l.write(3)
	}
	y.Stop(rig.Patience)
	snapshots, _ = filepath.Glob(filepath.Join(bucket, "snapshots", "*"))
	require.NoError(t, os.Truncate(snapshots[len(snapshots)-1], 100))
	require.NoError(t, os.RemoveAll(filepath.Join(bucket, "wal")))

	successor := rig.NewYarder(t, y.Flags...)
	_, stderr = restore(t, 1, successor)
	older := "snapshots/" + filepath.Base(snapshots[len(snapshots)-2])
	assert.Regexp(t, "unpack snapshots/.*--snapshot can name.*"+older, stderr)
	stdout, _ := restore(t, 1, successor, "--snapshot", older)
	assert.Contains(t, stdout, "Missing: wal/")
}

func TestABrokerStopsAcknowledgingOnceItsBucketIsTakenOver(t *testing.T) {
	t.Parallel()
	y := rig.Serve(t, append([]string{"--store=" + t.TempDir()}, eager...)...)
	l := newLedger(t, y, 100)
	l.write(1)
	successor := rig.NewYarder(t, y.Flags...)
	_, stderr := restore(t, 1, successor)
	assert.Contains(t, stderr, "is running")
	l.write(1)

	restore(t, 0, successor, "--force")
	l.send(t.Context(), 1)
	awaitPage(t, y, "/readyz", 503, "has been restored")
	l.send(t.Context(), 1)
	awaitPage(t, y, "/metrics", 200, `api="Produce",error="KAFKA_STORAGE_ERROR"`)
}
