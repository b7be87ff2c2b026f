package migrate_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/test/rig"
)

// The isolation levels, as Fetch numbers them.
const (
	readUncommitted int8 = 0
	readCommitted   int8 = 1
)

// A record is all that a consumer learns of one offset, which may hold a transaction's marker.
type record struct {
	Key, Value  string
	Headers     string
	Timestamp   int64
	Producer    int64
	LeaderEpoch int32
	Control     bool
	// Transactional is set for the markers too.
	Transactional bool
}

// A logView is what a partition gives at one isolation level. franz-go decodes it, so it shares no mistakes with Yarder's code.
type logView struct {
	start, end int64
	// batches has each batch's bytes by its base offset, and records has each record by its offset.
	batches map[int64]string
	records map[int64]record
}

// A partitionLog is a partition as consumers see it.
type partitionLog struct {
	uncommitted, committed logView
}

// readLogs reads every partition of the topics from its start to its end. It begins again if a fetch fails.
func readLogs(t *testing.T, brokers string, topics ...string) map[partition]partitionLog {
	t.Helper()
	client := connect(t, brokers)
	var logs map[partition]partitionLog
	rig.Eventually(t, func(c *assert.CollectT) { logs = tryReadLogs(t.Context(), c, client, topics...) })
	return logs
}

func tryReadLogs(ctx context.Context, t require.TestingT, client *kgo.Client, topics ...string) map[partition]partitionLog {
	admin := kadm.NewClient(client)
	details, err := admin.ListTopics(ctx, topics...)
	require.NoError(t, err)
	require.NoError(t, details.Error())
	listed, err := admin.ListStartOffsets(ctx, topics...)
	require.NoError(t, err)
	starts := byPartition(t, listed)
	listed, err = admin.ListCommittedOffsets(ctx, topics...)
	require.NoError(t, err)
	lastStableOffsets := byPartition(t, listed)

	logs := map[partition]partitionLog{}
	for p, end := range highWatermarks(ctx, t, admin, topics...) {
		reader := logReader{
			partition: p,
			topicID:   details[p.topic].ID,
			leader:    client.Broker(int(details[p.topic].Partitions[p.number].Leader)),
		}
		logs[p] = partitionLog{
			uncommitted: reader.read(ctx, t, readUncommitted, starts[p], end),
			committed:   reader.read(ctx, t, readCommitted, starts[p], lastStableOffsets[p]),
		}
	}
	return logs
}

// A logReader sends its own fetches, because a consumer would not show the bytes of the batches.
type logReader struct {
	partition
	topicID [16]byte
	leader  *kgo.Broker
}

func (r logReader) read(ctx context.Context, t require.TestingT, isolation int8, start, end int64) logView {
	view := logView{start: start, end: end, batches: map[int64]string{}, records: map[int64]record{}}
	options := kgo.ProcessFetchPartitionOpts{KeepControlRecords: true, Offset: start}
	if isolation == readCommitted {
		options.IsolationLevel = kgo.ReadCommitted()
	}
	for options.Offset < end {
		fetched := r.fetch(ctx, t, isolation, options.Offset)
		view.addBatches(fetched.RecordBatches)
		decoded, next := kgo.ProcessFetchPartition(options, fetched, kgo.DefaultDecompressor(), nil)
		require.NoError(t, decoded.Err)
		require.Greater(t, next, options.Offset, "%v gives nothing, and ends at %d", r.partition, end)
		for _, got := range decoded.Records {
			view.records[got.Offset] = recordOf(got)
		}
		options.Offset = next
	}
	return view
}

