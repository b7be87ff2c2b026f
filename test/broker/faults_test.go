package broker_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// forgetUploads has the store forget the multipart uploads whose keys contain text, when their second part arrives.
// count is of the parts that the store really answered with NoSuchUpload, and the fault stops once that reaches times.
func forgetUploads(text string, times int64, count *atomic.Int64) faultproxy.Fault {
	return faultproxy.When(faultproxy.All(faultproxy.PartNumber(2), faultproxy.KeyHas(text)), func(c *faultproxy.Call) {
		if count.Load() < times {
			c.AbortUpload()
		}
		reply := c.Fetch()
		if bytes.Contains(reply.Body, []byte("NoSuchUpload")) {
			count.Add(1)
		}
		c.Send(reply)
	})
}

func TestForgottenUploadsAndTwoMinutesOf503LoseNothing(t *testing.T) {
	t.Parallel()
	store := rig.NewStore(t, rig.Fake)
	// A pack is uploaded in one request, so only WAL files have parts.
	var forgotten atomic.Int64
	store.Proxy.Add(forgetUploads("/wal/", 3, &forgotten))
	broker := rig.Serve(t, storeFlag(store), "--wal-file-bytes=10MiB", "--roll-bytes=30MiB", "--garbage-grace=1s")
	ledger := newLedger(t, broker, 10_000)
	stop := ledger.keepWriting(20, 20*time.Millisecond)
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.GreaterOrEqual(c, forgotten.Load(), int64(3), "parts answered with NoSuchUpload")
	})
	stop()

	stop = ledger.keepWriting(1, 20*time.Millisecond)
	endOutage := store.Proxy.Add(faultproxy.Status(503, "SlowDown"))
	twoMinutes := time.After(2 * time.Minute)
	awaitPage(t, broker, "/readyz", 200, `store has been failing.*503 SlowDown(?s:.*)wait in the WAL`)
	awaitPage(t, broker, "/metrics", 200, `(?s)yarder_store_failing 1\n.*class="throttled"`)
	before := ledger.acknowledged.Load()
	<-twoMinutes
	assert.Greater(t, ledger.acknowledged.Load(), before+100, "it stopped acknowledging")
	endOutage()
	stop()

	awaitPage(t, broker, "/metrics", 200, `(?s)yarder_store_failing 0\n.*yarder_wal_backlog_bytes 0\n`)
	ledger.verify(broker, ledger.sent.Load())
	store.AwaitNoUploads(t)
	assert.NotContains(t, broker.Log(), servers.SecretKey)
}

func TestProducersAreToldToRetryWhenNothingMoreCanBeTaken(t *testing.T) {
	t.Parallel()
	for kind, reason := range map[string]string{"disk": "the WAL is full", "bucket": "403 AccessDenied"} {
		store := rig.NewStore(t, rig.Seaweed)
		// The store is down while the broker starts.
		endOutage := store.Proxy.Add(faultproxy.Reset)
		broker := rig.NewYarder(t, storeFlag(store), "--wal", kind, "--wal-max-bytes=1MiB")
		require.NoError(t, broker.Launch())
		awaitPage(t, broker, "/readyz", 503, `starting\nthe store has been failing`)
		awaitPage(t, broker, "/healthz", 200, "ok")
		endOutage()
		require.NoError(t, broker.AwaitReady(t.Context()))

		// Then it refuses writes, while a producer runs.
		ledger := newLedger(t, broker, 10_000)
		allowWrites := store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Put), faultproxy.Status(403, "AccessDenied")))
		stop := ledger.keepWriting(10, 50*time.Millisecond)
		awaitPage(t, broker, "/readyz", 503, reason+`(?s:.*)AccessDenied`)
		awaitPage(t, broker, "/metrics", 200, `(?s)yarder_ready 0\n.*api="Produce",error="KAFKA_STORAGE_ERROR"`)

		allowWrites()
		stop()
		require.NoError(t, broker.AwaitReady(t.Context()))
		ledger.verify(broker, ledger.sent.Load())
	}
}

