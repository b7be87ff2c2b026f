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

// These are the values that a request gives, in place of a timestamp, to ask for a particular offset.
const (
	latestTimestamp                = -1
	earliestTimestamp              = -2
	maxTimestamp                   = -3
	earliestLocalTimestamp         = -4
	latestTieredTimestamp          = -5
	earliestPendingUploadTimestamp = -6
)

// specialTimestampVersions has the first version of ListOffsets that knows each of those values.
var specialTimestampVersions = map[int64]int16{
	latestTimestamp:                1,
	earliestTimestamp:              1,
	maxTimestamp:                   7,
	earliestLocalTimestamp:         8,
	latestTieredTimestamp:          9,
	earliestPendingUploadTimestamp: 11,
}

const (
	// A search by timestamp waits for the store, and holds a batch or an extent in memory.
	// These bound the searches of one request, and of all requests together.
	timestampSearchesAtOnce = 32
	maxTimestampSearches    = 128

	listOffsetsTimeout = 2 * loadTimeout
)

var errListOffsetsTimeout = fmt.Errorf("not found within %s", listOffsetsTimeout)

func (c *call) handleListOffsets(request *kmsg.ListOffsetsRequest) *kmsg.ListOffsetsResponse {
	ctx, cancel := context.WithTimeoutCause(c.ctx, listOffsetsTimeout, errListOffsetsTimeout)
	defer cancel()

	var named []topic.Partition
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			named = c.topics.appendIfExists(named, t.Topic, p.Partition)
		}
	}
	refreshErr := c.Logs.RefreshOffsets(ctx, named)
	history, historyErr := c.loadHistories(ctx, named)
	refreshErr = cmp.Or(refreshErr, historyErr)
	committed := request.IsolationLevel == readCommitted

	// Most queries are answered from the cached offsets, at once. Those that search the records run side by side.
	response := &kmsg.ListOffsetsResponse{}
	var searches []func()
	for _, t := range request.Topics {
		results := make([]kmsg.ListOffsetsResponseTopicPartition, len(t.Partitions))
		response.Topics = append(response.Topics, kmsg.ListOffsetsResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			query := func() { results[i] = c.listOffset(ctx, t.Topic, p, committed, history, refreshErr) }
			if p.Timestamp >= 0 || p.Timestamp == maxTimestamp {
				searches = append(searches, query)
			} else {
				query()
			}
		}
	}
	inParallel(len(searches), timestampSearchesAtOnce, func(i int) { searches[i]() })
	return response
}

// listOffset answers for one partition. If refreshErr is set, the cached offsets may be behind, and are not used.
func (c *call) listOffset(
	ctx context.Context, name string, wanted kmsg.ListOffsetsRequestTopicPartition, committed bool, history historyOf, refreshErr error,
) kmsg.ListOffsetsResponseTopicPartition {
	id, err := c.partitionAtEpoch(auth.Describe, name, topic.ID{}, wanted.Partition, wanted.CurrentLeaderEpoch)
	err = cmp.Or(err, refreshErr)
	found := batch.NoTimestampOffset
	if err == nil {
		found, err = c.findOffset(ctx, id, wanted.Timestamp, committed)
	}

	result := kmsg.ListOffsetsResponseTopicPartition{
		Partition:   wanted.Partition,
		ErrorCode:   c.errorCode(err),
		Offset:      found.Offset,
		Timestamp:   found.Timestamp,
		LeaderEpoch: -1,
	}
	if found.Offset >= 0 {
		result.LeaderEpoch = history(id).At(found.Offset)
	}
	return result
}

// findOffset returns the offset that a timestamp, or one of the special values, stands for.
func (c *call) findOffset(ctx context.Context, id topic.Partition, timestamp int64, committed bool) (batch.TimestampOffset, error) {
	if timestamp < 0 {
		firstVersion, known := specialTimestampVersions[timestamp]
		if !known || c.version < firstVersion {
			return batch.NoTimestampOffset, kerr.UnsupportedVersion
		}
	}

	offsets, err := c.Logs.Offsets(ctx, id)
	if err != nil {
		return batch.NoTimestampOffset, err
	}
	end := offsets.HighWatermark
	if committed {
		end = offsets.LastStableOffset
	}

	switch timestamp {
	case latestTimestamp:
		return batch.TimestampOffset{Offset: end, Timestamp: -1}, nil
	case earliestTimestamp, earliestLocalTimestamp:
		return batch.TimestampOffset{Offset: offsets.LogStartOffset, Timestamp: -1}, nil
	case latestTieredTimestamp, earliestPendingUploadTimestamp:
		// As far as a client can tell, every record is local and none is tiered.
		return batch.NoTimestampOffset, nil
	}

	found, err := c.searchByTimestamp(ctx, id, timestamp)
	if err != nil {
		return batch.NoTimestampOffset, c.classifyReadError(id, offsets.LogStartOffset, err)
	}
	if found.Offset >= end {
		return batch.NoTimestampOffset, nil
	}
	return found, nil
}

// searchByTimestamp finds the first record at or after a timestamp or, for maxTimestamp, the one with the largest.
func (c *call) searchByTimestamp(ctx context.Context, id topic.Partition, timestamp int64) (batch.TimestampOffset, error) {
	if err := c.timestampSearches.Acquire(ctx, 1); err != nil {
		return batch.NoTimestampOffset, kafkaerr.New(kerr.KafkaStorageError, "%v", context.Cause(ctx))
	}
	defer c.timestampSearches.Release(1)

	ctx, cancel := context.WithTimeoutCause(ctx, loadTimeout, errLoadTimeout)
	defer cancel()
	if timestamp == maxTimestamp {
		return c.Logs.Latest(ctx, id)
	}
	return c.Logs.FirstSince(ctx, id, timestamp)
}
