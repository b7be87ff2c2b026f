// Package broker_test runs `yarder serve` as an operator would, with real clients and real faults.
package broker_test

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

const mib = 1 << 20

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin) }

// eager makes the background work happen within seconds.
var eager = []string{"--wal-file-age=200ms", "--roll-age=1s", "--snapshot-interval=500ms", "--garbage-grace=1s"}

func connect(t *testing.T, y *servers.Yarder, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(y.Address), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0),
	}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func admin(t *testing.T, y *servers.Yarder) *kadm.Client { return kadm.NewClient(connect(t, y)) }

// A ledger produces numbered records to the partitions of the topic "ledger" in turn, and checks that they come back.
type ledger struct {
	*testing.T
	client             *kgo.Client
	size               int
	sent, acknowledged atomic.Int64
}

const ledgerPartitions = 3

func newLedger(t *testing.T, y *servers.Yarder, recordSize int) *ledger {
	_, err := admin(t, y).CreateTopic(rig.Patient(t), ledgerPartitions, 3, nil, "ledger")
	require.NoError(t, err)
	return &ledger{T: t, client: connect(t, y, kgo.MaxBufferedRecords(2000), kgo.StopProducerOnDataLossDetected()), size: recordSize}
}

func (l *ledger) value(n int64) []byte {
	return append(strconv.AppendInt(nil, n, 10), workload.Value(uint64(n), l.size)...)
}

func (l *ledger) send(ctx context.Context, count int) {
	for range count {
		n := l.sent.Add(1) - 1
		l.client.Produce(ctx, &kgo.Record{Topic: "ledger", Partition: int32(n % ledgerPartitions), Value: l.value(n)}, func(r *kgo.Record, err error) {
			if l.Context().Err() == nil && assert.NoError(l, err) && assert.Equal(l, n/ledgerPartitions, r.Offset) {
				l.acknowledged.Add(1)
			}
		})
	}
}

func (l *ledger) write(count int) {
	l.send(l.Context(), count)
	require.NoError(l, l.client.Flush(rig.Patient(l.T)))
}

// keepWriting sends count records after each pause, until stop, which waits for their acknowledgements.
func (l *ledger) keepWriting(count int, pause time.Duration) (stop func()) {
	var over atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for ; !over.Load() && l.Context().Err() == nil; time.Sleep(pause) {
			l.send(l.Context(), count)
		}
	})
	return func() {
		over.Store(true)
		writer.Wait()
		l.write(0)
	}
}

// verify requires that a broker has exactly the first n records, each once and in order.
func (l *ledger) verify(y *servers.Yarder, n int64) {
	l.Helper()
	require.Positive(l, n)
	require.Equal(l, n, l.length(y))
	consumer := connect(l.T, y, kgo.ConsumeTopics("ledger"))
	defer consumer.Close()
	var next [ledgerPartitions]int64
	for ctx := rig.Patient(l.T); n > 0; {
		fetches := consumer.PollFetches(ctx)
		require.NoError(l, fetches.Err())
		for r := range fetches.RecordsAll() {
			if r.Offset != next[r.Partition] || !bytes.Equal(l.value(r.Offset*ledgerPartitions+int64(r.Partition)), r.Value) {
				require.FailNow(l, fmt.Sprintf("partition %d has %.20q at offset %d, where offset %d is due", r.Partition, r.Value, r.Offset, next[r.Partition]))
			}
			next[r.Partition], n = r.Offset+1, n-1
		}
	}
}

func (l *ledger) length(y *servers.Yarder) (n int64) {
	ends, err := admin(l.T, y).ListEndOffsets(rig.Patient(l.T), "ledger")
	require.NoError(l, err)
	ends.Each(func(end kadm.ListedOffset) { n += end.Offset })
	return n
}

// awaitPage waits until one of the broker's pages has this status and matches a pattern.
func awaitPage(t *testing.T, y *servers.Yarder, path string, status int, pattern string) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		got, body, err := servers.Get(t.Context(), y.HTTP, path)
		require.NoError(c, err)
		assert.Equal(c, status, got)
		assert.Regexp(c, pattern, body)
	})
}

// awaitExit returns the status of a broker that is to end by itself.
func awaitExit(t *testing.T, y *servers.Yarder) int {
	t.Helper()
	rig.Await(t, y.Ended())
	return y.ExitCode()
}
