package protocol

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
)

// handleListPartitionReassignments has none to list. It is served because Kafka's tools ask whenever they describe a topic.
func (c *call) handleListPartitionReassignments(*kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	err := c.authorize(auth.Describe, auth.Cluster)
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: c.errorCode(err)}
}
