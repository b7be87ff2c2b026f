package group

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// This file runs the groups of the consumer protocol (KIP-848). Package consumer has their rules.
// Each change is saved, under the group's lease, before any member is told of it. So another broker can take the group over.

const (
	// consumerProtocolType is the classic protocol type of consumers, as opposed to that of Kafka Connect's workers, say.
	consumerProtocolType = "consumer"
	// expiryInterval is how often a group looks for members whose time has run out.
	expiryInterval = 250 * time.Millisecond
	// A member that waits for others to give its partitions up is told to ask again this soon.
	waitingHeartbeatInterval = 250 * time.Millisecond
	// memberBytesFactor estimates the memory of a member from the size of its JSON.
	memberBytesFactor = 4
)

// ConsumerHeartbeat handles a ConsumerGroupHeartbeat request. It also returns when the member is to send its next.
func (c *Coordinator) ConsumerHeartbeat(ctx context.Context, h consumer.Heartbeat) (answer consumer.Answer, next time.Duration, err error) {
	if err := h.Check(); err != nil {
		return answer, 0, err
	}
	settings := c.cluster.SettingsOf(h.Group)
	err = c.withGroup(ctx, h.Group, func(g *group) error {
		if err := g.admitHeartbeat(ctx, h); err != nil {
			return err
		}
		var refusal error
		answer, refusal = g.consumers.Heartbeat(h, settings.duration(sessionTimeoutSetting), time.Now())
		return cmp.Or(g.saveConsumers(), refusal)
	})

	next = consumer.UntilNextHeartbeat(answer.MemberID, settings.duration(heartbeatIntervalSetting), time.Now())
	if answer.IsWaiting {
		next = min(next, waitingHeartbeatInterval)
	}
	return answer, next, err
}

// sizeOfMember estimates what the sender of a heartbeat counts for against the limits.
func sizeOfMember(h consumer.Heartbeat) int64 {
	size := int64(len(h.ClientID) + len(h.MemberID))
	for _, text := range []*string{h.InstanceID, h.RackID, h.SubscribedTopicRegex} {
		if text != nil {
			size += int64(len(*text))
		}
	}
	for _, name := range h.SubscribedTopicNames {
		size += int64(len(name)) + 1
	}
	return entryBytes + memberBytesFactor*size
}

// admitHeartbeat checks the limits, and makes g a group of the consumer protocol if the heartbeat is a join.
func (g *group) admitHeartbeat(ctx context.Context, h consumer.Heartbeat) error {
	switch {
	case g.consumers != nil && g.consumers.Member(h.MemberID) != nil:
		return g.reserve(sizeOfMember(h)-g.consumerBytes[h.MemberID], quartersForExistingMember)
	case h.IsJoin():
		if err := g.admitConsumer(ctx, sizeOfMember(h)); err != nil || g.consumers != nil {
			return err
		}
		return g.convertToConsumers()
	case g.consumers != nil:
		// The group says why it does not know the member.
		return nil
	case g.Type == catalog.ConsumerGroup:
		return errNoSuchMember
	default:
		return errNoConsumerGroup
	}
}

var (
	errNoConsumerGroup = kafkaerr.New(kerr.GroupIDNotFound, "the group does not exist, or does not use the consumer protocol")
	errNoSuchMember    = kafkaerr.New(kerr.UnknownMemberID, "the group has no such member")
)

// admitConsumer fails unless g may have one more member of the consumer protocol, or of a share group.
func (g *group) admitConsumer(ctx context.Context, size int64) error {
	if err := g.admitGroup(ctx); err != nil {
		return err
	}
	if err := g.reserve(size, quartersForNewMember); err != nil {
		return err
	}
	if g.consumers != nil {
		return g.checkRoomForConsumer()
	}

	// A broker of an earlier release would take the group for an empty one, and give its partitions out again.
	isUpgraded, err := g.Catalog.IsUpgraded(ctx)
	if err == nil && !isUpgraded {
		return kafkaerr.New(kerr.UnsupportedVersion, "this kind of group is served once every broker has been upgraded")
	}
	return err
}

func (g *group) checkRoomForConsumer() error {
	if g.consumers.Len() >= MaxMembers {
		return g.refuse("the group has %d members, which is the limit", MaxMembers)
	}
	return nil
}

