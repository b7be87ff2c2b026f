package group

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Synced is the answer to a member's request for its assignment.
type Synced struct {
	Err                    error
	ProtocolType, Protocol string
	Assignment             []byte
}

// withMembers is with for a request that only a member can make.
func (c *Coordinator) withMembers(ctx context.Context, id string, work func(*group) error) error {
	if id == "" {
		return kerr.InvalidGroupID
	}
	return c.with(ctx, id, work)
}

// Sync returns where the answer will come, once the leader has sent its assignment.
func (c *Coordinator) Sync(ctx context.Context, req *kmsg.SyncGroupRequest) <-chan Synced {
	answer := make(chan Synced, 1)
	if err := c.withMembers(ctx, req.Group, func(g *group) error { return g.sync(req, answer) }); err != nil {
		answer <- Synced{Err: err}
	}
	return answer
}

func (g *group) sync(req *kmsg.SyncGroupRequest, answer chan<- Synced) error {
	m, err := g.current(req.MemberID, req.InstanceID, req.Generation)
	switch {
	case err != nil:
		return err
	case req.ProtocolType != nil && *req.ProtocolType != g.ProtocolType, req.Protocol != nil && *req.Protocol != g.protocol:
		return kerr.InconsistentGroupProtocol
	case g.state == Preparing:
		return kerr.RebalanceInProgress
	}
	m.answerSync(Synced{Err: kerr.RebalanceInProgress}) // an earlier try
	m.syncing, m.synced = answer, true
	if g.state == Completing && m == g.leader {
		if err := g.assign(req.GroupAssignment); err != nil {
			m.answerSync(Synced{Err: err})
			g.prepare("its leader's assignment was refused")
			return nil //nolint:nilerr // The leader has had its answer.
		}
		if g.save(g.Group, true) != nil {
			return nil //nolint:nilerr // every member has had its answer
		}
		g.state = Stable
		g.Log.Info("rebalanced", "group", g.ID, "generation", g.Generation, "members", len(g.members))
	}
	for _, m := range g.members {
		if g.state == Stable && m.syncing != nil {
			m.answerSync(Synced{ProtocolType: g.ProtocolType, Protocol: g.protocol, Assignment: m.assignment})
			g.heard(m)
		}
	}
	return nil
}

// assign gives the members what their leader has sent, if there is room for it.
func (g *group) assign(given []kmsg.SyncGroupRequestGroupAssignment) error {
	assignments := map[*member][]byte{}
	for _, a := range given {
		if m := g.members[a.MemberID]; m != nil {
			assignments[m] = a.MemberAssignment
		}
	}
	if err := g.admitAssignment(assignments); err != nil {
		return err
	}
	for _, m := range g.members {
		m.assignment = bytes.Clone(assignments[m]) // It would keep the whole request in memory.
		g.countAssignment(m)
	}
	return nil
}

// Heartbeat renews a member's session, and tells it of a rebalance.
func (c *Coordinator) Heartbeat(ctx context.Context, req *kmsg.HeartbeatRequest) error {
	return c.withMembers(ctx, req.Group, func(g *group) error {
		m, err := g.current(req.MemberID, req.InstanceID, req.Generation)
		if err != nil {
			return err
		}
		if g.heard(m); g.state == Preparing {
			return kerr.RebalanceInProgress
		}
		return nil
	})
}

// Leave removes members, and returns what became of each. A static one can be named by its instance id alone.
func (c *Coordinator) Leave(ctx context.Context, id string, leaving []kmsg.LeaveGroupRequestMember) (outcomes []error, err error) {
	err = c.withMembers(ctx, id, func(g *group) error {
		before := len(g.members)
		for _, l := range leaving {
			if _, invited := g.invited[l.MemberID]; invited {
				g.uninvite(l.MemberID)
				outcomes = append(outcomes, nil)
				continue
			}
			if l.MemberID == "" && l.InstanceID != nil && g.static[*l.InstanceID] != nil {
				l.MemberID = g.static[*l.InstanceID].id
			}
			m, err := g.find(l.MemberID, l.InstanceID)
			if outcomes = append(outcomes, err); err == nil {
				g.remove(m)
			}
		}
		if len(g.members) < before {
			g.departed("a member left")
		}
		return nil
	})
	return outcomes, err
}

// A Committer is who sends offsets. One from outside the group has no id and a negative generation.
type Committer struct {
	MemberID      string
	Instance      *string
	Generation    int32
	Transactional bool
}

// mayCommit fails unless who may store the group's offsets now. A member still
// may as a rebalance begins, which is when it saves its place.
func (g *group) mayCommit(who Committer) error {
	outsider := who.Generation < 0 && who.MemberID == "" && who.Instance == nil
	switch {
	case who.Generation < 0 && g.state == Empty, outsider && who.Transactional:
		return nil
	case !g.exists && g.state == Empty:
		return kerr.GroupIDNotFound
	}
	m, err := g.current(who.MemberID, who.Instance, who.Generation)
	if err != nil || who.Transactional {
		return err
	}
	if g.heard(m); g.state == Completing {
		return kerr.RebalanceInProgress
	}
	return nil
}
