package consumer

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Partition is named as the protocol names it, so it stays the same whatever a broker knows of its topic.
type Partition struct {
	Topic topic.ID
	Index int32
}

func comparePartitions(a, b Partition) int {
	return cmp.Or(bytes.Compare(a.Topic[:], b.Topic[:]), cmp.Compare(a.Index, b.Index))
}

// A Set is some partitions. One that belongs to a Member is never changed, only replaced.
type Set map[Partition]bool

// TopicPartitions are the partitions of a Set that belong to one topic.
type TopicPartitions struct {
	Topic   topic.ID
	Indexes []int32
}

// Add adds partitions of one topic.
func (s Set) Add(id topic.ID, indexes ...int32) {
	for _, index := range indexes {
		s[Partition{Topic: id, Index: index}] = true
	}
}

// ByTopic returns the partitions in order.
func (s Set) ByTopic() (topics []TopicPartitions) {
	for _, p := range slices.SortedFunc(maps.Keys(s), comparePartitions) {
		if len(topics) == 0 || topics[len(topics)-1].Topic != p.Topic {
			topics = append(topics, TopicPartitions{Topic: p.Topic})
		}
		last := &topics[len(topics)-1]
		last.Indexes = append(last.Indexes, p.Index)
	}
	return topics
}

func (s Set) overlaps(other Set) bool {
	for p := range s {
		if other[p] {
			return true
		}
	}
	return false
}

func (s Set) isWithin(other Set) bool {
	for p := range s {
		if !other[p] {
			return false
		}
	}
	return true
}

// Topics is what a group needs to know of the cluster's topics.
type Topics interface {
	// Version changes whenever topics do, or the rights to them.
	Version() int64
	// Named returns nil if there is no such topic.
	Named(name string) *topic.Topic
	// All returns every topic, in order of name.
	All() []*topic.Topic
}
