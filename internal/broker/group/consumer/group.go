package consumer

import (
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Group is the state of one consumer group. It is not safe for concurrent use.
type Group struct {
	Shared
	topics  Topics
	members map[string]*Member
	// static has those of members that have an instance id, by that id.
	static map[string]*Member
	// holders has the member that each partition is assigned to, or that has yet to give it up. A share group does not use it.
	holders map[Partition]*Member
	// checkedAt is the version of the topics that the patterns were last matched with.
	// TopicsDigest was compared with it too, unless isDigestStale.
	checkedAt     int64
	isDigestStale bool

	// saved and changed say what TakeChanges has to return.
	saved   Shared
	changed map[string]bool
}

// Shared is what is saved of a group beside its members.
type Shared struct {
	Epoch int32
	// AssignmentEpoch is the epoch that the members' targets were computed for.
	AssignmentEpoch int32
	// TopicsDigest stands for the subscribed topics and their numbers of partitions, as of Epoch.
	TopicsDigest uint64
	// IsShare says that it is a share group (share.go). The catalog keeps that as the group's type.
	IsShare bool
}

// New returns a group with the members that it was saved with. Each gets a whole session, and as long as it may take to rebalance.
func New(topics Topics, shared Shared, members []*Member, sessionTimeout time.Duration, now time.Time) *Group {
	g := &Group{
		Shared:        shared,
		topics:        topics,
		members:       map[string]*Member{},
		static:        map[string]*Member{},
		holders:       map[Partition]*Member{},
		isDigestStale: true,
		saved:         shared,
		changed:       map[string]bool{},
	}
	for _, m := range members {
		g.add(m)
		m.isMatchStale = true
		m.renewSession(sessionTimeout, now)
		if len(m.Revoking) > 0 {
			m.rebalanceEnd = now.Add(m.RebalanceTimeout)
		}
	}
	clear(g.changed)
	return g
}

// renewSession uses the group's timeout, unless the member has one of its own.
func (m *Member) renewSession(timeout time.Duration, now time.Time) {
	if m.Classic != nil {
		timeout = m.Classic.SessionTimeout
	}
	m.sessionEnd = now.Add(timeout)
}

// Len returns the number of members.
func (g *Group) Len() int { return len(g.members) }

// Member returns nil if there is no such member.
func (g *Group) Member(id string) *Member { return g.members[id] }

// Members returns the members in order of id. They must not be changed.
func (g *Group) Members() []*Member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *Member) int { return strings.Compare(a.ID, b.ID) })
}

// TakeChanges returns the members that have changed since it was last called, with nil for those that have left.
// isChanged is also true if only Shared has.
func (g *Group) TakeChanges() (members map[string]*Member, isChanged bool) {
	if len(g.changed) == 0 && g.saved == g.Shared {
		return nil, false
	}
	members = make(map[string]*Member, len(g.changed))
	for id := range g.changed {
		members[id] = g.members[id]
	}
	clear(g.changed)
	g.saved = g.Shared
	return members, true
}

// State returns Kafka's name for where the group stands.
func (g *Group) State() string {
	switch {
	case len(g.members) == 0:
		return "Empty"
	case g.IsShare:
		return "Stable"
	case g.AssignmentEpoch < g.Epoch:
		return "Assigning"
	}
	for _, m := range g.members {
		if !g.isReconciled(m) {
			return "Reconciling"
		}
	}
	return "Stable"
}

func (g *Group) add(m *Member) {
	g.members[m.ID] = m
	if m.InstanceID != nil {
		g.static[*m.InstanceID] = m
	}
	g.hold(m, m.Assigned, m.Revoking)
}

// hold replaces the partitions that a member holds.
func (g *Group) hold(m *Member, assigned, revoking Set) {
	for _, old := range []Set{m.Assigned, m.Revoking} {
		for p := range old {
			delete(g.holders, p)
		}
	}
	m.Assigned = assigned
	m.Revoking = revoking
	for _, held := range []Set{assigned, revoking} {
		for p := range held {
			g.holders[p] = m
		}
	}
	g.changed[m.ID] = true
}

// remove frees a member's partitions.
func (g *Group) remove(m *Member) {
	g.hold(m, nil, nil)
	delete(g.members, m.ID)
	if m.InstanceID != nil {
		delete(g.static, *m.InstanceID)
	}
	g.raiseEpoch()
}

