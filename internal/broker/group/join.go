package group

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Client is who sent a request.
type Client struct{ ID, Host string }

// Joined is the answer to a join.
type Joined struct {
	Err                    error
	MemberID, Leader       string
	Generation             int32
	ProtocolType, Protocol string
	Members                []kmsg.JoinGroupResponseMember // for the leader
	SkipAssignment         bool
}

// Join returns where the answer will come, which may be a whole rebalance later.
func (c *Coordinator) Join(ctx context.Context, client Client, req *kmsg.JoinGroupRequest) <-chan Joined {
	answer := make(chan Joined, 1)
	session := time.Duration(req.SessionTimeoutMillis) * time.Millisecond
	var err error
	switch {
	case req.Group == "":
		err = kerr.InvalidGroupID
	case session < minSession || session > maxSession:
		err = kerr.InvalidSessionTimeout
	default:
		err = c.with(ctx, req.Group, func(g *group) error { return g.join(ctx, client, req, answer) })
	}
	if err != nil {
		answer <- Joined{Err: err, MemberID: req.MemberID}
	}
	return answer
}

// join either fails or sees to the answer.
func (g *group) join(ctx context.Context, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) error {
	m := g.members[req.MemberID]
	if req.MemberID == "" && req.InstanceID != nil {
		m = g.static[*req.InstanceID]
	}
	_, invited := g.invited[req.MemberID]
	if req.MemberID == "" {
		if err := g.admitGroup(ctx); err != nil {
			return err
		}
	}
	if err := g.admitJoin(m, client, req); err != nil {
		return err
	}
	usable := slices.ContainsFunc(req.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return g.shared(p.Name, m) })
	switch {
	case !usable || req.ProtocolType == "" || len(g.members) > 0 && req.ProtocolType != g.ProtocolType:
		return kerr.InconsistentGroupProtocol
	case req.MemberID != "" && (!invited || req.InstanceID != nil):
		if _, err := g.find(req.MemberID, req.InstanceID); err != nil {
			return err
		}
		g.rejoin(m, client, req, answer)
	case m != nil:
		g.replace(m, client, req, answer)
	case !invited && len(g.members)+len(g.invited) >= MaxMembers:
		return kerr.GroupMaxSizeReached
	case !invited && req.InstanceID == nil && req.Version >= 4:
		// The client must come back with this id, so that one that retries does not join twice.
		answer <- Joined{Err: kerr.MemberIDRequired, MemberID: g.invite(client, req)}
	default:
		g.add(client, req, answer)
	}
	return nil
}

func newMemberID(client Client, req *kmsg.JoinGroupRequest) string {
	prefix := client.ID
	if req.InstanceID != nil {
		prefix = *req.InstanceID
	}
	return strings.ToValidUTF8(prefix[:min(len(prefix), 1000)], "") + "-" + topic.NewID().String()
}

func (g *group) invite(client Client, req *kmsg.JoinGroupRequest) string {
	id := newMemberID(client, req)
	var timer *time.Timer
	g.after(&timer, time.Duration(req.SessionTimeoutMillis)*time.Millisecond, func() { g.uninvite(id) })
	g.invited[id] = timer
	return id
}

func (g *group) uninvite(id string) {
	if timer, ok := g.invited[id]; ok {
		timer.Stop()
		delete(g.invited, id)
		g.tryToFinishJoins()
	}
}

// update takes in a member's join, and reports whether its protocols have changed.
func (g *group) update(m *member, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) (changed bool) {
	changed = !slices.EqualFunc(m.protocols, req.Protocols, func(a, b kmsg.JoinGroupRequestProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
	m.answerJoin(Joined{Err: kerr.RebalanceInProgress, MemberID: m.id}) // an earlier try
	m.clientID, m.host, m.joining = client.ID, client.Host, answer
	m.protocols = nil
	for _, p := range req.Protocols { // They are copied, or they would keep the whole request in memory.
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}
	g.countJoin(m)
	m.session, m.rebalance = time.Duration(req.SessionTimeoutMillis)*time.Millisecond, time.Duration(req.RebalanceTimeoutMillis)*time.Millisecond
	if req.Version == 0 || m.rebalance <= 0 {
		m.rebalance = m.session
	}
	return changed
}

func (g *group) add(client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	g.arrivals++
	m := &member{id: req.MemberID, instance: req.InstanceID, arrival: g.arrivals}
	if m.id == "" {
		m.id = newMemberID(client, req)
	}
	g.update(m, client, req, answer)
	g.members[m.id], g.ProtocolType = m, req.ProtocolType
	if m.instance != nil {
		g.static[*m.instance] = m
	}
	g.heard(m)
	if g.state != Preparing {
		g.prepare(m.id + " joined")
	} else if !g.gathering.IsZero() {
		g.gather()
	}
	g.uninvite(m.id)
	g.tryToFinishJoins()
}

func (g *group) rejoin(m *member, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	changed := g.update(m, client, req, answer)
	switch g.heard(m); {
	case g.state == Preparing:
	case changed, g.state == Stable && m == g.leader: // a leader joins again when topics change
		g.prepare(m.id + " joined again")
	default: // it missed the last answer
		m.answerJoin(g.joined(m))
	}
	g.tryToFinishJoins()
}

// replace gives a static member's place to its new process, and fences the old one.
// A stable group goes on as it is.
func (g *group) replace(m *member, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	oldID := m.id
	m.release(kerr.FencedInstanceID)
	delete(g.members, oldID)
	m.id = newMemberID(client, req)
	g.members[m.id] = m
	g.update(m, client, req, answer)
	switch g.heard(m); {
	case g.state == Preparing:
	case g.state == Completing, g.vote() != g.protocol:
		g.prepare("the static member " + m.id + " was replaced")
	case g.save(g.Group, true) == nil:
		joined := g.joined(m)
		if joined.SkipAssignment = m == g.leader; m == g.leader && req.Version < 9 {
			joined.Leader, joined.Members = oldID, nil // so that it does not assign
		}
		m.answerJoin(joined)
	}
	g.tryToFinishJoins()
}

func (g *group) joined(m *member) Joined {
	joined := Joined{MemberID: m.id, Leader: g.leader.id, Generation: g.Generation, ProtocolType: g.ProtocolType, Protocol: g.protocol}
	if m == g.leader {
		for _, other := range g.inOrder() {
			metadata, _ := other.metadata(g.protocol)
			joined.Members = append(joined.Members, kmsg.JoinGroupResponseMember{MemberID: other.id, InstanceID: other.instance, ProtocolMetadata: metadata})
		}
	}
	return joined
}
