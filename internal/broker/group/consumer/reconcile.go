package consumer

import (
	"maps"
	"time"
)

func (g *Group) isReconciled(m *Member) bool {
	return m.Epoch == g.AssignmentEpoch && len(m.Revoking) == 0 && !m.isAwaitingPartitions()
}

// reconcile moves a member toward its target, as far as is safe. owned is what the member says that it has, or nil if it does not say.
func (g *Group) reconcile(m *Member, owned Set, now time.Time) {
	mayOwnSomeOf := func(partitions Set) bool { return len(partitions) > 0 && (owned == nil || owned.overlaps(partitions)) }
	if g.isReconciled(m) || mayOwnSomeOf(m.Revoking) {
		return
	}

	kept := Set{}
	revoked := Set{}
	for p := range m.Assigned {
		if m.Target[p] {
			kept[p] = true
		} else {
			revoked[p] = true
		}
	}
	if mayOwnSomeOf(revoked) {
		g.hold(m, kept, revoked)
		m.PreviousEpoch = m.Epoch
		m.rebalanceEnd = now.Add(m.RebalanceTimeout)
		return
	}

	for p := range m.Target {
		if holder := g.holders[p]; holder == nil || holder == m {
			kept[p] = true
		}
	}
	m.rebalanceEnd = time.Time{}
	if m.Epoch == g.AssignmentEpoch && len(m.Revoking) == 0 && maps.Equal(kept, m.Assigned) {
		// It is still waiting for the same partitions.
		return
	}
	g.hold(m, kept, nil)
	if m.Epoch != g.AssignmentEpoch {
		m.PreviousEpoch = m.Epoch
		m.Epoch = g.AssignmentEpoch
	}
}

// canAdvance reports whether reconcile would give a member that is waiting for partitions all of them.
func (g *Group) canAdvance(m *Member) bool {
	for p := range m.Target {
		if holder := g.holders[p]; holder != nil && holder != m {
			return false
		}
	}
	return true
}
