package consumer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Kafka's names for the assignors.
const (
	uniformAssignor = "uniform"
	rangeAssignor   = "range"
)

// An assignor gives each partition of the topics to one of the members that subscribe to it. It returns each member's target.
// Neither considers racks, since a broker in any rack can serve any partition.
type assignor func(members []*Member, topics []*topic.Topic) []Set

var assignors = map[string]assignor{uniformAssignor: assignUniformly, rangeAssignor: assignRanges}

// subscribersOf returns, for each topic's name, the indexes of the members that subscribe to it.
func subscribersOf(members []*Member) map[string][]int {
	subscribers := map[string][]int{}
	for i, m := range members {
		for _, name := range m.Subscribed() {
			subscribers[name] = append(subscribers[name], i)
		}
	}
	return subscribers
}

func emptySets(count int) []Set {
	sets := make([]Set, count)
	for i := range sets {
		sets[i] = Set{}
	}
	return sets
}

// assignRanges gives each member one range of each topic. So topics with equal numbers of partitions can be joined by key.
// Static members come first, in order of instance id, so that they keep their ranges when their processes are replaced.
func assignRanges(members []*Member, topics []*topic.Topic) []Set {
	inOrder := func(i, j int) int {
		a := members[i].InstanceID
		b := members[j].InstanceID
		switch {
		case a != nil && b != nil:
			return strings.Compare(*a, *b)
		case a != nil:
			return -1
		case b != nil:
			return 1
		default:
			return cmp.Compare(i, j)
		}
	}

	targets := emptySets(len(members))
	subscribers := subscribersOf(members)
	for _, t := range topics {
		ordered := slices.SortedFunc(slices.Values(subscribers[t.Name]), inOrder)
		var next int32
		for place, member := range ordered {
			membersLeft := int32(len(ordered) - place)
			end := next + (t.Partitions-next+membersLeft-1)/membersLeft
			for ; next < end; next++ {
				targets[member].Add(t.ID, next)
			}
		}
	}
	return targets
}