func (r logReader) fetch(ctx context.Context, t require.TestingT, isolation int8, offset int64) *kmsg.FetchResponseTopicPartition {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition = r.number
	wanted.FetchOffset = offset
	wanted.PartitionMaxBytes = 1 << 20
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = isolation
	request.MinBytes = 1
	request.MaxWaitMillis = 5000
	request.Topics = []kmsg.FetchRequestTopic{{Topic: r.topic, TopicID: r.topicID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}

	response, err := request.RequestWith(ctx, r.leader)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(response.ErrorCode))
	fetched := &response.Topics[0].Partitions[0]
	require.NoError(t, kerr.ErrorForCode(fetched.ErrorCode), "%v at %d", r.partition, offset)
	return fetched
}

// addBatches notes the batches of a fetch, and passes over the part of one that Kafka may send at the end.
func (v logView) addBatches(data []byte) {
	// A batch begins with its base offset in 8 bytes, and then the length of the rest in 4.
	const prefixSize = 12
	for len(data) >= prefixSize {
		size := prefixSize + int(binary.BigEndian.Uint32(data[8:]))
		if size > len(data) {
			return
		}
		v.batches[int64(binary.BigEndian.Uint64(data))] = string(data[:size])
		data = data[size:]
	}
}

func recordOf(r *kgo.Record) record {
	return record{
		Key:         string(r.Key),
		Value:       string(r.Value),
		Headers:     fmt.Sprint(r.Headers),
		Timestamp:   r.Timestamp.UnixMilli(),
		Producer:    r.ProducerID,
		LeaderEpoch: r.LeaderEpoch,
		Control:     r.Attrs.IsControl(),

		Transactional: r.Attrs.IsTransactional(),
	}
}

// abortKey is the key of a marker that aborts: the version 0 and the type 0, in two bytes each.
const abortKey = "\x00\x00\x00\x00"

// withoutAborted works out from the markers what read_committed must give of a log whose transactions have all ended.
func (v logView) withoutAborted() map[int64]record {
	kept := map[int64]record{}
	// aborts says of each producer whether its next marker aborts.
	aborts := map[int64]bool{}
	for _, offset := range slices.Backward(slices.Sorted(maps.Keys(v.records))) {
		r := v.records[offset]
		if r.Control {
			aborts[r.Producer] = r.Key == abortKey
		}
		if r.Control || !r.Transactional || !aborts[r.Producer] {
			kept[offset] = r
		}
	}
	return kept
}

// dataOffsets returns the offsets of the records that are not markers, in order.
func (v logView) dataOffsets() []int64 {
	offsets := slices.Sorted(maps.Keys(v.records))
	return slices.DeleteFunc(offsets, func(offset int64) bool { return v.records[offset].Control })
}

// assertSameLogs checks that got has the bounds, the records and the very batches of want, at both isolation levels.
func assertSameLogs(t require.TestingT, want, got map[partition]partitionLog) {
	require.ElementsMatch(t, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got)))
	for p := range want {
		assertSameView(t, want[p].uncommitted, got[p].uncommitted, fmt.Sprint(p, " with read_uncommitted"))
		assertSameView(t, want[p].committed, got[p].committed, fmt.Sprint(p, " with read_committed"))
	}
}

func assertSameView(t require.TestingT, want, got logView, name string) {
	assert.Equal(t, want.start, got.start, "the start of %s", name)
	assert.Equal(t, want.end, got.end, "the end of %s", name)
	assertIncludes(t, got.records, want.records, "the copy's records of "+name)
	assertIncludes(t, want.records, got.records, "the source's records of "+name)
	assertIncludes(t, got.batches, want.batches, "the copy's batches of "+name)
	assertIncludes(t, want.batches, got.batches, "the source's batches of "+name)
}

// assertIncludes checks that whole has all of part at the same offsets. It names only the first that differs.
func assertIncludes[V comparable](t require.TestingT, whole, part map[int64]V, name string) {
	for _, offset := range slices.Sorted(maps.Keys(part)) {
		value, found := whole[offset]
		if !found {
			assert.Fail(t, fmt.Sprintf("%s lack offset %d", name, offset))
			return
		}
		if !assert.Equal(t, part[offset], value, "%s, at offset %d", name, offset) {
			return
		}
	}
}
