package protocol

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// offsetFetchBatchVersion is the first version that asks about a list of groups instead of one.
const offsetFetchBatchVersion = 8

func (c *call) handleOffsetFetch(request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	if c.version < offsetFetchBatchVersion {
		return c.offsetFetchOfOneGroup(request)
	}

	groups := withoutRepeatedWholeGroups(request.Groups)
	results := make([]kmsg.OffsetFetchResponseGroup, len(groups))
	inParallel(len(groups), catalogReadsAtOnce, func(i int) {
		results[i] = c.groupOffsets(groups[i], request.RequireStable)
	})
	return &kmsg.OffsetFetchResponse{Groups: results}
}

// offsetFetchOfOneGroup serves the older versions, which have the same fields for one group, in other types.
func (c *call) offsetFetchOfOneGroup(request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	wanted := kmsg.OffsetFetchRequestGroup{Group: request.Group}
	// A null list asks for all topics, so an empty list must not become nil.
	if request.Topics != nil {
		wanted.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range request.Topics {
		wanted.Topics = append(wanted.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}

	result := c.groupOffsets(wanted, request.RequireStable)

	response := &kmsg.OffsetFetchResponse{ErrorCode: result.ErrorCode}
	for _, t := range result.Topics {
		topicResult := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			topicResult.Partitions = append(topicResult.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, topicResult)
	}
	return response
}

// withoutRepeatedWholeGroups keeps a request from asking for all of one group's offsets many times, at a few bytes each.
func withoutRepeatedWholeGroups(groups []kmsg.OffsetFetchRequestGroup) []kmsg.OffsetFetchRequestGroup {
	var kept []kmsg.OffsetFetchRequestGroup
	seen := map[string]bool{}
	for _, g := range groups {
		if g.Topics == nil {
			if seen[g.Group] {
				continue
			}
			seen[g.Group] = true
		}
		kept = append(kept, g)
	}
	return kept
}

// groupOffsets answers for one group. With requireStable, a partition for which an open transaction has committed an
// offset gets an error that makes the client ask again (KIP-447).
func (c *call) groupOffsets(wanted kmsg.OffsetFetchRequestGroup, requireStable bool) kmsg.OffsetFetchResponseGroup {
	var offsets []catalog.Offset
	groupErr := c.authorize(auth.Describe, auth.Group(wanted.Group))
	// Only a member of the consumer protocol says who it is.
	if groupErr == nil && wanted.MemberID != nil && wanted.MemberEpoch >= 0 {
		groupErr = c.Groups.CheckFetcher(c.ctx, wanted.Group, *wanted.MemberID, wanted.MemberEpoch)
	}
	if groupErr == nil {
		c.copyOffsetsOf(wanted.Group)
		offsets, groupErr = c.Catalog.Offsets(c.ctx, wanted.Group)
	}
	byPartition := map[topic.Partition]catalog.Offset{}
	for _, offset := range offsets {
		byPartition[offset.Partition] = offset
	}

	topics := wanted.Topics
	if topics == nil {
		topics = c.topicsWithOffsets(offsets)
	}

	groupResult := kmsg.OffsetFetchResponseGroup{Group: wanted.Group, ErrorCode: c.errorCode(groupErr)}
	for _, t := range topics {
		topicResult := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, index := range distinct(t.Partitions) {
			// A partition that does not exist is no error. It is reported like one that has no offset.
			result := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new("")}
			_, id, err := c.partitionFor(auth.Describe, t.Topic, t.TopicID, index)
			offset, hasOffset := byPartition[id]
			switch {
			case groupErr != nil:
				result.ErrorCode = groupResult.ErrorCode
			case errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.TopicAuthorizationFailed):
				result.ErrorCode = c.errorCode(err)
			case hasOffset && offset.Pending && requireStable:
				result.ErrorCode = c.errorCode(kerr.UnstableOffsetCommit)
			case hasOffset:
				result.Offset = offset.Next
				result.LeaderEpoch = offset.LeaderEpoch
				result.Metadata = &offset.Metadata
			}
			topicResult.Partitions = append(topicResult.Partitions, result)
		}
		groupResult.Topics = append(groupResult.Topics, topicResult)
	}
	return groupResult
}

// topicsWithOffsets expands a request for all topics. It lists the partitions that the client may describe and that
// have a committed offset, as opposed to only one that is pending in a transaction.
func (c *call) topicsWithOffsets(offsets []catalog.Offset) []kmsg.OffsetFetchRequestGroupTopic {
	var topics []kmsg.OffsetFetchRequestGroupTopic
	for _, offset := range offsets {
		t := c.visibleTopic(offset.Partition)
		if t == nil || offset.CommittedAt == 0 {
			continue
		}
		if len(topics) == 0 || topics[len(topics)-1].TopicID != t.ID {
			topics = append(topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Name, TopicID: t.ID})
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, offset.Partition.Index())
	}
	return topics
}
