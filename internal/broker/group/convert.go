package group

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// Changing a live group's protocol
//
// A classic group becomes one of the consumer protocol when the first member of that protocol joins, and a classic one again
// when the last has left. In between, this file translates for the classic members. consumer/classic.go has the rules.

// convertToConsumers takes the classic members along, with the partitions that they have. Nothing is saved yet.
func (g *group) convertToConsumers() error {
	var adopted []*consumer.Member
	for _, m := range g.membersInOrder() {
		converted, err := g.convertMember(m)
		if err != nil {
			return kafkaerr.New(kerr.GroupIDNotFound, "the classic group with this id cannot change to the consumer protocol: %v", err)
		}
		adopted = append(adopted, converted)
	}

	for _, m := range g.members {
		m.failWaiting(kerr.RebalanceInProgress)
	}
	g.unload()
	g.leader = nil
	g.initialDelayLimit = time.Time{}
	g.runConsumers(consumer.Shared{Epoch: g.Generation, AssignmentEpoch: g.Generation}, nil)
	for _, m := range adopted {
		g.consumers.Adopt(m, time.Now())
	}
	return nil
}

func (g *group) convertMember(m *member) (*consumer.Member, error) {
	if g.ProtocolType != consumerProtocolType {
		return nil, errors.New("its members are not consumers")
	}
	converted, err := g.asConsumer(m)
	if err != nil || len(m.assignment) == 0 {
		// In the middle of a rebalance, a member has only what its subscription says that it owns.
		return converted, err
	}

	var assignment kmsg.ConsumerMemberAssignment
	if err := assignment.ReadFrom(m.assignment); err != nil {
		return nil, errors.New("an assignment is malformed")
	}
	if len(assignment.UserData) > 0 {
		return nil, errors.New("its assignor sends data of its own, which the consumer protocol cannot carry")
	}
	converted.Assigned = consumer.Set{}
	for _, t := range assignment.Topics {
		g.addByName(converted.Assigned, t.Topic, t.Partitions)
	}
	return converted, nil
}

// asConsumer reads a classic member's subscription. The result's Assigned is what that says the member owns.
func (g *group) asConsumer(m *member) (*consumer.Member, error) {
	var subscription kmsg.ConsumerMemberMetadata
	if len(m.protocols) == 0 || subscription.ReadFrom(m.protocols[0].Metadata) != nil {
		return nil, errors.New("a subscription is malformed")
	}
	converted := &consumer.Member{
		ID:               m.id,
		InstanceID:       m.instanceID,
		Rack:             subscription.Rack,
		ClientID:         m.clientID,
		Host:             m.host,
		RebalanceTimeout: m.rebalanceTimeout,
		Topics:           subscription.Topics,
		Classic:          &consumer.Classic{SessionTimeout: m.sessionTimeout, Protocols: m.protocols},
		Assigned:         consumer.Set{},
	}
	for _, t := range subscription.OwnedPartitions {
		g.addByName(converted.Assigned, t.Topic, t.Partitions)
	}
	return converted, nil
}

func (g *group) addByName(set consumer.Set, name string, indexes []int32) {
	if t := g.cluster.Named(name); t != nil {
		set.Add(t.ID, indexes...)
	}
}

// classicAssignment returns a member's partitions as the classic protocol has them.
func (g *group) classicAssignment(m *consumer.Member) []byte {
	var assignment kmsg.ConsumerMemberAssignment
	for _, t := range g.withTopicNames(m.Assigned).TopicPartitions {
		assignment.Topics = append(assignment.Topics, kmsg.ConsumerMemberAssignmentTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	return assignment.AppendTo(nil)
}

// convertToClassic begins a classic rebalance of the members, which are all classic. If it fails, the group has been unloaded.
func (g *group) convertToClassic() error {
	members := g.consumers.Members()
	next := g.Group
	// Members commit their offsets before they join again, which they can do only at their generation. Most are at the last one.
	next.Generation = g.consumers.AssignmentEpoch
	g.unload()

	for i, m := range members {
		saved := savedMember{
			ID:               m.ID,
			Leader:           i == 0,
			ClientID:         []byte(m.ClientID),
			Host:             m.Host,
			SessionTimeout:   m.Classic.SessionTimeout,
			RebalanceTimeout: m.RebalanceTimeout,
			Assignment:       g.classicAssignment(m),
		}
		if m.InstanceID != nil {
			saved.InstanceID = new([]byte(*m.InstanceID))
		}
		for _, p := range m.Classic.Protocols {
			saved.Protocols = append(saved.Protocols, [2][]byte{[]byte(p.Name), p.Metadata})
		}
		g.restoreMember(saved)
	}
	g.state = Stable
	g.protocol = g.selectProtocol()
	if err := g.save(next, false); err != nil {
		return err
	}
	g.prepareRebalance("its last member of the consumer protocol has left")
	return nil
}

// joinConsumers is join for a group of the consumer protocol. It answers at once.
func (g *group) joinConsumers(client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) error {
	if req.ProtocolType != consumerProtocolType || !g.sharesProtocolWithClassicConsumers(req) {
		return kerr.InconsistentGroupProtocol
	}
	isNew := req.MemberID == ""
	joiner := &member{id: req.MemberID, instanceID: req.InstanceID}
	if isNew {
		joiner.id = newMemberID(client, req)
	}
	if isNew && req.InstanceID == nil && req.Version >= memberIDRequiredVersion {
		answer <- Joined{Err: kerr.MemberIDRequired, MemberID: joiner.id}
		return nil
	}
	if g.consumers.Member(joiner.id) == nil {
		if err := cmp.Or(g.checkRoomForConsumer(), g.admitJoin(nil, client, req)); err != nil {
			return err
		}
	}

	joiner.update(client, req)
	converted, err := g.asConsumer(joiner)
	if err != nil {
		return kerr.InconsistentGroupProtocol
	}
	generation, refusal := g.consumers.JoinClassic(consumer.ClassicJoin{Member: *converted, IsNew: isNew}, time.Now())
	if err := cmp.Or(g.saveConsumers(), refusal); err != nil {
		return err
	}
	answer <- Joined{MemberID: joiner.id, Generation: generation, ProtocolType: consumerProtocolType, Protocol: req.Protocols[0].Name}
	return nil
}

// sharesProtocolWithClassicConsumers reports whether the classic members and a joiner could agree on a protocol, if they were alone.
func (g *group) sharesProtocolWithClassicConsumers(req *kmsg.JoinGroupRequest) bool {
	shared := slices.Clone(req.Protocols)
	for _, m := range g.consumers.Members() {
		if m.Classic == nil || m.ID == req.MemberID {
			continue
		}
		shared = slices.DeleteFunc(shared, func(offered kmsg.JoinGroupRequestProtocol) bool {
			return !slices.ContainsFunc(m.Classic.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return p.Name == offered.Name })
		})
	}
	return len(shared) > 0
}

// syncConsumers is sync for a group of the consumer protocol. It answers at once.
func (g *group) syncConsumers(req *kmsg.SyncGroupRequest, answer chan<- Synced) error {
	m, err := g.consumers.SyncClassic(req.MemberID, req.InstanceID, req.Generation, time.Now())
	if err != nil {
		return err
	}
	answer <- Synced{ProtocolType: consumerProtocolType, Protocol: m.Classic.Protocols[0].Name, Assignment: g.classicAssignment(m)}
	return nil
}