func TestTwoHundredKillsLoseNothingAcknowledged(t *testing.T) {
	t.Parallel()
	flags := []string{
		"--wal-file-bytes=64KiB", "--wal-file-age=50ms", "--roll-bytes=256KiB", "--roll-age=1s",
		"--snapshot-interval=100ms", "--garbage-grace=1s",
	}
	broker := rig.Serve(t, flags...)
	ledger := newLedger(t, broker, 100)
	stop := ledger.keepWriting(10, 5*time.Millisecond)

	random := rand.New(rand.NewPCG(1, 1))
	walKinds := []string{"disk", "disk", "disk", "bucket"}
	for round := range 200 {
		broker.Kill()
		broker.Flags = append([]string{"--wal", walKinds[random.IntN(len(walKinds))]}, flags...)
		require.NoError(t, broker.Launch())

		// One kill in four comes while the broker recovers from the last.
		if round%4 == 0 {
			time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
			continue
		}
		before := ledger.acknowledged.Load()
		rig.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, ledger.acknowledged.Load(), before) })
		time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
		// One in eight waits until the janitor is at work.
		if round%8 == 1 {
			time.Sleep(time.Duration(900+random.IntN(1200)) * time.Millisecond)
		}
	}
	stop()

	ledger.verify(broker, ledger.sent.Load())
	assert.Contains(t, broker.Log(), "rolled WAL files")
	assert.NotRegexp(t, "level=(ERROR|WARN)", broker.Log())
	requireBucketMatchesCatalog(t, broker, filepath.Join(broker.DataDir(), "bucket"))
}

// No file may grow past 1 MiB. A commit adds several pages to the catalog's log, so the size
// of the records decides whether that or the WAL file is the first to be cut short.
func TestADiskThatTakesNoMoreLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	cases := map[string]struct {
		recordBytes, recordsAtOnce int
		errorCode, cause           string
	}{
		"the WAL":     {recordBytes: 5000, recordsAtOnce: 30, errorCode: "KAFKA_STORAGE_ERROR", cause: "file too large"},
		"the catalog": {recordBytes: 10, recordsAtOnce: 1, errorCode: "REQUEST_TIMED_OUT", cause: "disk I/O error"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := rig.NewStore(t, rig.Seaweed)
			broker := rig.NewYarder(t, storeFlag(store), "--wal-file-age=1h", "--snapshot-interval=1h")
			// A new catalog takes a third of this, and the rest leaves the WAL time to fill up first.
			broker.Wrapper = []string{"prlimit", "--fsize=2097152"}
			require.NoError(t, broker.Start(t.Context()))
			ledger := newLedger(t, broker, c.recordBytes)
			// The first snapshot ends the WAL file. If that came just as the catalog filled up, no commit would be tried again.
			rig.Eventually(t, func(c *assert.CollectT) { assert.NotEmpty(c, store.Objects(t, faultproxy.KeyHas("snapshots/"))) })
			stop := ledger.keepWriting(c.recordsAtOnce, 20*time.Millisecond)
			awaitPage(t, broker, "/metrics", 200, `api="Produce",error="`+c.errorCode+`"`)
			assert.Contains(t, broker.Log(), c.cause)

			broker.Kill()
			broker.Wrapper = nil
			require.NoError(t, broker.Start(t.Context()))
			stop()
			ledger.verify(broker, ledger.sent.Load())
		})
	}
}

func TestAConsumerIsStoppedAtDamage(t *testing.T) {
	t.Parallel()
	broker := rig.Serve(t, "--wal-file-age=1h", "--snapshot-interval=1h")
	ledger := newLedger(t, broker, 1000)
	for range 30 {
		ledger.write(1)
	}
	broker.Kill()

	// Record 15 is at offset 5 of partition 0. It is overwritten in every copy of the WAL.
	onDisk, err := filepath.Glob(filepath.Join(broker.DataDir(), "wal", "*"))
	require.NoError(t, err)
	inBucket, err := filepath.Glob(filepath.Join(broker.DataDir(), "bucket", "wal", "*"))
	require.NoError(t, err)
	for _, file := range append(onDisk, inBucket...) {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(file, bytes.Replace(data, ledger.value(15), ledger.value(18), 1), 0o600))
	}
	require.NoError(t, broker.Start(t.Context()))

	fromStart := map[string]map[int32]kgo.Offset{"ledger": {0: kgo.NewOffset().AtStart()}}
	consumer := connect(t, broker, kgo.ConsumePartitions(fromStart), kgo.KeepRetryableFetchErrors())
	ctx := rig.Patient(t)
	read := 0
	var fetchErr error
	for fetchErr == nil {
		fetches := consumer.PollFetches(ctx)
		read += fetches.NumRecords()
		fetchErr = fetches.Err()
	}

	assert.ErrorIs(t, fetchErr, kerr.CorruptMessage)
	assert.Equal(t, 5, read)
	awaitPage(t, broker, "/status", 200, `ledger-0 cannot be read at offset 5: .*WAL file wal/.* is damaged`)
	assert.Regexp(t, `level=ERROR msg="stored records are damaged`, broker.Log())
}
