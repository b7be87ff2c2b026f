package protocol

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Timestamps that ask for something else.
const (
	latest = -1 - iota
	earliest
	maxTimestamp
	earliestLocal
	latestTiered
	earliestPendingUpload
)

// A search by time waits for the store, and holds a batch or an extent in memory.
// These bound the searches of one request, and of all requests together.
const searchesAtOnce, maxSearches = 32, 128

// firstVersion says which version of ListOffsets each of them needs.
var firstVersion = map[int64]int16{latest: 1, earliest: 1, maxTimestamp: 7, earliestLocal: 8, latestTiered: 9, earliestPendingUpload: 11}

func (c *call) listOffsets(request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	ctx, cancel := context.WithTimeoutCause(c.ctx, 2*loadTimeout, fmt.Errorf("not found within %s", 2*loadTimeout))
	defer cancel()
	response, named := &kmsg.ListOffsetsResponse{}, []topic.Partition{}
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			named = c.appendKnown(named, t.Topic, p.Partition)
		}
	}
	behind := c.Logs.RefreshOffsets(ctx, named)
	var searches []func()
	for _, t := range request.Topics {
		answers := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: answers})
		for i, p := range t.Partitions {
			answer := func() {
				mark, epoch := batch.NoTimestampOffset, int32(-1)
				id, err := c.led(auth.Describe, t.Topic, topic.ID{}, p.Partition, p.CurrentLeaderEpoch)
				if err = cmp.Or(err, behind); err == nil {
					mark, err = c.findOffset(ctx, id, p.Timestamp, request.IsolationLevel == 1)
				}
				if mark.Offset >= 0 {
					epoch = c.Logs.History(id).At(mark.Offset)
				}
				answers[i] = kmsg.ListOffsetsResponseTopicPartition{
					Partition: p.Partition, ErrorCode: c.code(err), Offset: mark.Offset, Timestamp: mark.Timestamp, LeaderEpoch: epoch,
				}
			}
			if p.Timestamp >= 0 || p.Timestamp == maxTimestamp {
				searches = append(searches, answer)
			} else {
				answer()
			}
		}
	}
	inParallel(len(searches), searchesAtOnce, func(i int) { searches[i]() })
	return response
}

func (c *call) appendKnown(ids []topic.Partition, name string, index int32) []topic.Partition {
	if t, err := c.topics.named(name); err == nil && index >= 0 && index < t.Partitions {
		return append(ids, t.Partition(index))
	}
	return ids
}

func (c *call) findOffset(ctx context.Context, id topic.Partition, timestamp int64, committed bool) (mark batch.TimestampOffset, err error) {
	if since, ok := firstVersion[timestamp]; timestamp < 0 && (!ok || c.version < since) {
		return batch.NoTimestampOffset, kerr.UnsupportedVersion
	}
	p, err := c.Logs.Offsets(ctx, id)
	if committed {
		p.HighWatermark = p.LastStableOffset
	}
	switch {
	case err != nil, timestamp == latestTiered, timestamp == earliestPendingUpload: // to a client, nothing is tiered
		return batch.NoTimestampOffset, err
	case timestamp == latest:
		return batch.TimestampOffset{Offset: p.HighWatermark, Timestamp: -1}, nil
	case timestamp == earliest, timestamp == earliestLocal:
		return batch.TimestampOffset{Offset: p.LogStartOffset, Timestamp: -1}, nil
	}
	if err := c.searches.Acquire(ctx, 1); err != nil {
		return batch.NoTimestampOffset, kafkaerr.New(kerr.KafkaStorageError, "%v", context.Cause(ctx))
	}
	defer c.searches.Release(1)
	ctx, cancel := context.WithTimeoutCause(ctx, loadTimeout, errLoadTimeout)
	defer cancel()
	if timestamp == maxTimestamp {
		mark, err = c.Logs.Latest(ctx, id)
	} else {
		mark, err = c.Logs.FirstSince(ctx, id, timestamp)
	}
	if err != nil || mark.Offset >= p.HighWatermark {
		return batch.NoTimestampOffset, c.readFailure(id, p.LogStartOffset, err)
	}
	return mark, nil
}

func (c *call) offsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	response, named := &kmsg.OffsetForLeaderEpochResponse{}, []topic.Partition{}
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			named = c.appendKnown(named, t.Topic, p.Partition)
		}
	}
	behind := c.Logs.RefreshOffsets(c.ctx, named) // an end that is too low would be taken for a truncation
	for _, t := range request.Topics {
		answers := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1}
			id, err := c.led(auth.Describe, t.Topic, topic.ID{}, p.Partition, p.CurrentLeaderEpoch)
			if err = cmp.Or(err, behind); err == nil {
				var end batch.TimestampOffset
				if end, err = c.findOffset(c.ctx, id, latest, false); err == nil {
					answer.LeaderEpoch, answer.EndOffset = c.Logs.History(id).EndOf(p.LeaderEpoch, end.Offset)
				}
			}
			answer.ErrorCode = c.code(err)
			answers.Partitions = append(answers.Partitions, answer)
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}
