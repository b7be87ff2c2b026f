package clouds_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/jvm"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestEachCloudKeepsTheContract(t *testing.T) {
	t.Parallel()
	for name, create := range clouds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.Contract(t, func(t *testing.T) store.Bucket { return create(t, nil).open(t) })
		})
	}
}

// nth matches every nth request of a kind, until it has matched that many times.
func nth(op faultproxy.Op, n, times int64) faultproxy.Match {
	var count atomic.Int64
	return func(r faultproxy.Request) bool {
		if r.Op != op {
			return false
		}
		seen := count.Add(1)
		return seen%n == 0 && seen <= n*times
	}
}

// A faultCase is a fault, and the least number of times that it makes an upload restart.
type faultCase struct {
	fault    faultproxy.Fault
	restarts int
}

// faultCases returns new faults at each call, since they count the requests that they see.
func (c cloud) faultCases() map[string]faultCase {
	once := func(op faultproxy.Op, n int64, fault faultproxy.Fault) faultproxy.Fault {
		return faultproxy.When(nth(op, n, 1), fault)
	}
	return map[string]faultCase{
		"vanished before a part":   {fault: once(faultproxy.Part, 2, c.vanish), restarts: 1},
		"vanished three times":     {fault: faultproxy.When(nth(faultproxy.Complete, 1, 3), c.vanish), restarts: 3},
		"a lost reply to a part":   {fault: once(faultproxy.Part, 2, faultproxy.LoseReply)},
		"a lost reply to Complete": {fault: once(faultproxy.Complete, 1, faultproxy.LoseReply)},
		"a reset in mid-part":      {fault: once(faultproxy.Part, 2, faultproxy.ResetMidBody)},
		"a part damaged in flight": {fault: once(faultproxy.Part, 2, faultproxy.FlipRequestByte)},
		"damage under a lost reply": {fault: faultproxy.Chain(
			once(faultproxy.Part, 1, faultproxy.FlipRequestByte),
			once(faultproxy.Complete, 1, faultproxy.LoseReply),
		)},
		"503 for a while":     {fault: faultproxy.When(nth(faultproxy.Part, 1, 4), faultproxy.Status(503, "ServerBusy"))},
		"downloads cut short": {fault: faultproxy.When(nth(faultproxy.Get, 2, 2), faultproxy.CutShort)},
	}
}

func TestOneCallSurvivesEachFault(t *testing.T) {
	inEachCloud(t, func(t *testing.T, c cloud) {
		driver := jvm.Start(t, jvm.Options{})
		require.NoError(t, driver.Configure(rig.Merge(c.settings, map[string]string{"yarder.upload.concurrency": "1"})))
		for _, size := range []int64{3*mib + 1000, 3 * mib} {
			s := jvm.NewSegment(t, size)
			for name, f := range c.faultCases() {
				off := c.proxy.Add(f.fault)
				again := s.Again()
				require.NoError(t, driver.Copy(again), name)
				driver.Verify(t, again)
				off()
				assert.GreaterOrEqual(t, len(rig.Lines(driver.Process, "restarting the upload", again.ID)), f.restarts, name)
				require.NoError(t, driver.Do(jvm.Order{Op: "delete", Segment: again}).Err())
			}
		}
		assert.Empty(t, objects(t, c.open(t)))
		for _, r := range c.proxy.Seen(func(r faultproxy.Request) bool { return r.UploadID != "" }) {
			require.NotContains(t, driver.Log(), r.UploadID, "a session's address is a secret")
		}
	})
}

func testKafka(t *testing.T, c cloud) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*rig.Patience)
	defer cancel()
	broker, err := servers.StartKafka(ctx, servers.KafkaConfig{Dir: t.TempDir(), Settings: servers.Tiering(c.settings)})
	require.NoError(t, err)
	defer broker.AwaitDaemons(rig.Patience)
	defer broker.Kill()
	topic, err := workload.NewTopic(ctx, broker, "orders", 2, 3*mib)
	require.NoError(t, err)
	defer topic.Close()
	require.NoError(t, topic.Produce(ctx, 7*mib))
	require.NoError(t, topic.AwaitTiered(ctx))
	require.NoError(t, topic.Verify(ctx))
	found, err := topic.Admin.ListOffsetsAfterMilli(ctx, topic.Record(0, 400).Timestamp.UnixMilli(), topic.Name)
	require.NoError(t, err)
	assert.EqualValues(t, 400, found[topic.Name][1].Offset)

	bucket := c.open(t)
	require.Len(t, objects(t, bucket), 12)
	_, err = topic.Admin.DeleteTopic(ctx, topic.Name)
	require.NoError(t, err)
	rig.Eventually(t, func(c *assert.CollectT) { assert.Empty(c, objects(c, bucket)) })
	assert.Empty(t, rig.Lines(broker.Process, "ERROR "))
}

func TestKafkaTiersToEachCloud(t *testing.T) { inEachCloud(t, testKafka) }

func TestKafkaTiersToADirectory(t *testing.T) {
	t.Parallel()
	testKafka(t, cloud{settings: map[string]string{
		"storage.backend.class": aiven + "filesystem.FileSystemStorage",
		"storage.root":          t.TempDir(),
		"yarder.state.dir":      t.TempDir(),
	}})
}

func TestTheBrokerIsRestoredFromEachCloud(t *testing.T) {
	inEachCloud(t, func(t *testing.T, c cloud) {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		serve := func(y *servers.Yarder) *kgo.Client {
			y.Wrapper = append([]string{"env"}, c.env...)
			require.NoError(t, y.Start(ctx))
			t.Cleanup(y.Kill)
			client, err := kgo.NewClient(kgo.SeedBrokers(y.Address), kgo.AllowAutoTopicCreation(), kgo.ConsumeTopics("t"),
				kgo.ProducerBatchCompression(kgo.NoCompression()))
			require.NoError(t, err)
			t.Cleanup(client.Close)
			return client
		}
		first := servers.NewYarder(t.TempDir(), "--store", c.url, "--wal-file-age=1h", "--snapshot-interval=1h")
		client := serve(first)
		const records = 40
		for i := range uint64(records) {
			require.NoError(t, client.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: workload.Value(i, 500_000)}).FirstErr())
		}
		first.Stop(rig.Patience)
		require.NotEmpty(t, c.proxy.Seen(faultproxy.Is(faultproxy.Complete)))

		second := servers.NewYarder(t.TempDir(), first.Flags...)
		restore := servers.YarderCommand("restore", "--store", c.url, "--data", second.DataDir())
		restore.Env = append(restore.Env, c.env...)
		output, err := restore.CombinedOutput()
		require.NoError(t, err, "%s", output)
		client = serve(second)
		var next uint64
		for next < records {
			fetches := client.PollFetches(ctx)
			require.NoError(t, fetches.Err())
			for r := range fetches.RecordsAll() {
				require.Equal(t, workload.Value(next, 500_000), r.Value)
				next++
			}
		}
	})
}
