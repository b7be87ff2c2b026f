package protocol

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
)

// This file serves ShareGroupHeartbeat and ShareGroupDescribe (KIP-932). It authorizes them; package group does the work.

func (c *call) handleShareGroupHeartbeat(request *kmsg.ShareGroupHeartbeatRequest) *kmsg.ShareGroupHeartbeatResponse {
	response := &kmsg.ShareGroupHeartbeatResponse{}
	heartbeat := consumer.NewShareHeartbeat(request, c.clientID, "/"+c.client.Host)
	if err := c.authorizeHeartbeat(heartbeat); err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}
	answer, interval, err := c.Groups.ShareHeartbeat(c.ctx, heartbeat)
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}

	response.MemberID = &answer.MemberID
	response.MemberEpoch = answer.Epoch
	response.HeartbeatIntervalMillis = int32(interval.Milliseconds())
	if answer.Assignment != nil {
		response.Assignment = &kmsg.ShareGroupHeartbeatResponseAssignment{}
		for _, t := range answer.Assignment.ByTopic() {
			assigned := kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: t.Topic, Partitions: t.Indexes}
			response.Assignment.TopicPartitions = append(response.Assignment.TopicPartitions, assigned)
		}
	}
	return response
}

func (c *call) handleShareGroupDescribe(request *kmsg.ShareGroupDescribeRequest) *kmsg.ShareGroupDescribeResponse {
	ids := distinct(request.GroupIDs)
	results := make([]kmsg.ShareGroupDescribeResponseGroup, len(ids))
	inParallel(len(ids), catalogReadsAtOnce, func(i int) {
		result, err := c.describeShares(ids[i])
		if err != nil {
			result = kmsg.ShareGroupDescribeResponseGroup{}
		}
		result.GroupID = ids[i]
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		result.AuthorizedOperations = c.authorizedOperations(request.IncludeAuthorizedOperations && err == nil, auth.Group(ids[i]))
		results[i] = result
	})
	return &kmsg.ShareGroupDescribeResponse{Groups: results}
}

// describeShares requires the right to describe the group, and every topic that its members have been given.
func (c *call) describeShares(id string) (result kmsg.ShareGroupDescribeResponseGroup, err error) {
	if err := c.authorize(auth.Describe, auth.Group(id)); err != nil {
		return result, err
	}
	result, err = c.Groups.DescribeShares(c.ctx, id)
	for _, m := range result.Members {
		for _, t := range m.Assignment.TopicPartitions {
			if err := c.authorize(auth.Describe, auth.Topic(t.Topic)); err != nil {
				return result, err
			}
		}
	}
	return result, err
}
