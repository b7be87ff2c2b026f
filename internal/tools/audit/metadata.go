package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	metadataTopic = "__remote_log_metadata"
	// patience is how long the brokers may send nothing.
	patience = 30 * time.Second
)

type partitionKey struct {
	topicID string
	index   int32
}

type segmentKey struct{ topicID, id string }

// An entry is what Kafka has recorded of one copy of a segment.
type entry struct {
	name            segment.Name
	topic           string
	key             segmentKey
	partition       int32
	start, end      int64 // end is the offset after its last
	size            int64
	broker          int32
	state           state
	begun, finished int64 // Unix milliseconds; finished is 0 unless the copy was
	changed         int64
}

// A ledger is Kafka's metadata topic, as far as it has been read.
type ledger struct {
	prefix     string
	entries    map[segmentKey]*entry
	partitions map[partitionKey][]*entry // in the order of their beginnings
	topics     map[string]string         // names by id
	oldest     int64                     // the time of the first event
	next       map[int32]int64           // offsets in the metadata topic
	// flaw says why records are or may be lacking.
	flaw string
}

func newLedger(prefix string) *ledger {
	return &ledger{
		prefix: prefix, entries: map[segmentKey]*entry{}, partitions: map[partitionKey][]*entry{},
		topics: map[string]string{}, oldest: math.MaxInt64, next: map[int32]int64{},
	}
}

func (l *ledger) lacks(format string, args ...any) {
	l.flaw = cmp.Or(l.flaw, fmt.Sprintf(format, args...))
}

func (l *ledger) take(partition int32, offset int64, value []byte) {
	if offset != l.next[partition] {
		l.lacks("partition %d of %s lacks offsets %d to %d", partition, metadataTopic, l.next[partition], offset-1)
	}
	l.next[partition] = offset + 1
	e, err := parseEvent(value)
	if err != nil {
		l.lacks("offset %d in partition %d of %s cannot be read: %v", offset, partition, metadataTopic, err)
		return
	}
	l.topics[e.TopicID], l.oldest = e.Topic, min(l.oldest, e.EventTimestampMs)
	key := segmentKey{e.TopicID, e.ID}
	known := l.entries[key]
	switch {
	case e.kind == partitionDeleted:
		return
	case known == nil && e.kind == segmentAdded:
		known = &entry{
			name: e.Name(l.prefix), topic: e.Topic, key: key, partition: e.Partition,
			start: e.StartOffset, end: e.EndOffset + 1, size: e.size, broker: e.BrokerID, begun: e.EventTimestampMs,
		}
		place := partitionKey{e.TopicID, e.Partition}
		l.entries[key], l.partitions[place] = known, append(l.partitions[place], known)
	case known == nil:
		l.lacks("%s has a change to segment %s, and not its beginning", metadataTopic, e.ID)
		return
	}
	if known.name, err = known.name.WithCustom(e.custom); err != nil {
		l.lacks("segment %s: %v; was it written by another plugin?", e.ID, err)
	}
	if known.state, known.changed = max(known.state, e.state), e.EventTimestampMs; e.state == copyFinished {
		known.finished = e.EventTimestampMs
	}
}

// catchUp reads all that has been written to the metadata topic by now.
func (l *ledger) catchUp(ctx context.Context, c *Cluster, progress *archive.Progress) error {
	starts, err := c.admin.ListStartOffsets(ctx, metadataTopic)
	ends, endsErr := c.admin.ListEndOffsets(ctx, metadataTopic)
	if err = cmp.Or(err, endsErr, starts.Error(), ends.Error()); errors.Is(err, kerr.UnknownTopicOrPartition) || err == nil && len(ends[metadataTopic]) == 0 {
		return fmt.Errorf("the cluster has no topic %s, so it does not tier, or keeps its record elsewhere", metadataTopic)
	} else if err != nil {
		return fmt.Errorf("list the offsets of %s: %w", metadataTopic, err)
	}
	unread, total := map[int32]kgo.Offset{}, int64(0)
	for index, end := range ends[metadataTopic] {
		if start := starts[metadataTopic][index].Offset; start > l.next[index] {
			l.lacks("partition %d of %s begins at offset %d; its retention has deleted what came before", index, metadataTopic, start)
			l.next[index] = start
		}
		if end.Offset > l.next[index] {
			unread[index], total = kgo.NewOffset().At(l.next[index]), total+end.Offset-l.next[index]
		}
	}
	if len(unread) == 0 {
		return nil
	}
	progress.Begin("reading "+metadataTopic, int(total))
	consumer, err := kgo.NewClient(append(slices.Clone(c.options),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{metadataTopic: unread}), kgo.ConsumeResetOffset(kgo.NoResetOffset()), kgo.FetchMaxWait(250*time.Millisecond))...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for left := len(unread); left > 0; {
		wait, cancel := context.WithTimeout(ctx, patience)
		fetches := consumer.PollFetches(wait)
		if cancel(); fetches.Err() != nil {
			return fmt.Errorf("read %s to its end: %w", metadataTopic, fetches.Err())
		}
		for record := range fetches.RecordsAll() {
			if end := ends[metadataTopic][record.Partition].Offset; l.next[record.Partition] < end && record.Offset+1 >= end {
				left--
			}
			l.take(record.Partition, record.Offset, record.Value)
		}
		progress.Add(fetches.NumRecords())
	}
	return nil
}
