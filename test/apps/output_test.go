package apps_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
)

// connect returns a client that retries quickly, and is closed when the test ends.
func connect(t *testing.T, address string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	common := []kgo.Opt{
		kgo.SeedBrokers(address),
		kgo.MetadataMinAge(50 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }),
	}
	client, err := kgo.NewClient(append(common, opts...)...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func createTopics(t *testing.T, address string, partitions int32, topics ...string) {
	t.Helper()
	admin := kadm.NewClient(connect(t, address))
	created, err := admin.CreateTopics(rig.Patient(t), partitions, -1, nil, topics...)
	require.NoError(t, err)
	require.NoError(t, created.Error())
}

// An output is a topic that an application writes one record to for each number of its feed. It is read with read_committed.
type output struct {
	address string
	topic   string
	// describe returns the part of a record that tells it from the others.
	describe func(*kgo.Record) string

	admin    *kadm.Client
	follower *kgo.Client
	// seen has the description of each record that follower has read.
	seen map[string]bool
}

// watchOutput follows a topic, which need not exist yet.
func watchOutput(t *testing.T, address, topic string, describe func(*kgo.Record) string) *output {
	o := &output{address: address, topic: topic, describe: describe, seen: map[string]bool{}}
	o.admin = kadm.NewClient(connect(t, address))
	o.follower = o.newConsumer(t)
	return o
}

func recordValue(record *kgo.Record) string { return string(record.Value) }

func (o *output) newConsumer(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	common := []kgo.Opt{
		kgo.ConsumeTopics(o.topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(500 * time.Millisecond),
	}
	return connect(t, o.address, append(common, opts...)...)
}

// awaitCount waits until this many different records have been committed.
func (o *output) awaitCount(t *testing.T, count int) {
	t.Helper()
	ctx := rig.Patient(t)
	for len(o.seen) < count {
		require.NoError(t, ctx.Err(), "%s has %d different records of %d", o.topic, len(o.seen), count)
		// The consumer retries after an error by itself, and errors are expected of a broker that is being killed.
		for _, record := range o.follower.PollFetches(ctx).Records() {
			o.seen[o.describe(record)] = true
		}
	}
}

// awaitProgress waits until the application has committed a number that has yet to be fed, which shows that it is at work now.
func (o *output) awaitProgress(t *testing.T, from *feed) {
	t.Helper()
	// One number may be on its way already.
	o.awaitCount(t, from.count()+2)
}

// awaitOpenTransaction waits until the topic holds records that are neither committed nor aborted.
func (o *output) awaitOpenTransaction(t *testing.T) {
	t.Helper()
	rig.Eventually(t, func(c *assert.CollectT) {
		highWatermarks, lastStableOffsets := o.ends(t, c)
		assert.NotEqual(c, highWatermarks, lastStableOffsets, "%s has no open transaction", o.topic)
	})
}

// ends returns the high watermark and the last stable offset of each partition that has records.
func (o *output) ends(t *testing.T, c *assert.CollectT) (highWatermarks, lastStableOffsets map[int32]int64) {
	written, err := o.admin.ListEndOffsets(t.Context(), o.topic)
	require.NoError(c, err)
	require.NoError(c, written.Error())
	stable, err := o.admin.ListCommittedOffsets(t.Context(), o.topic)
	require.NoError(c, err)
	require.NoError(c, stable.Error())

	highWatermarks = map[int32]int64{}
	lastStableOffsets = map[int32]int64{}
	for partition, end := range written[o.topic] {
		if end.Offset > 0 {
			highWatermarks[partition] = end.Offset
			// Records and their commit may have arrived between the two requests.
			lastStableOffsets[partition] = min(end.Offset, stable[o.topic][partition].Offset)
		}
	}
	return highWatermarks, lastStableOffsets
}

// readAll waits for this many different records and for the end of every transaction. Then it reads the whole topic with a new
// consumer, and returns the description of each committed record, duplicates included.
func (o *output) readAll(t *testing.T, count int) []string {
	t.Helper()
	o.awaitCount(t, count)
	var unread map[int32]int64
	rig.Eventually(t, func(c *assert.CollectT) {
		highWatermarks, lastStableOffsets := o.ends(t, c)
		require.Equal(c, highWatermarks, lastStableOffsets, "%s has an open transaction", o.topic)
		unread = highWatermarks
	})

	// A partition may end with a transaction's marker, so the consumer must see those to know that it has reached the end.
	consumer := o.newConsumer(t, kgo.KeepControlRecords())
	ctx := rig.Patient(t)
	var all []string
	for len(unread) > 0 {
		fetches := consumer.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, record := range fetches.Records() {
			if !record.Attrs.IsControl() {
				all = append(all, o.describe(record))
			}
			if record.Offset+1 >= unread[record.Partition] {
				delete(unread, record.Partition)
			}
		}
	}
	return all
}

// assertExactlyOnce checks that got has each of the wanted records once and no others, in any order. It names only those at fault.
func assertExactlyOnce(t *testing.T, want, got []string) {
	t.Helper()
	surplus := map[string]int{}
	for _, record := range got {
		surplus[record]++
	}
	for _, record := range want {
		surplus[record]--
		if surplus[record] == 0 {
			delete(surplus, record)
		}
	}
	assert.Empty(t, surplus, "of %d records, these are missing (-1) or were read too often", len(want))
}
