package protocol

import (
	"cmp"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxDescribedPartitions is Kafka's max.request.partition.size.limit. The client asks for the rest with a cursor.
const maxDescribedPartitions = 2000

func (c *call) handleDescribeTopicPartitions(request *kmsg.DescribeTopicPartitionsRequest) *kmsg.DescribeTopicPartitionsResponse {
	cursor := kmsg.DescribeTopicPartitionsRequestCursor{}
	if request.Cursor != nil {
		cursor = *request.Cursor
	}
	names := c.namesToDescribe(request)
	isCursorValid := request.Cursor == nil || (cursor.Partition >= 0 && (len(request.Topics) == 0 || slices.Contains(names, cursor.Topic)))

	response := &kmsg.DescribeTopicPartitionsResponse{}
	room := min(max(request.ResponsePartitionLimit, 1), maxDescribedPartitions)
	for _, name := range names {
		t, err := c.topicFor(auth.Describe, name, topic.ID{})
		switch {
		case !isCursorValid:
			response.Topics = append(response.Topics, c.undescribedTopic(name, kerr.InvalidRequest))
			continue
		case name < cursor.Topic:
			continue
		case room == 0:
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			return response
		case err != nil:
			response.Topics = append(response.Topics, c.undescribedTopic(name, err))
			continue
		}

		var first int32
		if name == cursor.Topic {
			first = min(cursor.Partition, t.Partitions)
		}
		end := min(first+room, t.Partitions)
		room -= end - first
		response.Topics = append(response.Topics, c.describeTopicPartitions(t, first, end))
		if end < t.Partitions {
			response.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: end}
			return response
		}
	}
	return response
}

// namesToDescribe returns the names in a request, in order. If it has none, they are those of all topics that the client may see.
func (c *call) namesToDescribe(request *kmsg.DescribeTopicPartitionsRequest) (names []string) {
	for _, t := range request.Topics {
		names = append(names, t.Topic)
	}
	if len(names) > 0 {
		slices.Sort(names)
		return slices.Compact(names)
	}
	for _, t := range c.topics.all() {
		if c.isAllowed(auth.Describe, auth.Topic(t.Name)) {
			names = append(names, t.Name)
		}
	}
	return names
}

func (c *call) undescribedTopic(name string, err error) kmsg.DescribeTopicPartitionsResponseTopic {
	isMissing := errors.Is(err, kerr.UnknownTopicOrPartition)
	if isMissing {
		err = cmp.Or(topic.CheckName(name), err)
	}
	return kmsg.DescribeTopicPartitionsResponseTopic{
		ErrorCode:            c.errorCode(err),
		Topic:                &name,
		AuthorizedOperations: c.authorizedOperations(isMissing, auth.Topic(name)),
	}
}

// describeTopicPartitions describes the partitions from first up to end.
func (c *call) describeTopicPartitions(t *topic.Topic, first, end int32) kmsg.DescribeTopicPartitionsResponseTopic {
	result := kmsg.DescribeTopicPartitionsResponseTopic{
		Topic:                &t.Name,
		TopicID:              t.ID,
		IsInternal:           t.Internal(),
		AuthorizedOperations: c.authorizedOperations(true, auth.Topic(t.Name)),
	}
	metadata := c.clusterView()
	rack := c.clientRack()
	minInSync := t.Settings.Number(topic.MinInSyncReplicas, c.defaults())
	for index := first; index < end; index++ {
		id := t.Partition(index)
		replicas := padReplicas(metadata.Replicas(id, rack), metadata.Brokers, minInSync)
		result.Partitions = append(result.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition:              index,
			LeaderID:               replicas[0],
			LeaderEpoch:            c.Logs.History(id).Current(),
			Replicas:               replicas,
			ISR:                    replicas,
			EligibleLeaderReplicas: []int32{},
			LastKnownELR:           []int32{},
		})
	}
	return result
}
