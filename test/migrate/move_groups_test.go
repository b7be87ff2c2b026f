package migrate_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/test/rig"
)

// A liveGroup is a consumer group that reads a topic with read_committed, first in Kafka and then in Yarder.
type liveGroup struct {
	name, topic string
	opts        []kgo.Opt

	member *kgo.Client
	loop   *loop
	// next has the offset after the last record that the group has read of each partition.
	next map[int32]int64
}

// startGroup has a member read and commit until it leaves.
func startGroup(t *testing.T, brokers, name, topic string, opts ...kgo.Opt) *liveGroup {
	g := &liveGroup{name: name, topic: topic, opts: opts, next: map[int32]int64{}}
	g.member = g.join(t, brokers)
	g.loop = startLoop(t, func(ctx context.Context) error {
		// Errors are expected of a cluster whose nodes are killed, and the member recovers from them by itself.
		g.poll(ctx)
		_ = g.member.CommitUncommittedOffsets(ctx)
		return nil
	})
	return g
}

func (g *liveGroup) join(t *testing.T, brokers string) *kgo.Client {
	common := []kgo.Opt{
		kgo.ConsumerGroup(g.name),
		kgo.ConsumeTopics(g.topic),
		kgo.DisableAutoCommit(),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.MetadataMaxAge(time.Second),
	}
	return connect(t, brokers, append(common, g.opts...)...)
}

func (g *liveGroup) poll(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for record := range g.member.PollFetches(ctx).RecordsAll() {
		g.next[record.Partition] = record.Offset + 1
	}
}

// leave commits all that the group has read, as an application does when it is stopped.
func (g *liveGroup) leave(t *testing.T) {
	t.Helper()
	g.loop.stop(t)
	rig.Eventually(t, func(c *assert.CollectT) {
		g.poll(t.Context())
		require.NotEmpty(c, g.next)
		require.NoError(c, g.member.CommitUncommittedOffsets(t.Context()))
		committed, err := kadm.NewClient(g.member).FetchOffsets(t.Context(), g.name)
		require.NoError(c, err)
		for number, next := range g.next {
			assert.Equal(c, next, committed[g.topic][number].At, "the offset of %s in partition %d", g.name, number)
		}
	})
	g.member.Close()
}

// assertResumes checks that a new member reads exactly the records of logs that the group has not read yet.
func (g *liveGroup) assertResumes(t *testing.T, brokers string, logs map[partition]partitionLog) {
	t.Helper()
	want := map[int32][]int64{}
	unread := 0
	for p, log := range logs {
		for _, offset := range log.committed.dataOffsets() {
			if p.topic == g.topic && offset >= g.next[p.number] {
				want[p.number] = append(want[p.number], offset)
				unread++
			}
		}
	}
	require.Positive(t, unread, "%s has nothing left to read", g.name)

	member := g.join(t, brokers)
	defer member.Close()
	ctx := rig.Patient(t)
	got := map[int32][]int64{}
	for unread > 0 {
		fetches := member.PollFetches(ctx)
		require.NoError(t, fetches.Err(), "%s has %d records left to read", g.name, unread)
		for record := range fetches.RecordsAll() {
			got[record.Partition] = append(got[record.Partition], record.Offset)
			unread--
		}
	}
	assert.Equal(t, want, got, "the offsets that %s reads", g.name)
	assert.NoError(t, member.CommitUncommittedOffsets(ctx))
}

// committedOffsets returns what each of the groups has committed, with the leader epochs and the metadata.
func committedOffsets(t *testing.T, admin *kadm.Client, groups ...string) map[string]kadm.Offsets {
	t.Helper()
	all := map[string]kadm.Offsets{}
	rig.Eventually(t, func(c *assert.CollectT) {
		for _, group := range groups {
			fetched, err := admin.FetchOffsets(t.Context(), group)
			require.NoError(c, err)
			require.NoError(c, fetched.Error())
			var offsets kadm.Offsets
			fetched.Each(func(o kadm.OffsetResponse) {
				// Older releases answer without the topic's id.
				o.TopicID = kadm.TopicID{}
				offsets.Add(o.Offset)
			})
			all[group] = offsets
		}
	})
	return all
}
