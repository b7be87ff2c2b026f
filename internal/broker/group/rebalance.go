package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// departed follows the removal of members.
func (g *group) departed(reason string) {
	if g.state == Stable || g.state == Completing {
		g.prepare(reason)
	}
	g.tryToFinishJoins()
}

// prepare begins a rebalance. Members learn of it from their next heartbeat.
func (g *group) prepare(reason string) {
	g.Log.Info("rebalancing", "group", g.ID, "generation", g.Generation, "reason", reason)
	for _, m := range g.members {
		if m.syncing != nil {
			m.answerSync(Synced{Err: kerr.RebalanceInProgress})
			g.heard(m)
		}
	}
	first := g.state == Empty
	g.state = Preparing
	if g.after(&g.phase, g.patience(), g.finishJoins); first && g.InitialDelay > 0 {
		g.gathering = time.Now().Add(g.patience())
		g.gather()
	}
}

// gather puts a first rebalance off, since members tend to start together.
func (g *group) gather() {
	g.after(&g.phase, min(g.InitialDelay, time.Until(g.gathering)), g.finishJoins)
}

func (g *group) patience() (longest time.Duration) {
	for _, m := range g.members {
		longest = max(longest, m.rebalance)
	}
	return longest
}

func (g *group) tryToFinishJoins() {
	if g.state != Preparing || len(g.members) > 0 && (!g.gathering.IsZero() || len(g.invited) > 0) {
		return
	}
	for _, m := range g.members {
		if m.joining == nil {
			return
		}
	}
	g.finishJoins()
}

// finishJoins begins the next generation. Of those who have not joined, only static members stay.
func (g *group) finishJoins() {
	g.gathering = time.Time{}
	for _, m := range g.inOrder() {
		if m.joining == nil && m.instance == nil {
			g.remove(m)
		} else if m.joining != nil && (g.leader == nil || g.leader.joining == nil) {
			g.leader = m
		}
	}
	if len(g.members) > 0 && (g.leader == nil || g.leader.joining == nil) {
		g.after(&g.phase, max(g.patience(), time.Second), g.finishJoins)
		return
	}
	next := g.Group
	if next.Generation, next.EmptySince = next.Generation+1, 0; len(g.members) == 0 {
		next.EmptySince = g.Catalog.Now().UnixMilli()
	}
	if g.save(next, false) != nil {
		return
	}
	if stop(&g.phase); len(g.members) == 0 {
		g.state, g.protocol = Empty, ""
		return
	}
	g.state, g.protocol = Completing, g.vote()
	for _, m := range g.members {
		if m.assignment, m.synced = nil, false; m.joining != nil {
			m.answerJoin(g.joined(m))
			g.heard(m)
		}
	}
	g.after(&g.phase, g.patience(), g.dropUnsynced)
}

func (g *group) dropUnsynced() {
	before := len(g.members)
	for _, m := range g.members {
		if !m.synced {
			g.remove(m)
		}
	}
	if len(g.members) < before {
		g.departed("a member did not ask for its assignment")
	}
}

// shared reports whether every member but one supports a protocol.
func (g *group) shared(protocol string, except *member) bool {
	for _, m := range g.members {
		if _, ok := m.metadata(protocol); !ok && m != except {
			return false
		}
	}
	return true
}

// vote returns the shared protocol that most members like best. The leader breaks ties.
func (g *group) vote() (winner string) {
	candidates := slices.DeleteFunc(slices.Clone(g.leader.protocols), func(p kmsg.JoinGroupRequestProtocol) bool { return !g.shared(p.Name, nil) })
	votes := map[string]int{}
	for _, p := range candidates {
		votes[p.Name] = 1
	}
	for _, m := range g.members {
		if i := slices.IndexFunc(m.protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return votes[p.Name] > 0 }); i >= 0 {
			votes[m.protocols[i].Name]++
		}
	}
	most := 0
	for _, p := range candidates {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}
