package consumer

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// maxMemberID bounds the ids that members choose for themselves. Clients send a UUID.
const maxMemberID = 1000

// A Heartbeat is a ConsumerGroupHeartbeat request. What it leaves null has not changed since the member's last.
type Heartbeat struct {
	*kmsg.ConsumerGroupHeartbeatRequest
	ClientID, Host string
	// MayDescribe reports whether the client may see a topic. Only those match its regular expression.
	// The group keeps it, and asks again whenever the topics or the rights to them change.
	MayDescribe func(topic string) bool
}

// An Answer tells a member its epoch.
type Answer struct {
	MemberID string
	Epoch    int32
	// Assignment is nil if it has not changed.
	Assignment Set
	// IsWaiting says that other members have yet to give up some of its partitions, or that its pattern has yet to be matched.
	IsWaiting bool
}

// IsJoin reports whether the heartbeat is a member's first.
func (h Heartbeat) IsJoin() bool { return h.MemberEpoch == joinEpoch }

func (h Heartbeat) hasRebalanceTimeout() bool { return h.RebalanceTimeoutMillis >= 0 }

func (h Heartbeat) hasSubscription() bool {
	return h.SubscribedTopicNames != nil || h.SubscribedTopicRegex != nil
}

// isFull reports whether the heartbeat leaves nothing out, as a member's does after an error. It then gets a full answer.
func (h Heartbeat) isFull() bool {
	return h.hasRebalanceTimeout() && h.hasSubscription() && h.Topics != nil
}

// isJoinWithOnlySubscription reports whether the sender has left its group, but writes as if it were still a member. librdkafka 2.15 does
// that if it has unsubscribed while giving up partitions, and then subscribes again. Kafka answers INVALID_REQUEST, which is fatal to the
// consumer. Partitions move sooner here, which makes the case likelier, so the sender is fenced instead. It then joins in full.
func (h Heartbeat) isJoinWithOnlySubscription() bool {
	return h.IsJoin() && h.hasSubscription() && !h.hasRebalanceTimeout() && h.Topics == nil
}

func (h Heartbeat) owned() Set {
	if h.Topics == nil {
		return nil
	}
	owned := Set{}
	for _, t := range h.Topics {
		owned.Add(t.TopicID, t.Partitions...)
	}
	return owned
}

// Check fails for a heartbeat that is wrong whatever the group's state.
func (h Heartbeat) Check() error {
	if h.isJoinWithOnlySubscription() {
		return kafkaerr.New(kerr.FencedMemberEpoch, "the member must join again, with a rebalance timeout and an empty list of partitions")
	}
	if why := h.whyInvalid(); why != "" {
		return kafkaerr.New(kerr.InvalidRequest, "%s", why)
	}
	if h.ServerAssignor != nil && assignors[*h.ServerAssignor] == nil {
		return kafkaerr.New(kerr.UnsupportedAssignor, "there is no assignor %.200q; there are uniform and range", *h.ServerAssignor)
	}
	if h.SubscribedTopicRegex != nil {
		_, err := compilePattern(*h.SubscribedTopicRegex)
		return err
	}
	return nil
}

func (h Heartbeat) whyInvalid() string {
	// In version 0 the coordinator chooses a new member's id.
	needsID := h.Version > 0 || !h.IsJoin()
	switch {
	case isBlank(&h.Group), isBlank(h.InstanceID), isBlank(h.RackID), needsID && isBlank(&h.MemberID):
		return "the ids of the group, the member, the instance and the rack must not be empty"
	case len(h.MemberID) > maxMemberID:
		return fmt.Sprintf("the member's id has more than %d bytes", maxMemberID)
	case h.MemberEpoch < staticLeaveEpoch:
		return "the member's epoch is invalid"
	case h.MemberEpoch == staticLeaveEpoch && h.InstanceID == nil:
		return "only a static member can leave for a while"
	case h.IsJoin() && (!h.isFull() || len(h.Topics) > 0):
		return "a member must join with a rebalance timeout, a subscription, and an empty list of partitions"
	default:
		return ""
	}
}

func isBlank(s *string) bool { return s != nil && strings.TrimSpace(*s) == "" }

// Heartbeat handles a heartbeat that has passed Check. One that is refused changes nothing.
func (g *Group) Heartbeat(h Heartbeat, sessionTimeout time.Duration, now time.Time) (Answer, error) {
	if h.MemberEpoch < joinEpoch {
		return g.leave(h)
	}
	owned := h.owned()
	m, err := g.senderOf(h, owned)
	if err != nil {
		return Answer{}, err
	}

	g.update(m, h)
	g.updateTargets()
	before := m.Assigned
	g.reconcile(m, owned, now)
	m.renewSession(sessionTimeout, now)

	answer := Answer{MemberID: m.ID, Epoch: m.Epoch, IsWaiting: m.isAwaitingPartitions() || m.isMatchStale}
	if h.isFull() || !maps.Equal(before, m.Assigned) {
		answer.Assignment = Set{}
		maps.Copy(answer.Assignment, m.Assigned)
	}
	return answer, nil
}

