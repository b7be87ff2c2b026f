package consumer

// A share group (KIP-932) has the same members, epochs and heartbeats as a consumer group. But many of its members may have
// one partition, since each record is locked by itself (package inflight). So a member moves to its target in one step.

import (
	"fmt"
	"hash/fnv"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// shareAssignor is Kafka's name for the one assignor of share groups.
const shareAssignor = "simple"

// NewShareHeartbeat returns a ShareGroupHeartbeat request in the form of a consumer's, whose other fields are left out.
func NewShareHeartbeat(request *kmsg.ShareGroupHeartbeatRequest, clientID, host string) Heartbeat {
	return Heartbeat{
		ConsumerGroupHeartbeatRequest: &kmsg.ConsumerGroupHeartbeatRequest{
			Version:                request.Version,
			Group:                  request.GroupID,
			MemberID:               request.MemberID,
			MemberEpoch:            request.MemberEpoch,
			RackID:                 request.RackID,
			SubscribedTopicNames:   request.SubscribedTopicNames,
			RebalanceTimeoutMillis: -1,
		},
		ClientID: clientID,
		Host:     host,
	}
}

// CheckShare is Check for a share group.
func (h Heartbeat) CheckShare() error {
	var why string
	switch {
	case isBlank(&h.Group), isBlank(&h.MemberID), isBlank(h.RackID):
		why = "the ids of the group, the member and the rack must not be empty"
	case len(h.MemberID) > maxMemberID:
		why = fmt.Sprintf("the member's id has more than %d bytes", maxMemberID)
	case h.MemberEpoch < leaveEpoch:
		why = "the member's epoch is invalid"
	case h.IsJoin() && len(h.SubscribedTopicNames) == 0:
		why = "a member must join with a subscription"
	default:
		return nil
	}
	return kafkaerr.New(kerr.InvalidRequest, "%s", why)
}

// ShareHeartbeat handles a heartbeat that has passed CheckShare. One that is refused changes nothing.
func (g *Group) ShareHeartbeat(h Heartbeat, sessionTimeout time.Duration, now time.Time) (Answer, error) {
	if h.MemberEpoch < joinEpoch {
		return g.leave(h)
	}
	// The member has nothing to give up, so it may always have missed the answer that raised its epoch.
	m, err := g.senderOf(h, Set{})
	if err != nil {
		return Answer{}, err
	}

	g.update(m, h)
	g.updateTargets()
	m.renewSession(sessionTimeout, now)
	hasMissedAnswer := h.MemberEpoch != m.Epoch
	isAssignmentNew := !maps.Equal(m.Assigned, m.Target)
	if m.Epoch != g.AssignmentEpoch {
		m.PreviousEpoch = h.MemberEpoch
		m.Epoch = g.AssignmentEpoch
		m.Assigned = m.Target
		g.changed[m.ID] = true
	}

	answer := Answer{MemberID: m.ID, Epoch: m.Epoch}
	if h.hasSubscription() || hasMissedAnswer || isAssignmentNew {
		answer.Assignment = Set{}
		maps.Copy(answer.Assignment, m.Assigned)
	}
	return answer, nil
}

// assignShares deals each topic's partitions out to its subscribers, until every partition has a member and every member
// a partition. It is not sticky, since a member loses nothing when a partition moves.
func assignShares(members []*Member, topics []*topic.Topic) []Set {
	targets := emptySets(len(members))
	subscribers := subscribersOf(members)
	for _, t := range topics {
		among := subscribers[t.Name]
		// Each topic begins at a member of its own, so that the first one does not get the odd partition of all.
		hash := fnv.New32a()
		hash.Write(t.ID[:])
		first := int(hash.Sum32() % uint32(len(among)))

		for i := range max(len(among), int(t.Partitions)) {
			member := among[(first+i)%len(among)]
			targets[member].Add(t.ID, int32(i)%t.Partitions)
		}
	}
	return targets
}
