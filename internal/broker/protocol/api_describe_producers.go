package protocol

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

func (c *call) handleDescribeProducers(request *kmsg.DescribeProducersRequest) *kmsg.DescribeProducersResponse {
	// The catalog is asked once, for all partitions together.
	var named []topic.Partition
	for _, t := range request.Topics {
		for _, index := range t.Partitions {
			if c.isAllowed(auth.Read, auth.Topic(t.Topic)) {
				named = c.topics.appendIfExists(named, t.Topic, index)
			}
		}
	}
	producers, catalogErr := c.Catalog.ProducersOfMany(c.ctx, distinct(named))

	response := &kmsg.DescribeProducersResponse{}
	described := map[topic.Partition]bool{}
	for _, t := range request.Topics {
		topicResult := kmsg.DescribeProducersResponseTopic{Topic: t.Topic}
		for _, index := range t.Partitions {
			_, id, err := c.partitionFor(auth.Read, t.Topic, topic.ID{}, index)
			if described[id] {
				continue
			}

			result := kmsg.DescribeProducersResponseTopicPartition{Partition: index, ErrorCode: c.errorCode(cmp.Or(err, catalogErr))}
			if err == nil {
				described[id] = true
				for _, producer := range producers[id] {
					result.ActiveProducers = append(result.ActiveProducers, describeProducer(producer))
				}
			}
			topicResult.Partitions = append(topicResult.Partitions, result)
		}
		response.Topics = append(response.Topics, topicResult)
	}
	return response
}

func describeProducer(producer catalog.ActiveProducer) kmsg.DescribeProducersResponseTopicPartitionActiveProducer {
	described := kmsg.DescribeProducersResponseTopicPartitionActiveProducer{
		ProducerID:            producer.ID,
		ProducerEpoch:         int32(producer.Epoch),
		LastSequence:          -1,
		LastTimestamp:         producer.WrittenAt,
		CoordinatorEpoch:      -1,
		CurrentTxnStartOffset: producer.FirstOffset,
	}
	if len(producer.Recent) > 0 {
		lastBatch := producer.Recent[len(producer.Recent)-1]
		described.LastSequence = lastBatch.LastSequence
		described.LastTimestamp = lastBatch.Timestamp
	}
	return described
}
