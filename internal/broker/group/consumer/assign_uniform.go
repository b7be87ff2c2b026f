package consumer

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A balancer evens out the numbers of partitions that members have, and moves few to do so.
type balancer struct {
	topics []*balancedTopic
	// loads has each member's number of partitions.
	loads []int
}

type balancedTopic struct {
	*topic.Topic
	subscribers []int
	// holders has each partition's member, or nobody.
	holders []int
	// order has the partitions' indexes, in the order in which they are offered to other members.
	order []int
}

const nobody = -1

// assignUniformly leaves members the partitions that they have, as far as an even spread allows. In the end no member
// has a partition that could go to one with two fewer.
func assignUniformly(members []*Member, topics []*topic.Topic) []Set {
	b := newBalancer(members, topics)
	partitions := 0
	for _, t := range b.topics {
		partitions += len(t.holders)
	}

	// Members that have more than their share give first, so that none gives away what it would have to get back.
	share := partitions / max(len(members), 1)
	b.moveFromThoseAbove(math.MaxInt)
	b.moveFromThoseAbove(share + 1)
	b.moveFromThoseAbove(share)
	// Further passes are needed only if the members' subscriptions differ.
	hasMoved := true
	for hasMoved {
		hasMoved = b.moveFromThoseAbove(0)
	}

	targets := emptySets(len(members))
	for _, t := range b.topics {
		for index, member := range t.holders {
			targets[member].Add(t.ID, int32(index))
		}
	}
	return targets
}

// newBalancer begins with the members' last targets.
func newBalancer(members []*Member, topics []*topic.Topic) *balancer {
	b := &balancer{loads: make([]int, len(members))}
	subscribers := subscribersOf(members)
	byID := map[topic.ID]*balancedTopic{}
	for _, t := range topics {
		byID[t.ID] = &balancedTopic{Topic: t, subscribers: subscribers[t.Name], holders: slices.Repeat([]int{nobody}, int(t.Partitions))}
		b.topics = append(b.topics, byID[t.ID])
	}
	// The topics that leave the least choice are given out first.
	slices.SortStableFunc(b.topics, func(x, y *balancedTopic) int { return cmp.Compare(len(x.subscribers), len(y.subscribers)) })

	for i, m := range members {
		for p := range m.Target {
			t := byID[p.Topic]
			if t == nil || p.Index < 0 || p.Index >= t.Partitions || t.holders[p.Index] != nobody {
				continue
			}
			if _, subscribes := slices.BinarySearch(t.subscribers, i); subscribes {
				t.holders[p.Index] = i
				b.loads[i]++
			}
		}
	}
	for _, t := range b.topics {
		t.orderByNextHeartbeat(members)
	}
	return b
}

// orderByNextHeartbeat puts first the partitions of the members that have been silent for longest. A member learns only from
// its next heartbeat that it must give a partition up. So where several could give, the group settles sooner if those do.
func (t *balancedTopic) orderByNextHeartbeat(members []*Member) {
	sessionEnd := func(index int) time.Time {
		if t.holders[index] == nobody {
			return time.Time{}
		}
		return members[t.holders[index]].sessionEnd
	}
	for index := range slices.Backward(t.holders) {
		t.order = append(t.order, index)
	}
	slices.SortStableFunc(t.order, func(x, y int) int { return sessionEnd(x).Compare(sessionEnd(y)) })
}

// moveFromThoseAbove gives the subscriber with the fewest partitions each partition that nobody holds,
// and each one whose holder has more than limit and at least two more than that subscriber.
func (b *balancer) moveFromThoseAbove(limit int) (hasMoved bool) {
	for _, t := range b.topics {
		lightest := b.lightestOf(t)
		for _, index := range t.order {
			holder := t.holders[index]
			if holder != nobody {
				if b.loads[holder] <= limit || b.loads[holder] <= b.loads[lightest]+1 {
					continue
				}
				b.loads[holder]--
			}
			t.holders[index] = lightest
			b.loads[lightest]++
			lightest = b.lightestOf(t)
			hasMoved = true
		}
	}
	return hasMoved
}

func (b *balancer) lightestOf(t *balancedTopic) int {
	return slices.MinFunc(t.subscribers, func(x, y int) int { return cmp.Compare(b.loads[x], b.loads[y]) })
}
