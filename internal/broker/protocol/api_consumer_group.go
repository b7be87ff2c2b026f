package protocol

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
)

// This file serves ConsumerGroupHeartbeat and ConsumerGroupDescribe (KIP-848). It authorizes them; package group does the work.

func (c *call) handleConsumerGroupHeartbeat(request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	response := &kmsg.ConsumerGroupHeartbeatResponse{}
	answer, interval, err := c.consumerHeartbeat(request)
	if err != nil {
		response.ErrorCode, response.ErrorMessage = c.errorCodeAndMessage(err)
		return response
	}

	response.MemberID = &answer.MemberID
	response.MemberEpoch = answer.Epoch
	response.HeartbeatIntervalMillis = int32(interval.Milliseconds())
	if answer.Assignment != nil {
		response.Assignment = &kmsg.ConsumerGroupHeartbeatResponseAssignment{}
		for _, t := range answer.Assignment.ByTopic() {
			assigned := kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: t.Topic, Partitions: t.Indexes}
			response.Assignment.Topics = append(response.Assignment.Topics, assigned)
		}
	}
	return response
}

func (c *call) consumerHeartbeat(request *kmsg.ConsumerGroupHeartbeatRequest) (consumer.Answer, time.Duration, error) {
	heartbeat := consumer.Heartbeat{
		ConsumerGroupHeartbeatRequest: request,
		ClientID:                      c.clientID,
		Host:                          "/" + c.client.Host,
		MayDescribe:                   c.mayDescribe(),
	}
	if err := c.authorizeHeartbeat(heartbeat); err != nil {
		return consumer.Answer{}, 0, err
	}
	return c.Groups.ConsumerHeartbeat(c.ctx, heartbeat)
}

// authorizeHeartbeat requires the right to read the group, and to describe each topic that the heartbeat names.
func (c *call) authorizeHeartbeat(h consumer.Heartbeat) error {
	if h.SubscribedTopicNames != nil || h.SubscribedTopicRegex != nil {
		// The topics may just have been created through another broker. If this fails, a later heartbeat finds them.
		_ = c.ReloadIfChanged(c.ctx, c.Cluster.FreshMetadata(c.ctx))
	}
	err := c.authorize(auth.Read, auth.Group(h.Group))
	for _, name := range h.SubscribedTopicNames {
		if err == nil {
			err = c.authorize(auth.Describe, auth.Topic(name))
		}
	}
	return err
}

// mayDescribe returns a check of the client's rights to topics. A group may keep it, since it holds no request or connection in memory.
func (c *conn) mayDescribe() func(topic string) bool {
	if !c.ChecksACLs(*c.listener) {
		return func(string) bool { return true }
	}
	server := c.Server
	client := c.client
	return func(topic string) bool { return server.Allows(client, auth.Describe, auth.Topic(topic)) }
}

func (c *call) handleConsumerGroupDescribe(request *kmsg.ConsumerGroupDescribeRequest) *kmsg.ConsumerGroupDescribeResponse {
	ids := distinct(request.Groups)
	results := make([]kmsg.ConsumerGroupDescribeResponseGroup, len(ids))
	inParallel(len(ids), catalogReadsAtOnce, func(i int) {
		result, err := c.describeConsumers(ids[i])
		if err != nil {
			result = kmsg.ConsumerGroupDescribeResponseGroup{}
		}
		result.Group = ids[i]
		result.ErrorCode, result.ErrorMessage = c.errorCodeAndMessage(err)
		result.AuthorizedOperations = c.authorizedOperations(request.IncludeAuthorizedOperations && err == nil, auth.Group(ids[i]))
		results[i] = result
	})
	return &kmsg.ConsumerGroupDescribeResponse{Groups: results}
}

// describeConsumers requires the right to describe the group, and every topic that its members have been given.
func (c *call) describeConsumers(id string) (result kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	if err := c.authorize(auth.Describe, auth.Group(id)); err != nil {
		return result, err
	}
	result, err = c.Groups.DescribeConsumers(c.ctx, id)
	for _, m := range result.Members {
		for _, t := range slices.Concat(m.Assignment.TopicPartitions, m.TargetAssignment.TopicPartitions) {
			if err := c.authorize(auth.Describe, auth.Topic(t.Topic)); err != nil {
				return result, err
			}
		}
	}
	return result, err
}
