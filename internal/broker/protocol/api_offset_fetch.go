package protocol

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) offsetFetch(request *kmsg.OffsetFetchRequest) *kmsg.OffsetFetchResponse {
	groups := withoutRepeats(request.Groups)
	response := &kmsg.OffsetFetchResponse{Groups: make([]kmsg.OffsetFetchResponseGroup, len(groups))}
	inParallel(len(groups), catalogReadsAtOnce, func(i int) { response.Groups[i] = c.fetchOffsets(groups[i], request.RequireStable) })
	if c.version >= 8 {
		return response
	}
	// Earlier versions have the same for one group, in other types.
	wanted := kmsg.OffsetFetchRequestGroup{Group: request.Group}
	if request.Topics != nil {
		wanted.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range request.Topics {
		wanted.Topics = append(wanted.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	found := c.fetchOffsets(wanted, request.RequireStable)
	response.ErrorCode = found.ErrorCode
	for _, t := range found.Topics {
		answers := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answers.Partitions = append(answers.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		response.Topics = append(response.Topics, answers)
	}
	return response
}

// withoutRepeats keeps a request from asking for all of one group's offsets many times, at a few bytes each.
func withoutRepeats(groups []kmsg.OffsetFetchRequestGroup) (kept []kmsg.OffsetFetchRequestGroup) {
	whole := map[string]struct{}{}
	for _, g := range groups {
		if g.Topics == nil {
			if _, repeated := whole[g.Group]; repeated {
				continue
			}
			whole[g.Group] = struct{}{}
		}
		kept = append(kept, g)
	}
	return kept
}

func (c *call) fetchOffsets(wanted kmsg.OffsetFetchRequestGroup, stable bool) kmsg.OffsetFetchResponseGroup {
	var offsets []catalog.Offset
	failure := c.may(auth.Describe, auth.Group(wanted.Group))
	if failure == nil {
		offsets, failure = c.Catalog.Offsets(c.ctx, wanted.Group)
	}
	found, everything := kmsg.OffsetFetchResponseGroup{Group: wanted.Group, ErrorCode: c.code(failure)}, wanted.Topics == nil
	byPartition := map[topic.Partition]catalog.Offset{}
	for _, o := range offsets {
		byPartition[o.Partition] = o
		if t := c.visible(o.Partition); everything && t != nil && o.CommittedAt != 0 {
			if n := len(wanted.Topics); n == 0 || wanted.Topics[n-1].TopicID != t.ID {
				wanted.Topics = append(wanted.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Name, TopicID: t.ID})
			}
			last := &wanted.Topics[len(wanted.Topics)-1]
			last.Partitions = append(last.Partitions, o.Partition.Index())
		}
	}
	for _, t := range wanted.Topics {
		answers := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
		for _, index := range distinct(t.Partitions) {
			answer := kmsg.OffsetFetchResponseGroupTopicPartition{Partition: index, Offset: -1, LeaderEpoch: -1, Metadata: new(""), ErrorCode: found.ErrorCode}
			_, id, err := c.partitionFor(auth.Describe, t.Topic, t.TopicID, index)
			switch o, ok := byPartition[id]; {
			case failure != nil:
			case errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.TopicAuthorizationFailed):
				answer.ErrorCode = c.code(err)
			case ok && o.Pending && stable:
				answer.ErrorCode = c.code(kerr.UnstableOffsetCommit)
			case ok:
				answer.Offset, answer.LeaderEpoch, answer.Metadata = o.Next, o.LeaderEpoch, &o.Metadata
			}
			answers.Partitions = append(answers.Partitions, answer)
		}
		found.Topics = append(found.Topics, answers)
	}
	return found
}
