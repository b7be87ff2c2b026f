package groups_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/bench/figures"
	"github.com/yarder-project/yarder/test/rig"
)

const (
	settleTopic      = "events"
	settlePartitions = 1000
	settleMembers    = 200
	// heartbeatInterval is the default of both brokers.
	heartbeatInterval = 5 * time.Second
)

// BenchmarkSettle adds one member at a time to a settled group of the consumer protocol.
func BenchmarkSettle(b *testing.B) {
	const figure = "A group of 200 members on 1,000 partitions settles after a join, s"
	targets := map[string]figures.Target{figure: {Against: kafka, AtMost: 1}}
	compareAndPrint(b, targets, func(s system) {
		s.createTopic(settleTopic, settlePartitions)
		group := &ownership{}
		// The members' heartbeats are spread over the interval, as they are in a group that has run for long.
		for range settleMembers {
			s.join(group)
			time.Sleep(heartbeatInterval / settleMembers)
		}
		s.awaitSettled(group)

		for range *runs {
			started := time.Now()
			s.join(group)
			s.awaitSettled(group)
			s.add(figure, time.Since(started).Seconds())
		}
	})
}

// An ownership has the partitions that each member of a group believes to be its own.
type ownership struct {
	mu      sync.Mutex
	members []map[int32]bool
}

// join starts a member that reports its partitions to group.
func (s system) join(group *ownership) {
	owned := map[int32]bool{}
	group.mu.Lock()
	group.members = append(group.members, owned)
	group.mu.Unlock()

	take := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		group.mu.Lock()
		defer group.mu.Unlock()
		for _, partition := range partitions[settleTopic] {
			owned[partition] = true
		}
	}
	giveUp := func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
		group.mu.Lock()
		defer group.mu.Unlock()
		for _, partition := range partitions[settleTopic] {
			delete(owned, partition)
		}
	}
	s.client(
		kgo.ConsumerGroup("readers"),
		kgo.ConsumeTopics(settleTopic),
		kgo.ServerSideBalancer(),
		kgo.OnPartitionsAssigned(take),
		kgo.OnPartitionsRevoked(giveUp),
		kgo.OnPartitionsLost(giveUp),
	)
}

// isSettled reports whether each partition has exactly one owner, and the members' shares differ by at most one partition.
func (o *ownership) isSettled() bool {
	o.mu.Lock()
	defer o.mu.Unlock()

	share := settlePartitions / len(o.members)
	taken := map[int32]bool{}
	for _, owned := range o.members {
		if len(owned) < share || len(owned) > share+1 {
			return false
		}
		for partition := range owned {
			if taken[partition] {
				return false
			}
			taken[partition] = true
		}
	}
	return len(taken) == settlePartitions
}

func (s system) awaitSettled(group *ownership) {
	require.Eventually(s, group.isSettled, rig.Patience, 10*time.Millisecond, "the group has not settled")
}
