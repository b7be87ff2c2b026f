package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	metadataTopic = "__remote_log_metadata"
	// pollTimeout is how long the brokers may send nothing.
	pollTimeout  = 30 * time.Second
	fetchMaxWait = 250 * time.Millisecond
)

type partitionKey struct {
	topicID string
	index   int32
}

type segmentKey struct{ topicID, id string }

// A segmentCopy is what Kafka has recorded of one attempt to copy a segment. Each attempt has an id of its own.
type segmentCopy struct {
	name       segment.Name
	topic      string
	key        segmentKey
	partition  int32
	start, end int64 // end is the offset after its last
	size       int64
	broker     int32
	state      state

	// The times of its first event, of the copy's end if it had one, and of its last event, in Unix milliseconds.
	begun, finished, changed int64
}

// wasFinished reports whether the copy succeeded, even if it has been deleted since.
func (c *segmentCopy) wasFinished() bool { return c.finished > 0 }

// remoteMetadata is Kafka's metadata topic, as far as it has been read.
type remoteMetadata struct {
	prefix     string
	copies     map[segmentKey]*segmentCopy
	partitions map[partitionKey][]*segmentCopy // in the order in which they began
	topics     map[string]string               // names by id
	oldest     int64                           // the time of the first event
	next       map[int32]int64                 // the offset to read next in each partition of the metadata topic
	// incomplete gives the first reason found why events are or may be lacking.
	incomplete string
}

func newRemoteMetadata(prefix string) *remoteMetadata {
	return &remoteMetadata{
		prefix:     prefix,
		copies:     map[segmentKey]*segmentCopy{},
		partitions: map[partitionKey][]*segmentCopy{},
		topics:     map[string]string{},
		oldest:     math.MaxInt64,
		next:       map[int32]int64{},
	}
}

func (m *remoteMetadata) markIncomplete(format string, args ...any) {
	m.incomplete = cmp.Or(m.incomplete, fmt.Sprintf(format, args...))
}

// apply takes in one record of the metadata topic.
func (m *remoteMetadata) apply(partition int32, offset int64, value []byte) {
	if offset != m.next[partition] {
		m.markIncomplete("partition %d of %s lacks offsets %d to %d", partition, metadataTopic, m.next[partition], offset-1)
	}
	m.next[partition] = offset + 1
	e, err := parseEvent(value)
	if err != nil {
		m.markIncomplete("offset %d in partition %d of %s cannot be read: %v", offset, partition, metadataTopic, err)
		return
	}
	m.topics[e.TopicID] = e.Topic
	m.oldest = min(m.oldest, e.EventTimestampMs)
	if e.kind == partitionDeleted {
		return
	}

	c := m.copies[segmentKey{topicID: e.TopicID, id: e.ID}]
	if c == nil {
		if e.kind != segmentAdded {
			m.markIncomplete("%s has a change to segment %s, and not its beginning", metadataTopic, e.ID)
			return
		}
		c = m.addCopy(e)
	}
	c.name, err = c.name.WithCustom(e.custom)
	if err != nil {
		m.markIncomplete("segment %s: %v; was it written by another plugin?", e.ID, err)
	}
	c.state = max(c.state, e.state)
	c.changed = e.EventTimestampMs
	if e.state == copyFinished {
		c.finished = e.EventTimestampMs
	}
}

func (m *remoteMetadata) addCopy(e event) *segmentCopy {
	c := &segmentCopy{
		name:      e.Name(m.prefix),
		topic:     e.Topic,
		key:       segmentKey{topicID: e.TopicID, id: e.ID},
		partition: e.Partition,
		start:     e.StartOffset,
		end:       e.EndOffset + 1,
		size:      e.size,
		broker:    e.BrokerID,
		begun:     e.EventTimestampMs,
	}
	m.copies[c.key] = c
	partition := partitionKey{topicID: e.TopicID, index: e.Partition}
	m.partitions[partition] = append(m.partitions[partition], c)
	return c
}

// catchUp reads all that has been written to the metadata topic by now.
func (m *remoteMetadata) catchUp(ctx context.Context, c *Cluster, progress *archive.Progress) error {
	starts, ends, err := c.metadataOffsets(ctx)
	if err != nil {
		return err
	}
	unread := map[int32]kgo.Offset{}
	var total int64
	for index, end := range ends {
		if start := starts[index].Offset; start > m.next[index] {
			m.markIncomplete("partition %d of %s begins at offset %d; its retention has deleted what came before",
				index, metadataTopic, start)
			m.next[index] = start
		}
		if end.Offset > m.next[index] {
			unread[index] = kgo.NewOffset().At(m.next[index])
			total += end.Offset - m.next[index]
		}
	}
	if len(unread) == 0 {
		return nil
	}

	progress.Begin("reading "+metadataTopic, int(total))
	consumer, err := kgo.NewClient(append(slices.Clone(c.options),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{metadataTopic: unread}),
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxWait(fetchMaxWait),
	)...)
	if err != nil {
		return err
	}
	defer consumer.Close()

	for partitionsLeft := len(unread); partitionsLeft > 0; {
		pollCtx, cancel := context.WithTimeout(ctx, pollTimeout)
		fetches := consumer.PollFetches(pollCtx)
		cancel()
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read %s to its end: %w", metadataTopic, err)
		}
		for record := range fetches.RecordsAll() {
			end := ends[record.Partition].Offset
			reachesEnd := m.next[record.Partition] < end && record.Offset+1 >= end
			if reachesEnd {
				partitionsLeft--
			}
			m.apply(record.Partition, record.Offset, record.Value)
		}
		progress.Add(fetches.NumRecords())
	}
	return nil
}

// metadataOffsets returns where each partition of the metadata topic starts and ends.
func (c *Cluster) metadataOffsets(ctx context.Context) (starts, ends map[int32]kadm.ListedOffset, err error) {
	listedStarts, startsErr := c.admin.ListStartOffsets(ctx, metadataTopic)
	listedEnds, endsErr := c.admin.ListEndOffsets(ctx, metadataTopic)
	err = cmp.Or(startsErr, endsErr, listedStarts.Error(), listedEnds.Error())
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), err == nil && len(listedEnds[metadataTopic]) == 0:
		return nil, nil, fmt.Errorf("the cluster has no topic %s, so it does not tier, or keeps its record elsewhere", metadataTopic)
	case err != nil:
		return nil, nil, fmt.Errorf("list the offsets of %s: %w", metadataTopic, err)
	}
	return listedStarts[metadataTopic], listedEnds[metadataTopic], nil
}
