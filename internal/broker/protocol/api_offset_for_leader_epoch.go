package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// handleOffsetForLeaderEpoch tells consumers where a leader epoch ended, by which they detect truncation (KIP-320).
func (c *call) handleOffsetForLeaderEpoch(request *kmsg.OffsetForLeaderEpochRequest) *kmsg.OffsetForLeaderEpochResponse {
	var named []topic.Partition
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			named = c.topics.appendIfExists(named, t.Topic, p.Partition)
		}
	}
	// If the refresh fails, so does the request: a consumer would take an end offset that is behind for a truncation.
	refreshErr := c.Logs.RefreshOffsets(c.ctx, named)
	history, historyErr := c.loadHistories(c.ctx, named)

	response := &kmsg.OffsetForLeaderEpochResponse{}
	for _, t := range request.Topics {
		topicResult := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			result := kmsg.OffsetForLeaderEpochResponseTopicPartition{Partition: p.Partition, LeaderEpoch: -1, EndOffset: -1}
			id, err := c.partitionAtEpoch(auth.Describe, t.Topic, topic.ID{}, p.Partition, p.CurrentLeaderEpoch)
			err = cmp.Or(err, refreshErr, historyErr)
			if err == nil {
				result.LeaderEpoch, result.EndOffset, err = c.endOfLeaderEpoch(id, history, p.LeaderEpoch)
			}
			result.ErrorCode = c.errorCode(err)
			topicResult.Partitions = append(topicResult.Partitions, result)
		}
		response.Topics = append(response.Topics, topicResult)
	}
	return response
}

// endOfLeaderEpoch returns the epoch and the end offset for the response, or -1 for both with an error.
func (c *call) endOfLeaderEpoch(id topic.Partition, history historyOf, wanted int32) (epoch int32, endOffset int64, err error) {
	offsets, err := c.Logs.Offsets(c.ctx, id)
	if err != nil {
		return -1, -1, err
	}
	epoch, endOffset = history(id).EndOf(wanted, offsets.HighWatermark)
	return epoch, endOffset, nil
}