// rename gives a static member's place, with its partitions, to its next process.
func (g *Group) rename(m *Member, id string) {
	if namesake := g.members[id]; namesake != nil && namesake != m {
		g.remove(namesake)
	}
	g.changed[m.ID] = true
	delete(g.members, m.ID)
	m.ID = id
	m.Epoch = joinEpoch
	m.PreviousEpoch = joinEpoch
	g.members[id] = m
	g.changed[id] = true
}

// raiseEpoch follows a change that needs a new assignment.
func (g *Group) raiseEpoch() {
	g.Epoch++
	g.isDigestStale = true
}

// Expire removes the members whose sessions have run out, or that have been too slow to rebalance. It returns their ids.
func (g *Group) Expire(now time.Time) (removed []string) {
	for id, m := range g.members {
		if m.isOverdue(now) {
			g.remove(m)
			removed = append(removed, id)
		}
	}
	return removed
}

// SubscribedTopics returns the names of the topics that any member subscribes to.
func (g *Group) SubscribedTopics() map[string]bool {
	names := map[string]bool{}
	for _, m := range g.members {
		for _, name := range slices.Concat(m.Topics, m.Matched) {
			names[name] = true
		}
	}
	return names
}

// updateTargets raises the epoch if the subscribed topics have changed, and computes the targets for the epoch if that is due.
func (g *Group) updateTargets() {
	version := g.topics.Version()
	if !g.isDigestStale && g.checkedAt == version && g.AssignmentEpoch == g.Epoch {
		return
	}
	hasOtherMatches := false
	if g.checkedAt != version {
		hasOtherMatches = g.matchAllPatterns()
	}
	g.checkedAt = version
	g.isDigestStale = false

	var subscribed []*topic.Topic
	digest := fnv.New64a()
	for _, name := range slices.Sorted(maps.Keys(g.SubscribedTopics())) {
		if t := g.topics.Named(name); t != nil {
			subscribed = append(subscribed, t)
			digest.Write(binary.BigEndian.AppendUint32(t.ID[:], uint32(t.Partitions)))
		}
	}
	hasOtherTopics := hasOtherMatches || digest.Sum64() != g.TopicsDigest
	if hasOtherTopics && g.AssignmentEpoch == g.Epoch {
		g.Epoch++
	}
	g.TopicsDigest = digest.Sum64()
	if g.AssignmentEpoch == g.Epoch {
		return
	}

	assign := assignShares
	if !g.IsShare {
		assign = assignors[g.Assignor()]
	}
	members := g.Members()
	for i, target := range assign(members, subscribed) {
		if m := members[i]; !maps.Equal(m.Target, target) {
			m.Target = target
			g.changed[m.ID] = true
		}
	}
	g.AssignmentEpoch = g.Epoch
}

// Assignor returns the name of the assignor that most members ask for.
func (g *Group) Assignor() string {
	if g.IsShare {
		return shareAssignor
	}
	votes := map[string]int{}
	for _, m := range g.members {
		votes[m.Assignor]++
	}
	if votes[rangeAssignor] > votes[uniformAssignor] {
		return rangeAssignor
	}
	return uniformAssignor
}

// find returns the member that a request comes from.
func (g *Group) find(id string, instanceID *string) (*Member, error) {
	m := g.members[id]
	if instanceID != nil {
		holder := g.static[*instanceID]
		if holder == nil {
			return nil, kafkaerr.New(kerr.UnknownMemberID, "the group has no member with this instance id")
		}
		if holder != m {
			return nil, kafkaerr.New(kerr.FencedInstanceID, "another member has this instance id")
		}
	}
	if m == nil {
		return nil, kafkaerr.New(kerr.UnknownMemberID, "the group has no such member")
	}
	return m, nil
}

// CheckEpoch fails unless a member is at an epoch, as it must be to commit or to fetch offsets.
func (g *Group) CheckEpoch(id string, epoch int32) (*Member, error) {
	m, err := g.find(id, nil)
	switch {
	case err != nil:
		return nil, err
	case epoch == m.Epoch:
		return m, nil
	case m.Classic != nil:
		return m, kerr.IllegalGeneration
	default:
		return m, kerr.StaleMemberEpoch
	}
}
