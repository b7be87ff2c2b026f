package group

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Synced is the answer to a SyncGroup request, in which a member asks for its assignment.
type Synced struct {
	Err                    error
	ProtocolType, Protocol string
	Assignment             []byte
}

// Sync handles a SyncGroup request. It returns the channel on which the answer will come, once the leader has sent the assignment.
func (c *Coordinator) Sync(ctx context.Context, req *kmsg.SyncGroupRequest) <-chan Synced {
	answer := make(chan Synced, 1)
	err := c.withValidGroup(ctx, req.Group, func(g *group) error { return g.sync(req, answer) })
	if err != nil {
		answer <- Synced{Err: err}
	}
	return answer
}

// sync either returns an error, or takes on the duty to send an answer.
func (g *group) sync(req *kmsg.SyncGroupRequest, answer chan<- Synced) error {
	if g.consumers != nil {
		return g.syncConsumers(req, answer)
	}
	m, err := g.findCurrentMember(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case err != nil:
		return err
	case req.ProtocolType != nil && *req.ProtocolType != g.ProtocolType:
		return kerr.InconsistentGroupProtocol
	case req.Protocol != nil && *req.Protocol != g.protocol:
		return kerr.InconsistentGroupProtocol
	case g.state == Preparing:
		return kerr.RebalanceInProgress
	}

	// This request replaces any earlier one that is still waiting.
	m.answerSync(Synced{Err: kerr.RebalanceInProgress})
	m.awaitingSync = answer
	m.synced = true

	if g.state == Completing && m == g.leader {
		g.completeRebalance(req.GroupAssignment)
	}
	if g.state == Stable {
		g.sendAssignments()
	}
	return nil
}

// completeRebalance saves the leader's assignment, and moves the group to Stable.
// If it cannot, every SyncGroup request that was waiting has been answered with an error.
func (g *group) completeRebalance(assignments []kmsg.SyncGroupRequestGroupAssignment) {
	if err := g.setAssignments(assignments); err != nil {
		g.leader.answerSync(Synced{Err: err})
		g.prepareRebalance("its leader's assignment was refused")
		return
	}
	if err := g.save(g.Group, true); err != nil {
		return
	}
	g.state = Stable
	g.Log.Info("rebalanced", "group", g.ID, "generation", g.Generation, "members", len(g.members))
}

// setAssignments gives the members what their leader has sent, if the limits leave room for it.
func (g *group) setAssignments(sent []kmsg.SyncGroupRequestGroupAssignment) error {
	assignments := map[*member][]byte{}
	for _, a := range sent {
		if m := g.members[a.MemberID]; m != nil {
			assignments[m] = a.MemberAssignment
		}
	}
	if err := g.admitAssignment(assignments); err != nil {
		return err
	}

	for _, m := range g.members {
		// It is copied, or it would keep the whole request in memory.
		m.assignment = bytes.Clone(assignments[m])
		g.countAssignment(m)
	}
	return nil
}

// sendAssignments answers the SyncGroup requests that are waiting.
func (g *group) sendAssignments() {
	for _, m := range g.members {
		if m.awaitingSync != nil {
			m.answerSync(Synced{ProtocolType: g.ProtocolType, Protocol: g.protocol, Assignment: m.assignment})
			g.renewSession(m)
		}
	}
}

// Heartbeat renews a member's session, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) error {
	return c.withValidGroup(ctx, req.Group, func(g *group) error {
		if g.consumers != nil {
			err := g.consumers.HeartbeatClassic(req.MemberID, req.InstanceID, req.Generation, time.Now())
			return cmp.Or(g.saveConsumers(), err)
		}
		m, err := g.findCurrentMember(req.MemberID, req.InstanceID, req.Generation)
		if err != nil {
			return err
		}
		g.renewSession(m)
		if g.state == Preparing {
			return kerr.RebalanceInProgress
		}
		return nil
	})
}

// Leave removes members, and returns the outcome for each.
func (c *Coordinator) Leave(ctx context.Context, id string, leaving []kmsg.LeaveGroupRequestMember) (outcomes []error, err error) {
	err = c.withValidGroup(ctx, id, func(g *group) error {
		if g.consumers != nil {
			for _, leaver := range leaving {
				outcomes = append(outcomes, g.consumers.Leave(leaver.MemberID, leaver.InstanceID))
			}
			return g.saveConsumers()
		}

		before := len(g.members)
		for _, leaver := range leaving {
			outcomes = append(outcomes, g.leave(leaver.MemberID, leaver.InstanceID))
		}
		if len(g.members) < before {
			g.rebalanceAfterRemoval("a member left")
		}
		return nil
	})
	return outcomes, err
}

// leave removes one member. A static member can be named by its instance id alone.
func (g *group) leave(memberID string, instanceID *string) error {
	if _, isPending := g.pendingMembers[memberID]; isPending {
		g.removePendingMember(memberID)
		return nil
	}
	if memberID == "" && instanceID != nil {
		if static := g.staticMembers[*instanceID]; static != nil {
			memberID = static.id
		}
	}

	m, err := g.findMember(memberID, instanceID)
	if err != nil {
		return err
	}
	g.removeMember(m)
	return nil
}
