package consumer

import (
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Members of the classic protocol
//
// While a group changes its protocol, one process at a time, it has members of both. The coordinator still computes the
// assignment, so none of the classic members is the leader, and none waits for the others. A classic member's JoinGroup says
// what it owns, and does the work of a heartbeat. Its generation is its epoch. SyncGroup gives it its partitions. Its
// Heartbeat is answered REBALANCE_IN_PROGRESS whenever another JoinGroup would take it further.

// Classic is what only a member of the classic protocol has.
type Classic struct {
	SessionTimeout time.Duration
	// Protocols are in the order of its preference. There is at least one.
	Protocols []kmsg.JoinGroupRequestProtocol
}

// A ClassicJoin is a JoinGroup request that has been given a member id.
type ClassicJoin struct {
	// Member has what the request says of its sender. Its Assigned is what that owns.
	Member
	// IsNew says that the request had no member id.
	IsNew bool
}

// JoinClassic returns the member's generation.
func (g *Group) JoinClassic(join ClassicJoin, now time.Time) (generation int32, err error) {
	var m *Member
	if join.InstanceID != nil && !join.IsNew {
		m, err = g.find(join.ID, join.InstanceID)
	} else {
		m, err = g.join(join.ID, join.InstanceID, true)
	}
	if err != nil {
		return 0, err
	}

	before := *m
	m.ClientID = join.ClientID
	m.Host = join.Host
	m.Rack = join.Rack
	m.RebalanceTimeout = join.RebalanceTimeout
	m.Classic = join.Classic
	m.Topics = sortedDistinct(join.Topics)
	m.Assignor = ""
	m.Pattern = ""
	m.Matched = nil
	g.changed[m.ID] = true
	g.noteSubscription(m, &before)

	g.updateTargets()
	g.reconcile(m, join.Assigned, now)
	m.renewSession(0, now)
	// It has this long to send SyncGroup.
	m.rebalanceEnd = now.Add(m.RebalanceTimeout)
	return m.Epoch, nil
}

func (g *Group) findClassic(id string, instanceID *string, generation int32) (*Member, error) {
	m, err := g.find(id, instanceID)
	switch {
	case err != nil:
		return nil, err
	case m.Classic == nil:
		return nil, kerr.UnknownMemberID
	case m.Epoch != generation:
		return nil, kerr.IllegalGeneration
	default:
		return m, nil
	}
}

// SyncClassic returns the member, whose Assigned it is to be told.
func (g *Group) SyncClassic(id string, instanceID *string, generation int32, now time.Time) (*Member, error) {
	m, err := g.findClassic(id, instanceID, generation)
	if err != nil {
		return nil, err
	}
	m.renewSession(0, now)
	// A member that has partitions to give up is at an old epoch, and learns of them here.
	if m.Epoch < g.Epoch && len(m.Revoking) == 0 {
		return nil, kerr.RebalanceInProgress
	}
	m.rebalanceEnd = time.Time{}
	return m, nil
}

// HeartbeatClassic renews a member's session, and says whether it must join again.
func (g *Group) HeartbeatClassic(id string, instanceID *string, generation int32, now time.Time) error {
	m, err := g.findClassic(id, instanceID, generation)
	if err != nil {
		return err
	}
	m.renewSession(0, now)
	g.updateTargets()

	mustJoin := m.Epoch < g.Epoch || len(m.Revoking) > 0 || (m.isAwaitingPartitions() && g.canAdvance(m))
	if !mustJoin {
		return nil
	}
	if m.rebalanceEnd.IsZero() {
		m.rebalanceEnd = now.Add(m.RebalanceTimeout)
	}
	return kerr.RebalanceInProgress
}

// Leave serves LeaveGroup, by which an administrator can remove any member. A static one can be named by its instance id alone.
func (g *Group) Leave(id string, instanceID *string) error {
	if id == "" && instanceID != nil && g.static[*instanceID] != nil {
		id = g.static[*instanceID].ID
	}
	m, err := g.find(id, instanceID)
	if err == nil {
		g.remove(m)
	}
	return err
}

// Adopt adds a member of a classic group that is changing its protocol. It holds what it had there, unless another does.
func (g *Group) Adopt(m *Member, now time.Time) {
	maps.DeleteFunc(m.Assigned, func(p Partition, _ bool) bool { return g.holders[p] != nil })
	m.Topics = sortedDistinct(m.Topics)
	m.Target = m.Assigned
	m.Epoch = g.Epoch
	m.PreviousEpoch = g.Epoch
	m.renewSession(0, now)
	g.add(m)
}

// IsAllClassic reports whether the group has members, and none of them speaks the consumer protocol.
func (g *Group) IsAllClassic() bool {
	for _, m := range g.members {
		if m.Classic == nil {
			return false
		}
	}
	return len(g.members) > 0
}
