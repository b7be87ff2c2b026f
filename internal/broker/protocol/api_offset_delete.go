package protocol

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) handleOffsetDelete(request *kmsg.OffsetDeleteRequest) *kmsg.OffsetDeleteResponse {
	if err := c.authorize(auth.Delete, auth.Group(request.Group)); err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: c.errorCode(err)}
	}

	partitionsByTopic := map[string][]topic.Partition{}
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			if _, id, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, p.Partition); err == nil {
				partitionsByTopic[t.Topic] = append(partitionsByTopic[t.Topic], id)
			}
		}
	}

	// The coordinator keeps the offsets of the topics that the group subscribes to, and says which those are.
	subscribed, err := c.Groups.DeleteOffsets(c.ctx, request.Group, partitionsByTopic)
	if err != nil {
		return &kmsg.OffsetDeleteResponse{ErrorCode: c.errorCode(err)}
	}

	response := &kmsg.OffsetDeleteResponse{}
	for _, t := range request.Topics {
		topicResult := kmsg.OffsetDeleteResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			_, _, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, p.Partition)
			if err == nil && subscribed[t.Topic] {
				err = kerr.GroupSubscribedToTopic
			}
			result := kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: c.errorCode(err)}
			topicResult.Partitions = append(topicResult.Partitions, result)
		}
		response.Topics = append(response.Topics, topicResult)
	}
	return response
}