// senderOf returns the member that a heartbeat comes from, which it adds if the heartbeat is a join.
func (g *Group) senderOf(h Heartbeat, owned Set) (*Member, error) {
	if h.IsJoin() {
		return g.join(cmp.Or(h.MemberID, topic.NewID().String()), h.InstanceID, false)
	}
	m, err := g.find(h.MemberID, h.InstanceID)
	if err != nil {
		return nil, err
	}
	hasMissedAnswer := h.MemberEpoch == m.PreviousEpoch && m.Epoch > m.PreviousEpoch && owned != nil && owned.isWithin(m.Assigned)
	if h.MemberEpoch != m.Epoch && !hasMissedAnswer {
		return nil, kafkaerr.New(
			kerr.FencedMemberEpoch,
			"the member is at epoch %d; it must give up its partitions and join again",
			m.Epoch,
		)
	}
	return m, nil
}

// join returns a new member, one that joins again, or the static member whose place the joiner takes.
func (g *Group) join(id string, instanceID *string, isClassic bool) (*Member, error) {
	if instanceID != nil && g.static[*instanceID] != nil {
		m := g.static[*instanceID]
		// The classic protocol has no way to leave for a while, so there the newer process wins.
		isReleased := m.ID == id || m.Epoch == staticLeaveEpoch || isClassic || m.Classic != nil
		if !isReleased {
			return nil, kafkaerr.New(kerr.UnreleasedInstanceID, "another member still has this instance id")
		}
		g.rename(m, id)
		return m, nil
	}

	if m := g.members[id]; m != nil {
		if instanceID == nil && m.InstanceID == nil {
			return m, nil
		}
		g.remove(m)
	}
	m := &Member{ID: id, InstanceID: instanceID}
	g.add(m)
	g.raiseEpoch()
	return m, nil
}

// update takes in what a heartbeat says of its member.
func (g *Group) update(m *Member, h Heartbeat) {
	before := *m
	m.ClientID = h.ClientID
	m.Host = h.Host
	m.Classic = nil
	m.Rack = cmp.Or(h.RackID, m.Rack)
	if h.hasRebalanceTimeout() {
		m.RebalanceTimeout = time.Duration(h.RebalanceTimeoutMillis) * time.Millisecond
	}
	if h.ServerAssignor != nil {
		m.Assignor = *h.ServerAssignor
	}
	if h.SubscribedTopicNames != nil {
		m.Topics = sortedDistinct(h.SubscribedTopicNames)
	}
	if h.SubscribedTopicRegex != nil {
		m.Pattern = *h.SubscribedTopicRegex
	}
	m.mayDescribe = h.MayDescribe
	g.updateMatches(m, &before, h.IsJoin())

	isSameClient := m.ClientID == before.ClientID && m.Host == before.Host && m.Rack == before.Rack && before.Classic == nil
	if !isSameClient || m.RebalanceTimeout != before.RebalanceTimeout || m.Pattern != before.Pattern {
		g.changed[m.ID] = true
	}
	g.noteSubscription(m, &before)
}

// noteSubscription has the targets computed again if a member's part in them has changed.
func (g *Group) noteSubscription(m, before *Member) {
	if m.Assignor == before.Assignor && slices.Equal(m.Topics, before.Topics) && slices.Equal(m.Matched, before.Matched) {
		return
	}
	g.changed[m.ID] = true
	// A member that has just been added has raised the epoch already.
	if before.Epoch != joinEpoch || g.AssignmentEpoch == g.Epoch {
		g.raiseEpoch()
	}
}

func (g *Group) leave(h Heartbeat) (Answer, error) {
	m, err := g.find(h.MemberID, h.InstanceID)
	if err != nil {
		return Answer{}, err
	}
	if h.MemberEpoch == leaveEpoch {
		g.remove(m)
	} else {
		g.hold(m, m.Assigned, nil)
		m.Epoch = staticLeaveEpoch
		m.rebalanceEnd = time.Time{}
	}
	return Answer{MemberID: m.ID, Epoch: h.MemberEpoch}, nil
}

// UntilNextHeartbeat returns how long a member is to wait, which is never more than the interval.
//
// Each member has a moment of its own in the interval. A rebalance would otherwise leave them all in step, and the next one
// would then wait a whole interval for any of them. Spread out, some are always about to ask (see orderByNextHeartbeat).
func UntilNextHeartbeat(memberID string, interval time.Duration, now time.Time) time.Duration {
	digest := sha256.Sum256([]byte(memberID))
	moment := binary.BigEndian.Uint64(digest[:]) % uint64(interval)
	sinceMoment := time.Duration((uint64(now.UnixNano()) + moment) % uint64(interval))
	// A member that has come a little early is not made to ask again at once.
	const leastShare = 10
	return max(interval-sinceMoment, interval/leastShare)
}
