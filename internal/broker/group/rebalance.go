package group

// A group's states
//
//	Empty --a member joins--> Preparing --all have joined--> Completing --the leader assigns--> Stable
//
// In Preparing, the coordinator holds the members' JoinGroup requests until all have joined or the rebalance
// timeout has passed. The others learn of the rebalance from their next heartbeat. completeJoin then saves
// the next generation, and answers the requests. If no member is left, the group becomes Empty instead.
//
// In Completing, it holds their SyncGroup requests until the leader's arrives with the assignment. That is
// saved too, before the requests are answered (session.go). A member that sends no SyncGroup within the
// rebalance timeout is removed.
//
// From Completing or Stable, the group goes back to Preparing whenever a member is added or removed, or joins
// again with other protocols. A stable group also does so when its leader joins again.
//
// Every change happens under the group's lock, in a request or a timer. lease.go says what a crash leaves.

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// rebalanceAfterRemoval follows the removal of members.
func (g *group) rebalanceAfterRemoval(reason string) {
	if g.state == Stable || g.state == Completing {
		g.prepareRebalance(reason)
	}
	g.maybeCompleteJoin()
}

// prepareRebalance moves the group to Preparing.
func (g *group) prepareRebalance(reason string) {
	g.Log.Info("rebalancing", "group", g.ID, "generation", g.Generation, "reason", reason)
	for _, m := range g.members {
		if m.awaitingSync != nil {
			m.answerSync(Synced{Err: kerr.RebalanceInProgress})
			g.renewSession(m)
		}
	}

	wasEmpty := g.state == Empty
	g.state = Preparing
	g.schedule(&g.rebalanceTimer, g.rebalanceTimeout(), g.completeJoin)
	if wasEmpty && g.InitialDelay > 0 {
		g.initialDelayLimit = time.Now().Add(g.rebalanceTimeout())
		g.restartInitialDelay()
	}
}

func (g *group) isInInitialDelay() bool { return !g.initialDelayLimit.IsZero() }

// restartInitialDelay makes a first rebalance wait for one more member, since members tend to start together.
func (g *group) restartInitialDelay() {
	g.schedule(&g.rebalanceTimer, min(g.InitialDelay, time.Until(g.initialDelayLimit)), g.completeJoin)
}

// rebalanceTimeout returns the longest that any member has asked for.
func (g *group) rebalanceTimeout() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

// maybeCompleteJoin ends Preparing early if there is nobody left to wait for.
func (g *group) maybeCompleteJoin() {
	if g.state == Preparing && !g.expectsMoreJoins() {
		g.completeJoin()
	}
}

func (g *group) expectsMoreJoins() bool {
	if len(g.members) == 0 {
		return false
	}
	if g.isInInitialDelay() || len(g.pendingMembers) > 0 {
		return true
	}
	for _, m := range g.members {
		if m.awaitingJoin == nil {
			return true
		}
	}
	return false
}

func (g *group) hasLeaderJoined() bool { return g.leader != nil && g.leader.awaitingJoin != nil }

// completeJoin ends Preparing, and begins the next generation. Of the members that have not joined,
// only the static ones stay. The leader stays the same if it has joined, and otherwise the oldest member that has takes over.
func (g *group) completeJoin() {
	g.initialDelayLimit = time.Time{}
	for _, m := range g.membersInOrder() {
		hasJoined := m.awaitingJoin != nil
		switch {
		case !hasJoined && m.instanceID == nil:
			g.removeMember(m)
		case hasJoined && !g.hasLeaderJoined():
			g.leader = m
		}
	}
	if len(g.members) > 0 && !g.hasLeaderJoined() {
		// Only absent static members are left, so nobody could make an assignment. Wait until they join or expire.
		g.schedule(&g.rebalanceTimer, max(g.rebalanceTimeout(), time.Second), g.completeJoin)
		return
	}

	next := g.Group
	next.Generation++
	next.EmptySince = 0
	if len(g.members) == 0 {
		next.EmptySince = g.Catalog.Now().UnixMilli()
	}
	if err := g.save(next, false); err != nil {
		return
	}
	stopTimer(&g.rebalanceTimer)

	if len(g.members) == 0 {
		g.state = Empty
		g.protocol = ""
		return
	}
	g.state = Completing
	g.protocol = g.selectProtocol()
	for _, m := range g.members {
		m.assignment = nil
		m.synced = false
		if m.awaitingJoin != nil {
			m.answerJoin(g.joinAnswer(m))
			g.renewSession(m)
		}
	}
	g.schedule(&g.rebalanceTimer, g.rebalanceTimeout(), g.removeUnsyncedMembers)
}

// removeUnsyncedMembers removes the members that have not sent SyncGroup in this generation.
func (g *group) removeUnsyncedMembers() {
	before := len(g.members)
	for _, m := range g.members {
		if !m.synced {
			g.removeMember(m)
		}
	}
	if len(g.members) < before {
		g.rebalanceAfterRemoval("a member did not ask for its assignment")
	}
}

// allSupport reports whether every member supports a protocol. It leaves out except, which may be nil.
func (g *group) allSupport(protocol string, except *member) bool {
	for _, m := range g.members {
		if _, ok := m.metadata(protocol); !ok && m != except {
			return false
		}
	}
	return true
}

// selectProtocol holds a vote among the protocols that all members support.
// Each member votes for the one that it prefers, and the leader's preference breaks ties.
func (g *group) selectProtocol() (winner string) {
	var candidates []string
	votes := map[string]int{}
	for _, p := range g.leader.protocols {
		if g.allSupport(p.Name, nil) {
			candidates = append(candidates, p.Name)
			votes[p.Name] = 0
		}
	}

	for _, m := range g.members {
		for _, p := range m.protocols {
			if _, isCandidate := votes[p.Name]; isCandidate {
				votes[p.Name]++
				break
			}
		}
	}

	mostVotes := 0
	for _, name := range candidates {
		if votes[name] > mostVotes {
			winner = name
			mostVotes = votes[name]
		}
	}
	return winner
}
