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

const ledgerPartitions = 3

// A ledger produces numbered records to the partitions of the topic "ledger" in turn, and checks that they come back.
// Record n belongs in partition n%3 at offset n/3, so a record that is lost, repeated or moved shows at once.
type ledger struct {
	*testing.T
	client             *kgo.Client
	recordSize         int
	sent, acknowledged atomic.Int64
}

// newLedger creates the topic.
func newLedger(t *testing.T, broker *servers.Yarder, recordSize int) *ledger {
	_, err := admin(t, broker).CreateTopic(rig.Patient(t), ledgerPartitions, 3, nil, "ledger")
	require.NoError(t, err)
	client := connect(t, broker, kgo.MaxBufferedRecords(2000), kgo.StopProducerOnDataLossDetected())
	return &ledger{T: t, client: client, recordSize: recordSize}
}

// value returns the value of record n.
func (l *ledger) value(n int64) []byte {
	return append(strconv.AppendInt(nil, n, 10), workload.Value(uint64(n), l.recordSize)...)
}

// valueAt returns the value that belongs at an offset.
func (l *ledger) valueAt(partition int32, offset int64) []byte {
	return l.value(offset*ledgerPartitions + int64(partition))
}

// send produces the next count records, and does not wait for their acknowledgements.
func (l *ledger) send(ctx context.Context, count int) {
	for range count {
		n := l.sent.Add(1) - 1
		record := &kgo.Record{Topic: "ledger", Partition: int32(n % ledgerPartitions), Value: l.value(n)}
		l.client.Produce(ctx, record, func(sent *kgo.Record, err error) {
			// The records that are still on their way when the test ends are failed by the client.
			if l.Context().Err() != nil {
				return
			}
			if assert.NoError(l, err) && assert.Equal(l, n/ledgerPartitions, sent.Offset) {
				l.acknowledged.Add(1)
			}
		})
	}
}

// flush waits until every record that was sent has been answered.
func (l *ledger) flush() {
	require.NoError(l, l.client.Flush(rig.Patient(l.T)))
}

// write produces the next count records, and waits for their acknowledgements.
func (l *ledger) write(count int) {
	l.send(l.Context(), count)
	l.flush()
}

// keepWriting sends count records and pauses, again and again. stop ends that, and waits for the acknowledgements.
func (l *ledger) keepWriting(count int, pause time.Duration) (stop func()) {
	var stopped atomic.Bool
	var writer sync.WaitGroup
	writer.Go(func() {
		for !stopped.Load() && l.Context().Err() == nil {
			l.send(l.Context(), count)
			time.Sleep(pause)
		}
	})
	return func() {
		stopped.Store(true)
		writer.Wait()
		l.flush()
	}
}

// verify requires that a broker has exactly the first count records, each once and in order.
func (l *ledger) verify(broker *servers.Yarder, count int64) {
	l.Helper()
	require.Positive(l, count)
	require.Equal(l, count, l.length(broker))

	consumer := connect(l.T, broker, kgo.ConsumeTopics("ledger"))
	defer consumer.Close()
	ctx := rig.Patient(l.T)
	var next [ledgerPartitions]int64
	var read int64
	for read < count {
		fetches := consumer.PollFetches(ctx)
		require.NoError(l, fetches.Err())
		for record := range fetches.RecordsAll() {
			due := next[record.Partition]
			if record.Offset != due || !bytes.Equal(record.Value, l.valueAt(record.Partition, due)) {
				require.FailNow(l, fmt.Sprintf("partition %d has %.20q at offset %d, where offset %d is due",
					record.Partition, record.Value, record.Offset, due))
			}
			next[record.Partition]++
			read++
		}
	}
}

// length returns the sum of the partitions' high watermarks.
func (l *ledger) length(broker *servers.Yarder) int64 {
	ends, err := admin(l.T, broker).ListEndOffsets(rig.Patient(l.T), "ledger")
	require.NoError(l, err)
	var total int64
	ends.Each(func(end kadm.ListedOffset) { total += end.Offset })
	return total
}
