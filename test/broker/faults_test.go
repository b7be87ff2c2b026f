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

func storeFlag(store *rig.Store) string { return "--store=" + store.StoreURL(store.Proxy.URL, "kafka") }

// forgetting has the store forget uploads whose keys hold text, and counts the parts that it really answered with NoSuchUpload.
func forgetting(text string, times int64, count *atomic.Int64) faultproxy.Fault {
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
	var ofWAL, ofSegments atomic.Int64
	store.Proxy.Add(forgetting("/wal/", 3, &ofWAL), forgetting("/ledger-", 3, &ofSegments))
	y := rig.Serve(t, storeFlag(store), "--wal-file-bytes=10MiB", "--roll-bytes=30MiB", "--garbage-grace=1s")
	l := newLedger(t, y, 10_000)
	stop := l.keepWriting(20, 20*time.Millisecond)
	rig.Eventually(t, func(c *assert.CollectT) {
		assert.GreaterOrEqual(c, min(ofWAL.Load(), ofSegments.Load()), int64(3), "parts answered with NoSuchUpload")
	})
	stop()

	stop = l.keepWriting(1, 20*time.Millisecond)
	off, outage := store.Proxy.Add(faultproxy.Status(503, "SlowDown")), time.After(2*time.Minute)
	awaitPage(t, y, "/readyz", 200, `store has been failing.*503 SlowDown(?s:.*)wait in the WAL`)
	awaitPage(t, y, "/metrics", 200, `(?s)yarder_store_failing 1\n.*class="throttled"`)
	before := l.acknowledged.Load()
	<-outage
	assert.Greater(t, l.acknowledged.Load(), before+100, "it stopped acknowledging")
	off()
	stop()

	awaitPage(t, y, "/metrics", 200, `(?s)yarder_store_failing 0\n.*yarder_wal_backlog_bytes 0\n`)
	l.verify(y, l.sent.Load())
	store.AwaitNoUploads(t)
	assert.NotContains(t, y.Log(), servers.SecretKey)
}

func TestProducersAreToldToRetryWhenNothingMoreCanBeTaken(t *testing.T) {
	t.Parallel()
	for kind, reason := range map[string]string{"disk": "the WAL is full", "bucket": "403 AccessDenied"} {
		store := rig.NewStore(t, rig.Seaweed)
		off := store.Proxy.Add(faultproxy.Reset)
		y := rig.NewYarder(t, storeFlag(store), "--wal", kind, "--wal-max-bytes=1MiB")
		require.NoError(t, y.Launch())
		awaitPage(t, y, "/readyz", 503, `starting\nthe store has been failing`)
		awaitPage(t, y, "/healthz", 200, "ok")
		off()
		require.NoError(t, y.AwaitReady(t.Context()))

		l := newLedger(t, y, 10_000)
		off = store.Proxy.Add(faultproxy.When(faultproxy.Is(faultproxy.Put), faultproxy.Status(403, "AccessDenied")))
		stop := l.keepWriting(10, 50*time.Millisecond)
		awaitPage(t, y, "/readyz", 503, reason+`(?s:.*)AccessDenied`)
		awaitPage(t, y, "/metrics", 200, `(?s)yarder_ready 0\n.*api="Produce",error="KAFKA_STORAGE_ERROR"`)
		off()
		stop()
		require.NoError(t, y.AwaitReady(t.Context()))
		l.verify(y, l.sent.Load())
	}
}

func TestTwoHundredKillsLoseNothingAcknowledged(t *testing.T) {
	t.Parallel()
	y := rig.Serve(t, "--wal-file-bytes=64KiB", "--wal-file-age=50ms", "--roll-bytes=256KiB", "--roll-age=1s", "--snapshot-interval=100ms", "--garbage-grace=1s")
	l, random, flags := newLedger(t, y, 100), rand.New(rand.NewPCG(1, 1)), y.Flags
	stop := l.keepWriting(10, 5*time.Millisecond)
	for round := range 200 {
		y.Kill()
		y.Flags = append([]string{"--wal", []string{"disk", "disk", "disk", "bucket"}[random.IntN(4)]}, flags...)
		require.NoError(t, y.Launch())
		if round%4 == 0 { // while it recovers
			time.Sleep(time.Duration(random.IntN(30_000)) * time.Microsecond)
			continue
		}
		before := l.acknowledged.Load()
		rig.Eventually(t, func(c *assert.CollectT) { assert.Greater(c, l.acknowledged.Load(), before) })
		if time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond); round%8 == 1 { // while its janitor works
			time.Sleep(time.Duration(900+random.IntN(1200)) * time.Millisecond)
		}
	}
	stop()
	l.verify(y, l.sent.Load())
	assert.Contains(t, y.Log(), "rolled WAL files")
	assert.NotRegexp(t, "level=(ERROR|WARN)", y.Log())
	requireTidyBucket(t, y, filepath.Join(y.DataDir(), "bucket"))
}

func TestADiskThatTakesNoMoreLosesNothingAcknowledged(t *testing.T) {
	t.Parallel()
	// No file may grow past 1 MiB: writes of the WAL are cut short, and in time those of the catalog too.
	y := rig.NewYarder(t, storeFlag(rig.NewStore(t, rig.Seaweed)))
	y.Wrapper = []string{"prlimit", "--fsize=1048576"}
	require.NoError(t, y.Start(t.Context()))
	l := newLedger(t, y, 5000)
	stop := l.keepWriting(30, 20*time.Millisecond)
	awaitPage(t, y, "/metrics", 200, `(?s)api="Produce",error="KAFKA_STORAGE_ERROR".*api="Produce",error="REQUEST_TIMED_OUT"`)
	assert.Contains(t, y.Log(), "file too large")
	y.Kill()
	y.Wrapper = nil
	require.NoError(t, y.Start(t.Context()))
	stop()
	l.verify(y, l.sent.Load())
}

func TestAConsumerIsStoppedAtDamage(t *testing.T) {
	t.Parallel()
	y := rig.Serve(t, "--wal-file-age=1h", "--snapshot-interval=1h")
	l := newLedger(t, y, 1000)
	for range 30 {
		l.write(1)
	}
	y.Kill()
	files, err := filepath.Glob(filepath.Join(y.DataDir(), "wal", "*"))
	require.NoError(t, err)
	buckets, err := filepath.Glob(filepath.Join(y.DataDir(), "bucket", "wal", "*"))
	require.NoError(t, err)
	for _, file := range append(files, buckets...) {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(file, bytes.Replace(data, l.value(15), l.value(18), 1), 0o600))
	}
	require.NoError(t, y.Start(t.Context()))

	consumer := connect(t, y, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"ledger": {0: kgo.NewOffset().AtStart()}}), kgo.KeepRetryableFetchErrors())
	read := 0
	for ctx := rig.Patient(t); err == nil; {
		fetches := consumer.PollFetches(ctx)
		read, err = read+fetches.NumRecords(), fetches.Err()
	}
	assert.ErrorIs(t, err, kerr.CorruptMessage)
	assert.Equal(t, 5, read)
	awaitPage(t, y, "/status", 200, `ledger-0 cannot be read at offset 5: .*WAL file wal/.* is damaged`)
	assert.Regexp(t, `level=ERROR msg="stored records are damaged`, y.Log())
}
