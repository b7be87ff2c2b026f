package group

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
)

// These are the values of a described member's type.
const (
	classicMemberType  = 0
	consumerMemberType = 1
)

// DescribeConsumers describes a group of the consumer protocol.
func (c *Coordinator) DescribeConsumers(ctx context.Context, id string) (result kmsg.ConsumerGroupDescribeResponseGroup, err error) {
	err = c.withValidGroup(ctx, id, func(g *group) error {
		if g.Type != catalog.ConsumerGroup {
			return errNoConsumerGroup
		}
		consumers := g.consumersOrNone()
		result.State = consumers.State()
		result.Epoch = consumers.Epoch
		result.AssignmentEpoch = consumers.AssignmentEpoch
		result.AssignorName = consumers.Assignor()
		for _, m := range consumers.Members() {
			result.Members = append(result.Members, g.describeConsumer(m))
		}
		return nil
	})
	return result, err
}

// consumersOrNone returns the members, or for an empty group a stand-in that can be described.
func (g *group) consumersOrNone() *consumer.Group {
	if g.consumers != nil {
		return g.consumers
	}
	shared := consumer.Shared{Epoch: g.Generation, AssignmentEpoch: g.Generation, IsShare: g.isShare()}
	return consumer.New(g.cluster, shared, nil, 0, time.Now())
}

func (g *group) describeConsumer(m *consumer.Member) kmsg.ConsumerGroupDescribeResponseGroupMember {
	described := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID:             m.ID,
		InstanceID:           m.InstanceID,
		RackID:               m.Rack,
		MemberEpoch:          m.Epoch,
		ClientID:             m.ClientID,
		ClientHost:           m.Host,
		SubscribedTopics:     m.Topics,
		SubscribedTopicRegex: new(m.Pattern),
		Assignment:           g.withTopicNames(m.Assigned),
		TargetAssignment:     g.withTopicNames(m.Target),
		MemberType:           consumerMemberType,
	}
	if m.Classic != nil {
		described.MemberType = classicMemberType
	}
	return described
}

// withTopicNames leaves out the partitions of topics that have been deleted.
func (g *group) withTopicNames(partitions consumer.Set) (named kmsg.Assignment) {
	for _, each := range partitions.ByTopic() {
		if t := g.cluster.WithID(each.Topic); t != nil {
			described := kmsg.AssignmentTopicPartition{TopicID: t.ID, Topic: t.Name, Partitions: each.Indexes}
			named.TopicPartitions = append(named.TopicPartitions, described)
		}
	}
	return named
}
