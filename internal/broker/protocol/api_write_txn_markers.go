package protocol

import (
	"cmp"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// handleWriteTxnMarkers serves `kafka-transactions abort`. In Kafka that ends a transaction in one partition, where its coordinator
// has lost track of it. Here a transaction always ends in all of its partitions at once, so it is aborted whole, and its producer fenced.
func (c *call) handleWriteTxnMarkers(request *kmsg.WriteTxnMarkersRequest) *kmsg.WriteTxnMarkersResponse {
	var denial error
	if !c.isAllowed(auth.Alter, auth.Cluster) {
		denial = c.authorize(auth.ClusterAction, auth.Cluster)
	}

	response := &kmsg.WriteTxnMarkersResponse{}
	for _, marker := range request.Markers {
		abort := sync.OnceValue(func() error { return c.abortByMarker(marker) })
		result := kmsg.WriteTxnMarkersResponseMarker{ProducerID: marker.ProducerID}
		for _, t := range marker.Topics {
			topicResult := kmsg.WriteTxnMarkersResponseMarkerTopic{Topic: t.Topic}
			for _, index := range t.Partitions {
				err := cmp.Or(denial, c.checkPartitionExists(t.Topic, index))
				if err == nil {
					err = abort()
				}
				outcome := kmsg.WriteTxnMarkersResponseMarkerTopicPartition{Partition: index, ErrorCode: c.errorCode(err)}
				topicResult.Partitions = append(topicResult.Partitions, outcome)
			}
			result.Topics = append(result.Topics, topicResult)
		}
		response.Markers = append(response.Markers, result)
	}
	return response
}

func (c *call) abortByMarker(marker kmsg.WriteTxnMarkersRequestMarker) error {
	if marker.Committed {
		return kafkaerr.New(kerr.InvalidRequest, "only its producer can commit a transaction")
	}
	if err := c.checkWritable(); err != nil {
		return err
	}
	err := c.Catalog.AbortProducer(c.ctx, sequence.Identity{Producer: marker.ProducerID, Epoch: marker.ProducerEpoch})
	c.invalidateOffsetsIfUnknown(err)
	if err == nil {
		c.Log.Info("aborted any open transaction of a producer, as a client asked", "producer", marker.ProducerID, "client", c.clientID)
	}
	return err
}
