package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// A Place is a kind of Position.
type Place int

// The places in a partition.
const (
	AtStart Place = iota
	AtEnd
	AtOffset
	// BeforeEnd is Offset offsets before the end.
	BeforeEnd
	// AtTime is the first record of Time or later, or else the end.
	AtTime
	// Shifted is Offset offsets after a group's own, and serves only to reset a group.
	Shifted
)

// A Position says where to be in each partition of a topic. The zero value is the start.
type Position struct {
	Place  Place
	Offset int64
	Time   time.Time
}

// A Selection is some partitions of a topic, or all of them if it lists none.
type Selection struct {
	Topic      string
	Partitions []int32
	// Committed makes the last stable offset the end, as it is for a consumer with read_committed.
	Committed bool
}

// A Span is the offsets that a partition has, and the one that a Position stands for, which may be outside them.
type Span struct {
	Topic      string
	Partition  int32
	Start, End int64
	Wanted     int64
}

// Nearest returns the offset from Start to End that is nearest to an offset.
func (s Span) Nearest(offset int64) int64 { return min(max(offset, s.Start), s.End) }

// Locate returns the spans of the selected partitions, in their order.
func (c *Client) Locate(ctx context.Context, selection Selection, position Position) ([]Span, error) {
	topic, err := c.Topic(ctx, selection.Topic)
	if err != nil {
		return nil, err
	}
	partitions := slices.Clone(selection.Partitions)
	if len(partitions) == 0 {
		partitions = topic.Partitions.Numbers()
	}
	slices.Sort(partitions)

	listEnds := c.admin.ListEndOffsets
	if selection.Committed {
		listEnds = c.admin.ListCommittedOffsets
	}
	starts := list(ctx, c.admin.ListStartOffsets, topic.Topic)
	ends := list(ctx, listEnds, topic.Topic)
	var times listing
	if position.Place == AtTime {
		times.offsets, times.err = c.admin.ListOffsetsAfterMilli(ctx, max(position.Time.UnixMilli(), 0), topic.Topic)
	}

	var spans []Span
	for _, partition := range slices.Compact(partitions) {
		if err := CheckPartition(topic, partition); err != nil {
			return nil, err
		}
		start, startErr := starts.of(topic.Topic, partition)
		end, endErr := ends.of(topic.Topic, partition)
		span := Span{Topic: topic.Topic, Partition: partition, Start: start, End: end}
		span.Wanted, err = position.in(span, times)
		if err := cmp.Or(startErr, endErr, err); err != nil {
			return nil, fmt.Errorf("partition %d: %w", partition, Explain(err))
		}
		spans = append(spans, span)
	}
	return spans, nil
}

func (p Position) in(span Span, times listing) (int64, error) {
	switch p.Place {
	case AtEnd:
		return span.End, nil
	case AtOffset:
		return p.Offset, nil
	case BeforeEnd:
		return span.End - p.Offset, nil
	case AtTime:
		offset, err := times.of(span.Topic, span.Partition)
		return span.Nearest(offset), err
	}
	return span.Start, nil
}

// CheckPartition fails if a topic has no such partition.
func CheckPartition(topic kadm.TopicDetail, partition int32) error {
	if _, ok := topic.Partitions[partition]; !ok {
		return fmt.Errorf("it has no partition %d; its last is %d", partition, len(topic.Partitions)-1)
	}
	return nil
}

// A listing is the answer to ListOffsets, which may have failed for some partitions and not for others.
type listing struct {
	offsets kadm.ListedOffsets
	err     error
}

func list(ctx context.Context, ask func(context.Context, ...string) (kadm.ListedOffsets, error), topics ...string) listing {
	offsets, err := ask(ctx, topics...)
	return listing{offsets, err}
}

// of returns -1 with an error.
func (l listing) of(topic string, partition int32) (int64, error) {
	found, ok := l.offsets.Lookup(topic, partition)
	if !ok {
		// kadm keeps the error of a whole topic under partition -1.
		found.Err = cmp.Or(l.offsets[topic][-1].Err, l.err, errors.New("no broker gave its offsets"))
	}
	if found.Err != nil {
		return -1, found.Err
	}
	return found.Offset, nil
}

// Topic returns a topic's metadata. If there is no such topic, the error suggests one with a similar name.
func (c *Client) Topic(ctx context.Context, name string) (kadm.TopicDetail, error) {
	topics, err := c.admin.ListTopics(ctx, name)
	topic := topics[name]
	if errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
		// A failure to list the others only loses the suggestion.
		others, _ := c.admin.ListTopics(ctx)
		delete(others, name)
		return topic, notFound(name, others.Names())
	}
	return topic, Explain(cmp.Or(err, topic.Err))
}
