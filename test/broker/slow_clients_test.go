package broker_test

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// A throttledConn reads slowly until hurry is closed.
type throttledConn struct {
	net.Conn
	hurry <-chan struct{}
}

func (c throttledConn) Read(p []byte) (int, error) {
	select {
	case <-c.hurry:
		return c.Conn.Read(p)
	case <-time.After(100 * time.Millisecond):
		return c.Conn.Read(p[:min(len(p), 32<<10)])
	}
}

func TestSlowConsumersGetWholeAnswersWhileTheirRecordsMoveToSegments(t *testing.T) {
	t.Parallel()
	bucket := t.TempDir()
	broker := rig.Serve(t, append([]string{"--store", bucket, "--buffer-bytes=32MiB", "--cache-bytes=8MiB"}, eager...)...)
	ledger := newLedger(t, broker, 10_000)
	const records = 1500
	ledger.write(records)

	request := &kmsg.FetchRequest{Version: 12, ReplicaID: -1, MaxBytes: 50 * mib, Topics: []kmsg.FetchRequestTopic{{Topic: "ledger"}}}
	for index := range int32(ledgerPartitions) {
		wanted := kmsg.FetchRequestTopicPartition{Partition: index, CurrentLeaderEpoch: -1, PartitionMaxBytes: 50 * mib}
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}

	hurry := make(chan struct{})
	var consumers sync.WaitGroup
	finish := sync.OnceFunc(func() {
		close(hurry)
		consumers.Wait()
	})
	defer finish()
	for range 8 {
		conn := rig.Dial(t, broker.Address).Conn
		// With a larger buffer, the kernel might take the whole response.
		require.NoError(t, conn.(*net.TCPConn).SetReadBuffer(256<<10))
		wire := &rig.Wire{Conn: throttledConn{Conn: conn, hurry: hurry}}
		consumers.Go(func() { requireWholeBatches(t, rig.Ask[*kmsg.FetchResponse](t, wire, request)) })
	}
	// Once this is so, the first and largest share of the buffer has gone to one of the slow consumers.
	awaitPage(t, broker, "/metrics", 200, `yarder_fetched_bytes_total [1-9]`)

	// Another consumer is served meanwhile, with the memory of the slow ones.
	quick := rig.Dial(t, broker.Address)
	rig.Eventually(t, func(c *assert.CollectT) {
		requireWholeBatches(c, rig.Ask[*kmsg.FetchResponse](c, quick, request))
		unloaded, err := servers.Metric(t.Context(), broker.HTTP, "yarder_fetches_unloaded_total")
		require.NoError(c, err)
		assert.Positive(c, unloaded)
	})
	ledger.verify(broker, records)
	requireBucketMatchesCatalog(t, broker, bucket)
	finish()
}

// requireWholeBatches requires that a response has some records, and that each partition's are intact batches from offset 0 on.
func requireWholeBatches(t require.TestingT, response *kmsg.FetchResponse) {
	var total int64
	for _, partition := range response.Topics[0].Partitions {
		require.Zero(t, partition.ErrorCode)
		var next int64
		data := partition.RecordBatches
		for len(data) > 0 {
			b, rest, err := batch.Cut(data)
			require.NoError(t, err)
			require.NoError(t, b.Verify())
			require.Equal(t, next, b.BaseOffset())
			next = b.EndOffset()
			data = rest
		}
		total += next
	}
	require.Positive(t, total)
}
