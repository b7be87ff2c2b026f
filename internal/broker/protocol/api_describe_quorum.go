package protocol

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// metadataTopic is the log that Kafka's controllers keep.
const metadataTopic = "__cluster_metadata"

// handleDescribeQuorum describes the catalog as a quorum would be. The broker that Metadata names as the controller is the one
// voter, and the others observe. The offset counts the changes of settings, all of which every broker reads from the catalog.
func (c *call) handleDescribeQuorum(request *kmsg.DescribeQuorumRequest) *kmsg.DescribeQuorumResponse {
	response := &kmsg.DescribeQuorumResponse{}
	if err := c.authorize(auth.Describe, auth.Cluster); err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}

	metadata := c.clusterView()
	controller := metadata.Coordinator("", c.clientRack())
	isMetadataLog := len(request.Topics) == 1 && request.Topics[0].Topic == metadataTopic &&
		len(request.Topics[0].Partitions) == 1 && request.Topics[0].Partitions[0].Partition == 0
	if !isMetadataLog {
		for _, t := range request.Topics {
			result := kmsg.DescribeQuorumResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				unknown := kmsg.DescribeQuorumResponseTopicPartition{Partition: p.Partition, ErrorCode: c.errorCode(catalog.ErrNoTopic)}
				result.Partitions = append(result.Partitions, unknown)
			}
			response.Topics = append(response.Topics, result)
		}
		return response
	}

	now := c.Catalog.Now().UnixMilli()
	quorum := kmsg.DescribeQuorumResponseTopicPartition{LeaderID: controller.ID, HighWatermark: metadata.Settings}
	for _, broker := range metadata.Brokers {
		state := kmsg.DescribeQuorumResponseTopicPartitionReplicaState{
			ReplicaID:             broker.ID,
			LogEndOffset:          metadata.Settings,
			LastFetchTimestamp:    now,
			LastCaughtUpTimestamp: now,
		}
		if broker.ID == controller.ID {
			quorum.CurrentVoters = append(quorum.CurrentVoters, state)
		} else {
			quorum.Observers = append(quorum.Observers, state)
		}
	}
	response.Topics = []kmsg.DescribeQuorumResponseTopic{
		{Topic: metadataTopic, Partitions: []kmsg.DescribeQuorumResponseTopicPartition{quorum}},
	}
	listener := kmsg.DescribeQuorumResponseNodeListener{Name: "BROKER", Host: controller.Host, Port: uint16(controller.Port)}
	response.Nodes = []kmsg.DescribeQuorumResponseNode{
		{NodeID: controller.ID, Listeners: []kmsg.DescribeQuorumResponseNodeListener{listener}},
	}
	return response
}