// runConsumers gives g these members of the consumer protocol, or of a share group if it is one.
func (g *group) runConsumers(shared consumer.Shared, members []*consumer.Member) {
	setting := sessionTimeoutSetting
	if g.isShare() {
		setting = shareSessionTimeoutSetting
	}
	timeout := g.cluster.SettingsOf(g.ID).duration(setting)
	shared.IsShare = g.isShare()
	g.consumers = consumer.New(g.cluster, shared, members, timeout, time.Now())
	g.consumerBytes = map[string]int64{}
	g.state = Stable
	g.schedule(&g.rebalanceTimer, expiryInterval, g.expireConsumers)
}

func (g *group) expireConsumers() {
	g.schedule(&g.rebalanceTimer, expiryInterval, g.expireConsumers)
	for _, id := range g.consumers.Expire(time.Now()) {
		g.Log.Info("removed a member that was silent, or slow to give up partitions", "group", g.ID, "member", id)
	}
	// If this fails, the group has been unloaded, and its members' next requests load it again.
	_ = g.saveConsumers()
}

// saveConsumers records what has changed. If it fails, the group has been unloaded.
func (g *group) saveConsumers() error {
	changed, isChanged := g.consumers.TakeChanges()
	if !isChanged {
		return nil
	}
	if g.consumers.IsAllClassic() {
		return g.convertToClassic()
	}

	next := g.Group
	next.Type = catalog.ConsumerGroup
	if g.isShare() {
		next.Type = catalog.ShareGroup
	}
	// Both types have a protocol type of their own name.
	next.ProtocolType = string(next.Type)
	next.Generation = g.consumers.Epoch
	if g.consumers.Len() == 0 {
		next.EmptySince = g.Catalog.Now().UnixMilli()
		g.unload()
		return g.store(next, nil)
	}

	var err error
	next.EmptySince = 0
	next.Members, err = g.consumers.Encode()
	next.MemberRows = map[string][]byte{}
	for id, m := range changed {
		var data []byte
		if m != nil && err == nil {
			data, err = m.Encode()
		}
		next.MemberRows[id] = data
		g.countConsumer(id, data)
	}
	return g.store(next, err)
}

// countConsumer updates the group's size with a member's JSON, which is nil once it has left.
func (g *group) countConsumer(id string, data []byte) {
	g.memberBytes -= g.consumerBytes[id]
	delete(g.consumerBytes, id)
	if data != nil {
		g.consumerBytes[id] = entryBytes + memberBytesFactor*int64(len(id)+len(data))
		g.memberBytes += g.consumerBytes[id]
	}
}

// restoreConsumers resumes a group that another coordinator saved.
func (g *group) restoreConsumers(stored catalog.Group) error {
	shared, err := consumer.DecodeShared(stored.Generation, stored.Members)
	if err != nil {
		return fmt.Errorf("read the group's state: %w", err)
	}
	var members []*consumer.Member
	for id, data := range stored.MemberRows {
		m, err := consumer.DecodeMember(id, data)
		if err != nil {
			return fmt.Errorf("read a member of the group: %w", err)
		}
		members = append(members, m)
	}

	g.runConsumers(shared, members)
	for id, data := range stored.MemberRows {
		g.countConsumer(id, data)
	}
	g.allowance = g.size() + g.size()/4
	return nil
}

// checkConsumerCommitter is checkCommitter for a member of a group of the consumer protocol.
func (g *group) checkConsumerCommitter(committer Committer) error {
	m, err := g.consumers.CheckEpoch(committer.MemberID, committer.Generation)
	if m != nil && m.Classic == nil && committer.PredatesEpochs {
		return kerr.UnsupportedVersion
	}
	return err
}

// CheckFetcher fails if a member that asks for its group's offsets is not at the epoch that it names. A classic group checks nothing.
func (c *Coordinator) CheckFetcher(ctx context.Context, id, memberID string, epoch int32) error {
	return c.withGroup(ctx, id, func(g *group) error {
		switch {
		case g.consumers != nil:
			_, err := g.consumers.CheckEpoch(memberID, epoch)
			return err
		case g.Type == catalog.ConsumerGroup:
			return kerr.UnknownMemberID
		default:
			return nil
		}
	})
}
