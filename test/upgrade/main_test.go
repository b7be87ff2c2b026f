// Package upgrade_test checks that today's binary opens all that earlier releases stored,
// and that it can take the place of the last release in a running cluster.
package upgrade_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
	"github.com/yarder-project/yarder/test/workload"
)

func TestMain(m *testing.M) { rig.Main(m, servers.BuildPlugin, rig.Parallel(6)) }

// clientOptions are the options that reach some brokers.
type clientOptions []kgo.Opt

func optionsFor(addresses ...string) clientOptions {
	return clientOptions{
		kgo.SeedBrokers(addresses...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.FetchMaxWait(500 * time.Millisecond),
	}
}

func (o clientOptions) with(more ...kgo.Opt) clientOptions { return slices.Concat(o, more) }

// connect returns a client that is closed when the test ends.
func (o clientOptions) connect(t *testing.T, more ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(o.with(more...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// readAll returns the topics' records up to their present ends, in order of topic, partition and offset.
func (o clientOptions) readAll(t *testing.T, level kgo.IsolationLevel, topics ...string) []*kgo.Record {
	t.Helper()
	ctx := rig.Patient(t)
	// Control records are kept, because the last offset of a partition may be one.
	consumer := o.connect(t, kgo.ConsumeTopics(topics...), kgo.FetchIsolationLevel(level), kgo.KeepControlRecords())
	defer consumer.Close()
	ends, err := kadm.NewClient(consumer).ListEndOffsets(ctx, topics...)
	require.NoError(t, err)
	require.NoError(t, ends.Error())

	unfinished := 0
	ends.Each(func(end kadm.ListedOffset) {
		if end.Offset > 0 {
			unfinished++
		}
	})

	var records []*kgo.Record
	for unfinished > 0 {
		fetches := consumer.PollFetches(ctx)
		require.NoError(t, fetches.Err(), "%d partitions were not read to their ends", unfinished)
		for record := range fetches.RecordsAll() {
			if record.Offset == ends[record.Topic][record.Partition].Offset-1 {
				unfinished--
			}
			if !record.Attrs.IsControl() {
				records = append(records, record)
			}
		}
	}

	// The sort is stable and ignores offsets, so that records which came out of order stay so.
	slices.SortStableFunc(records, func(a, b *kgo.Record) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return records
}

func produceRequest(topic string, partition int32, batch workload.Batch) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic:      topic,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch.Bytes()}},
	}}}
}
