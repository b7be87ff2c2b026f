package group

import (
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// This file runs the membership of share groups (KIP-932), which is saved as that of the consumer protocol is (consumers.go).
// Their records are not the coordinator's business: see package delivery. A share group stays one until it is deleted.

var errIsShareGroup = kafkaerr.New(kerr.GroupIDNotFound, "this id belongs to a share group")

func (g *group) isShare() bool { return g.Type == catalog.ShareGroup }

// ShareHeartbeat handles a ShareGroupHeartbeat request. It also returns when the member is to send its next.
func (c *Coordinator) ShareHeartbeat(ctx context.Context, h consumer.Heartbeat) (answer consumer.Answer, next time.Duration, err error) {
	if err := h.CheckShare(); err != nil {
		return answer, 0, err
	}
	settings := c.cluster.SettingsOf(h.Group)
	err = c.withAnyGroup(ctx, h.Group, func(g *group) error {
		if err := g.admitShareHeartbeat(ctx, h); err != nil {
			return err
		}
		var refusal error
		answer, refusal = g.consumers.ShareHeartbeat(h, settings.duration(shareSessionTimeoutSetting), time.Now())
		return cmp.Or(g.saveConsumers(), refusal)
	})
	return answer, settings.duration(shareHeartbeatIntervalSetting), err
}

// admitShareHeartbeat checks the limits, and makes g a share group if it is new and the heartbeat is a join.
func (g *group) admitShareHeartbeat(ctx context.Context, h consumer.Heartbeat) error {
	isNew := !g.exists() && h.IsJoin()
	switch {
	case !g.isShare() && !isNew:
		return catalog.ErrNoShareGroup
	case g.consumers != nil && g.consumers.Member(h.MemberID) != nil:
		return g.reserve(sizeOfMember(h)-g.consumerBytes[h.MemberID], quartersForExistingMember)
	case !h.IsJoin():
		return errNoSuchMember
	}

	if err := g.admitConsumer(ctx, sizeOfMember(h)); err != nil {
		return err
	}
	if g.consumers == nil {
		g.Type = catalog.ShareGroup
		g.runConsumers(consumer.Shared{Epoch: g.Generation, AssignmentEpoch: g.Generation}, nil)
	}
	return nil
}

// DescribeShares describes a share group.
func (c *Coordinator) DescribeShares(ctx context.Context, id string) (result kmsg.ShareGroupDescribeResponseGroup, err error) {
	if id == "" {
		return result, kerr.InvalidGroupID
	}
	err = c.withAnyGroup(ctx, id, func(g *group) error {
		if !g.isShare() {
			return catalog.ErrNoShareGroup
		}
		members := g.consumersOrNone()
		result.GroupState = members.State()
		result.GroupEpoch = members.Epoch
		result.AssignmentEpoch = members.AssignmentEpoch
		result.Assignor = members.Assignor()
		for _, m := range members.Members() {
			result.Members = append(result.Members, g.describeShareMember(m))
		}
		return nil
	})
	return result, err
}

func (g *group) describeShareMember(m *consumer.Member) kmsg.ShareGroupDescribeResponseGroupMember {
	described := kmsg.ShareGroupDescribeResponseGroupMember{
		MemberID:             m.ID,
		RackID:               m.Rack,
		MemberEpoch:          m.Epoch,
		ClientID:             m.ClientID,
		ClientHost:           m.Host,
		SubscribedTopicNames: m.Topics,
	}
	for _, t := range g.withTopicNames(m.Assigned).TopicPartitions {
		assigned := kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition(t)
		described.Assignment.TopicPartitions = append(described.Assignment.TopicPartitions, assigned)
	}
	return described
}

// ResetShares sets the start offsets of a share group that has no members. It creates a group that does not exist.
func (c *Coordinator) ResetShares(ctx context.Context, id string, starts map[topic.Partition]int64) error {
	return c.withEmptyShareGroup(ctx, id, true, func(g *group) error { return g.Catalog.ResetShares(ctx, id, g.lease, starts) })
}

// DeleteShares forgets how far a share group that has no members has come in topics.
// It returns the numbers of those that the group had begun.
func (c *Coordinator) DeleteShares(ctx context.Context, id string, topics []*topic.Topic) (begun map[int64]bool, err error) {
	err = c.withEmptyShareGroup(ctx, id, false, func(g *group) (err error) {
		begun, err = g.Catalog.DeleteShares(ctx, id, g.lease, topics)
		return err
	})
	return begun, err
}

func (c *Coordinator) withEmptyShareGroup(ctx context.Context, id string, mayCreate bool, work func(*group) error) error {
	if id == "" {
		return kerr.InvalidGroupID
	}
	return c.withAnyGroup(ctx, id, func(g *group) error {
		if mayCreate && !g.exists() {
			if err := g.createShareGroup(ctx); err != nil {
				return err
			}
		}
		switch {
		case !g.isShare():
			return catalog.ErrNoShareGroup
		case g.hasMembers():
			return kafkaerr.New(kerr.NonEmptyGroup, "the group has members; stop them first")
		default:
			return work(g)
		}
	})
}

func (g *group) createShareGroup(ctx context.Context) error {
	if err := g.admitConsumer(ctx, 0); err != nil {
		return err
	}
	return g.storeEmptyShareGroup()
}

// noteIfEmpty is all that expiry does to a share group, which as in Kafka stays until it is deleted.
// A restore drops a group's members without recording that it is empty.
func (g *group) noteIfEmpty() error {
	if g.hasMembers() || g.EmptySince != 0 {
		return nil
	}
	return g.storeEmptyShareGroup()
}

func (g *group) storeEmptyShareGroup() error {
	empty := g.Group
	empty.Type = catalog.ShareGroup
	empty.ProtocolType = string(catalog.ShareGroup)
	empty.EmptySince = g.Catalog.Now().UnixMilli()
	return g.store(empty, nil)
}
