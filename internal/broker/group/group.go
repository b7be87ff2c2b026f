package group

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/group/consumer"
	"github.com/yarder-project/yarder/internal/panics"
)

// A State is where a group stands, by Kafka's name for it.
type State string

// The states, which rebalance.go describes.
const (
	Empty      State = "Empty"
	Preparing  State = "PreparingRebalance"  // waiting for members to join
	Completing State = "CompletingRebalance" // waiting for the leader's assignment
	Stable     State = "Stable"
	Dead       State = "Dead" // how a group that does not exist is described
)

// A group is a consumer group in its coordinator's memory.
type group struct {
	*Coordinator
	term int64 // what Coordinates returned when the group was added

	mu            sync.Mutex // guards all that follows, and the members
	catalog.Group            // as it was last loaded or saved
	lease         catalog.Lease
	loaded        bool // the catalog has been asked for it
	inCatalog     bool
	dropped       bool // it has left Coordinator.groups, and must not be used again

	state         State
	protocol      string
	leader        *member
	members       map[string]*member
	staticMembers map[string]*member // those of members that have an instance id, by that id
	// pendingMembers are the member ids that have been given out and not yet joined with, each with the timer that expires it.
	pendingMembers map[string]*time.Timer
	joins          int // how many members have ever been added

	// consumers is nil unless the group has members of the consumer protocol, or is a share group with members. The fields above are then
	// unused, but for state, which is Stable. consumerBytes has what each of its members counts for.
	consumers     *consumer.Group
	consumerBytes map[string]int64

	memberBytes int64 // the sum of the members' joinBytes and assignmentBytes
	charged     int64 // its part of the broker's total
	allowance   int64 // the size that it may have whatever the limits, if it was loaded with members

	// rebalanceTimer ends the wait for the members' JoinGroup requests, or for their SyncGroup requests.
	// With consumers, it looks for members whose time has run out.
	rebalanceTimer *time.Timer
	// initialDelayLimit is how far the first rebalance of an empty group may be delayed. It is zero for any other.
	initialDelayLimit time.Time
}

// hasMembers counts pending members too.
func (g *group) hasMembers() bool {
	return g.consumers != nil || len(g.members)+len(g.pendingMembers) > 0
}

// exists reports whether the group is more than an id that a request has named.
func (g *group) exists() bool { return g.inCatalog || g.hasMembers() }

// schedule replaces the timer in *slot by one that runs work under the group's lock. A timer that
// has been replaced or stopped while it was waiting for the lock does nothing.
func (g *group) schedule(slot **time.Timer, delay time.Duration, work func()) {
	stopTimer(slot)
	var timer *time.Timer
	timer = time.AfterFunc(delay, func() {
		_, err := g.runLocked(func() error {
			return panics.Catch(func() error {
				if *slot == timer && g.ctx.Err() == nil {
					work()
				}
				return nil
			})
		})
		if err != nil {
			g.Log.Error("a group's timer failed", "group", g.ID, "cause", err)
		}
	})
	*slot = timer
}

func stopTimer(slot **time.Timer) {
	if *slot != nil {
		(*slot).Stop()
		*slot = nil
	}
}

// findMember returns the member that a request comes from.
func (g *group) findMember(id string, instanceID *string) (*member, error) {
	m := g.members[id]
	if instanceID != nil {
		holder := g.staticMembers[*instanceID]
		if holder == nil {
			return nil, kerr.UnknownMemberID
		}
		if holder != m {
			return nil, kerr.FencedInstanceID
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID
	}
	return m, nil
}

// findCurrentMember is findMember for a request that must name the current generation.
func (g *group) findCurrentMember(id string, instanceID *string, generation int32) (*member, error) {
	m, err := g.findMember(id, instanceID)
	if err != nil {
		return nil, err
	}
	if generation != g.Generation {
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

// membersInOrder returns the members, the oldest first.
func (g *group) membersInOrder() []*member {
	return slices.SortedFunc(maps.Values(g.members), func(a, b *member) int { return cmp.Compare(a.joinOrder, b.joinOrder) })
}

// renewSession starts m's session timeout again. A session does not expire while a request of m's waits for the group.
func (g *group) renewSession(m *member) {
	g.schedule(&m.sessionTimer, m.sessionTimeout, func() {
		if m.awaitingJoin != nil || m.awaitingSync != nil {
			g.renewSession(m)
			return
		}
		g.removeMember(m)
		g.rebalanceAfterRemoval("the session of " + m.id + " ran out")
	})
}

func (g *group) removeMember(m *member) {
	m.failWaiting(kerr.UnknownMemberID)
	stopTimer(&m.sessionTimer)
	delete(g.members, m.id)
	g.memberBytes -= m.joinBytes + m.assignmentBytes
	if m.instanceID != nil {
		delete(g.staticMembers, *m.instanceID)
	}
	if g.leader == m {
		g.leader = nil
	}
}
