package protocol

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file serves ElectLeaders, AlterPartitionReassignments and ListPartitionReassignments. Every broker serves every partition
// and holds none of its data, so there is never anything to elect or to move. They are served so that tools which send them succeed.

func (c *call) handleElectLeaders(request *kmsg.ElectLeadersRequest) *kmsg.ElectLeadersResponse {
	denial := c.authorize(auth.Alter, auth.Cluster)
	response := &kmsg.ElectLeadersResponse{ErrorCode: c.errorCode(denial)}
	for _, t := range request.Topics {
		result := kmsg.ElectLeadersResponseTopic{Topic: t.Topic}
		for _, index := range distinct(t.Partitions) {
			outcome := kmsg.ElectLeadersResponseTopicPartition{Partition: index}
			outcome.ErrorCode = c.errorCode(cmp.Or[error](denial, c.checkPartitionExists(t.Topic, index), kerr.ElectionNotNeeded))
			result.Partitions = append(result.Partitions, outcome)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// checkPartitionExists checks no ACL.
func (c *call) checkPartitionExists(name string, index int32) error {
	t, err := c.topics.byName(name)
	if err == nil && !hasPartition(t, index) {
		return catalog.ErrNoTopic
	}
	return err
}

// handleAlterPartitionAssignments accepts any valid assignment, which is complete at once, and changes nothing.
func (c *call) handleAlterPartitionAssignments(request *kmsg.AlterPartitionAssignmentsRequest) *kmsg.AlterPartitionAssignmentsResponse {
	denial := c.authorize(auth.Alter, auth.Cluster)
	response := &kmsg.AlterPartitionAssignmentsResponse{AllowReplicationFactorChange: request.AllowReplicationFactorChange}
	response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(denial)
	for _, t := range request.Topics {
		result := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			outcome := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			err := cmp.Or(denial, c.checkPartitionExists(t.Topic, p.Partition), c.checkReplicas(p.Replicas))
			outcome.ErrorCode, outcome.ErrorMessage = c.errorCodeAndMessage(err)
			result.Partitions = append(result.Partitions, outcome)
		}
		response.Topics = append(response.Topics, result)
	}
	return response
}

// checkReplicas fails unless the replicas are live brokers, each named once. A null list asks to cancel a reassignment.
func (c *call) checkReplicas(replicas []int32) error {
	if replicas == nil {
		return kerr.NoReassignmentInProgress
	}
	live := 0
	for _, broker := range c.clusterView().Brokers {
		if slices.Contains(replicas, broker.ID) {
			live++
		}
	}
	if live == 0 || live < len(replicas) {
		return kafkaerr.New(kerr.InvalidReplicaAssignment, "the replicas must be live brokers, each named once")
	}
	return nil
}

func (c *call) handleListPartitionReassignments(*kmsg.ListPartitionReassignmentsRequest) *kmsg.ListPartitionReassignmentsResponse {
	err := c.authorize(auth.Describe, auth.Cluster)
	return &kmsg.ListPartitionReassignmentsResponse{ErrorCode: c.errorCode(err)}
}
