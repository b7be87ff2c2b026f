package protocol

import (
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/delivery/inflight"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file serves DescribeShareGroupOffsets, AlterShareGroupOffsets and DeleteShareGroupOffsets.

// notBegun is the start offset and the lag of a partition that a share group has not begun.
const notBegun = -1

func (c *call) handleDescribeShareGroupOffsets(request *kmsg.DescribeShareGroupOffsetsRequest) *kmsg.DescribeShareGroupOffsetsResponse {
	response := &kmsg.DescribeShareGroupOffsetsResponse{}
	isAnswered := map[string]bool{}
	for _, wanted := range request.Groups {
		if isAnswered[wanted.GroupID] {
			continue
		}
		isAnswered[wanted.GroupID] = true

		topics, err := c.describeShareOffsets(wanted)
		result := kmsg.DescribeShareGroupOffsetsResponseGroup{GroupID: wanted.GroupID, Topics: topics}
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		response.Groups = append(response.Groups, result)
	}
	return response
}

func (c *call) describeShareOffsets(
	wanted kmsg.DescribeShareGroupOffsetsRequestGroup,
) (results []kmsg.DescribeShareGroupOffsetsResponseGroupTopic, err error) {
	if err := c.authorize(auth.Describe, auth.Group(wanted.GroupID)); err != nil {
		return nil, err
	}
	shares, err := c.Catalog.Shares(c.ctx, wanted.GroupID)
	if err != nil {
		return nil, err
	}
	begun := slices.Sorted(maps.Keys(shares))
	// If the refresh fails, the lag is merely behind.
	_ = c.Logs.RefreshOffsets(c.ctx, begun)
	if wanted.Topics == nil {
		wanted.Topics = c.visibleShareTopics(begun)
	}

	for _, named := range wanted.Topics {
		result := kmsg.DescribeShareGroupOffsetsResponseGroupTopic{Topic: named.Topic}
		t, refusal := c.topicFor(auth.Describe, named.Topic, topic.ID{})
		if refusal == nil {
			result.TopicID = t.ID
		}
		for _, index := range named.Partitions {
			described := kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition{Partition: index, StartOffset: notBegun, Lag: notBegun}
			var err error
			switch {
			case kafkaerr.CodeOf(refusal) == kerr.TopicAuthorizationFailed:
				err = refusal
			case refusal == nil && hasPartition(t, index) && shares[t.Partition(index)] != nil:
				err = c.describeShareOffset(&described, t.Partition(index), shares[t.Partition(index)])
			}
			described.ErrorCode, described.ErrorMessage = c.errorCodeAndMessage(err)
			result.Partitions = append(result.Partitions, described)
		}
		results = append(results, result)
	}
	return results, nil
}

// visibleShareTopics names those of the sorted partitions that the client may see.
func (c *call) visibleShareTopics(ids []topic.Partition) (topics []kmsg.DescribeShareGroupOffsetsRequestGroupTopic) {
	for _, partitions := range groupByTopic(ids, topic.Partition.Topic) {
		t := c.visibleTopic(partitions[0])
		if t == nil {
			continue
		}
		named := kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: t.Name}
		for _, id := range partitions {
			named.Partitions = append(named.Partitions, id.Index())
		}
		topics = append(topics, named)
	}
	return topics
}

func (c *call) describeShareOffset(
	result *kmsg.DescribeShareGroupOffsetsResponseGroupTopicPartition, id topic.Partition, records *inflight.Records,
) error {
	offsets, err := c.Logs.Offsets(c.ctx, id)
	if err != nil {
		return err
	}
	result.StartOffset = max(records.Start, offsets.LogStartOffset)
	result.Lag = records.Lag(offsets.LogStartOffset, offsets.HighWatermark)
	result.LeaderEpoch = c.Logs.History(id).Current()
	return nil
}

func (c *call) handleAlterShareGroupOffsets(request *kmsg.AlterShareGroupOffsetsRequest) *kmsg.AlterShareGroupOffsetsResponse {
	response := &kmsg.AlterShareGroupOffsetsResponse{}
	err := c.authorize(auth.Read, auth.Group(request.GroupID))
	if err == nil {
		response.Topics, err = c.alterShareOffsets(request)
	}
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
	return response
}

func (c *call) alterShareOffsets(
	request *kmsg.AlterShareGroupOffsetsRequest,
) (results []kmsg.AlterShareGroupOffsetsResponseTopic, err error) {
	starts := map[topic.Partition]int64{}
	for _, named := range request.Topics {
		result := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: named.Topic}
		for _, p := range named.Partitions {
			t, id, err := c.partitionFor(auth.Read, named.Topic, topic.ID{}, p.Partition)
			if err == nil && p.StartOffset < 0 {
				err = kafkaerr.New(kerr.InvalidRequest, "a start offset cannot be negative")
			}
			if err == nil {
				result.TopicID = t.ID
				starts[id] = p.StartOffset
			}
			altered := kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition}
			altered.ErrorCode, altered.ErrorMessage = c.errorCodeAndMessage(err)
			result.Partitions = append(result.Partitions, altered)
		}
		results = append(results, result)
	}
	if len(starts) == 0 {
		// A request that changes nothing creates no group.
		return results, nil
	}
	if err := c.Groups.ResetShares(c.ctx, request.GroupID, starts); err != nil {
		return nil, err
	}
	return results, nil
}

func (c *call) handleDeleteShareGroupOffsets(request *kmsg.DeleteShareGroupOffsetsRequest) *kmsg.DeleteShareGroupOffsetsResponse {
	response := &kmsg.DeleteShareGroupOffsetsResponse{}
	err := c.authorize(auth.Delete, auth.Group(request.GroupID))
	if err == nil {
		response.Topics, err = c.deleteShareOffsets(request)
	}
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
	return response
}

func (c *call) deleteShareOffsets(
	request *kmsg.DeleteShareGroupOffsetsRequest,
) (results []kmsg.DeleteShareGroupOffsetsResponseTopic, err error) {
	var topics []*topic.Topic
	for _, named := range request.Topics {
		t, err := c.topicFor(auth.Read, named.Topic, topic.ID{})
		if err == nil {
			topics = append(topics, t)
			continue
		}
		result := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: named.Topic}
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		results = append(results, result)
	}

	topics = distinct(topics)
	begun, err := c.Groups.DeleteShares(c.ctx, request.GroupID, topics)
	if err != nil {
		return nil, err
	}
	for _, t := range topics {
		result := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Name, TopicID: t.ID}
		if !begun[t.Number] {
			result = kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: t.Name}
			result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(errNoShareOffsets)
		}
		results = append(results, result)
	}
	return results, nil
}

var errNoShareOffsets = kafkaerr.New(kerr.UnknownTopicOrPartition, "the group has no offsets in this topic")
