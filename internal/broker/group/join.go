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

const (
	// From this version of JoinGroup on, a new dynamic member is first given its id, and must join again with it (KIP-394).
	memberIDRequiredVersion = 4
	// From this version on, a static leader can be told to skip the assignment (KIP-814).
	skipAssignmentVersion = 9
	// maxMemberIDPrefix bounds how much of a client id or an instance id goes into a member id.
	maxMemberIDPrefix = 1000
)

// A Client is who sent a request.
type Client struct{ ID, Host string }

// Joined is the answer to a JoinGroup request.
type Joined struct {
	Err                    error
	MemberID, Leader       string
	Generation             int32
	ProtocolType, Protocol string
	Members                []kmsg.JoinGroupResponseMember // for the leader
	SkipAssignment         bool
}

// Join handles a JoinGroup request. It returns the channel on which the answer will come, which may be a whole rebalance later.
func (c *Coordinator) Join(ctx context.Context, client Client, req *kmsg.JoinGroupRequest) <-chan Joined {
	answer := make(chan Joined, 1)
	sessionTimeout := millis(req.SessionTimeoutMillis)
	var err error
	switch {
	case req.Group == "":
		err = kerr.InvalidGroupID
	case sessionTimeout < minSessionTimeout || sessionTimeout > maxSessionTimeout:
		err = kerr.InvalidSessionTimeout
	default:
		err = c.withAnyGroup(ctx, req.Group, func(g *group) error { return g.join(ctx, client, req, answer) })
	}
	if err != nil {
		answer <- Joined{Err: err, MemberID: req.MemberID}
	}
	return answer
}

func millis(n int32) time.Duration { return time.Duration(n) * time.Millisecond }

// join either returns an error, or takes on the duty to send an answer.
func (g *group) join(ctx context.Context, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) error {
	if g.isShare() {
		return kerr.InconsistentGroupProtocol
	}
	if g.consumers != nil {
		return g.joinConsumers(client, req, answer)
	}
	hasID := req.MemberID != ""
	isStatic := req.InstanceID != nil
	_, isPending := g.pendingMembers[req.MemberID]
	existing := g.members[req.MemberID]
	if !hasID && isStatic {
		existing = g.staticMembers[*req.InstanceID]
	}

	if !hasID {
		if err := g.admitGroup(ctx); err != nil {
			return err
		}
	}
	if err := g.admitJoin(existing, client, req); err != nil {
		return err
	}
	if !g.acceptsProtocols(req, existing) {
		return kerr.InconsistentGroupProtocol
	}

	switch {
	case isPending && !isStatic:
		// It has come back with the id that it was given.
		g.addMember(client, req, answer)
	case hasID:
		if _, err := g.findMember(req.MemberID, req.InstanceID); err != nil {
			return err
		}
		g.rejoin(existing, client, req, answer)
	case existing != nil:
		g.replaceStaticMember(existing, client, req, answer)
	case len(g.members)+len(g.pendingMembers) >= MaxMembers:
		return kerr.GroupMaxSizeReached
	case !isStatic && req.Version >= memberIDRequiredVersion:
		// The client must come back with this id, so that one that retries does not join twice.
		answer <- Joined{Err: kerr.MemberIDRequired, MemberID: g.addPendingMember(client, req)}
	default:
		g.addMember(client, req, answer)
	}
	return nil
}

// acceptsProtocols reports whether a join has the group's protocol type, and a protocol that all the
// other members support. joiner is the member that sent it, or nil for a new one.
func (g *group) acceptsProtocols(req *kmsg.JoinGroupRequest, joiner *member) bool {
	if req.ProtocolType == "" {
		return false
	}
	if len(g.members) > 0 && req.ProtocolType != g.ProtocolType {
		return false
	}
	return slices.ContainsFunc(req.Protocols, func(p kmsg.JoinGroupRequestProtocol) bool { return g.allSupport(p.Name, joiner) })
}

func newMemberID(client Client, req *kmsg.JoinGroupRequest) string {
	prefix := client.ID
	if req.InstanceID != nil {
		prefix = *req.InstanceID
	}
	prefix = prefix[:min(len(prefix), maxMemberIDPrefix)]
	return strings.ToValidUTF8(prefix, "") + "-" + topic.NewID().String()
}

// addPendingMember returns a new member id, which is good for one session timeout.
func (g *group) addPendingMember(client Client, req *kmsg.JoinGroupRequest) string {
	id := newMemberID(client, req)
	var timer *time.Timer
	g.schedule(&timer, millis(req.SessionTimeoutMillis), func() { g.removePendingMember(id) })
	g.pendingMembers[id] = timer
	return id
}

func (g *group) removePendingMember(id string) {
	if timer, ok := g.pendingMembers[id]; ok {
		timer.Stop()
		delete(g.pendingMembers, id)
		g.maybeCompleteJoin()
	}
}

// updateMember records what a member has joined with, and leaves its request waiting for an answer.
func (g *group) updateMember(m *member, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	// This request replaces any earlier one that is still waiting.
	m.answerJoin(Joined{Err: kerr.RebalanceInProgress, MemberID: m.id})
	m.awaitingJoin = answer
	m.update(client, req)
	g.countJoin(m)
}

func (m *member) update(client Client, req *kmsg.JoinGroupRequest) {
	m.clientID = client.ID
	m.host = client.Host

	// The metadata is copied, or it would keep the whole request in memory.
	m.protocols = nil
	for _, p := range req.Protocols {
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
	}

	m.sessionTimeout = millis(req.SessionTimeoutMillis)
	m.rebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	if req.Version == 0 || m.rebalanceTimeout <= 0 {
		m.rebalanceTimeout = m.sessionTimeout
	}
}

func (g *group) addMember(client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	g.joins++
	m := &member{id: req.MemberID, instanceID: req.InstanceID, joinOrder: g.joins}
	if m.id == "" {
		m.id = newMemberID(client, req)
	}
	g.updateMember(m, client, req, answer)

	g.ProtocolType = req.ProtocolType
	g.members[m.id] = m
	if m.instanceID != nil {
		g.staticMembers[*m.instanceID] = m
	}
	g.renewSession(m)

	switch {
	case g.state != Preparing:
		g.prepareRebalance(m.id + " joined")
	case g.isInInitialDelay():
		g.restartInitialDelay()
	}
	g.removePendingMember(m.id)
	g.maybeCompleteJoin()
}

// rejoin handles the join of a member that the group already has.
func (g *group) rejoin(m *member, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	protocolsChanged := !slices.EqualFunc(m.protocols, req.Protocols, isSameProtocol)
	g.updateMember(m, client, req, answer)
	g.renewSession(m)

	switch {
	case g.state == Preparing:
		// It is answered when all have joined.
	case protocolsChanged, g.state == Stable && m == g.leader:
		// A leader joins again when the topics have changed and need a new assignment.
		g.prepareRebalance(m.id + " joined again")
	default:
		// It has missed the answer to its last join.
		m.answerJoin(g.joinAnswer(m))
	}
	g.maybeCompleteJoin()
}

func isSameProtocol(a, b kmsg.JoinGroupRequestProtocol) bool {
	return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
}

// replaceStaticMember gives a static member's place to its new process, and fences
// the old one by changing the member id. A stable group goes on with no rebalance (KIP-345).
func (g *group) replaceStaticMember(m *member, client Client, req *kmsg.JoinGroupRequest, answer chan<- Joined) {
	oldID := m.id
	m.failWaiting(kerr.FencedInstanceID)
	delete(g.members, oldID)
	m.id = newMemberID(client, req)
	g.members[m.id] = m
	g.updateMember(m, client, req, answer)
	g.renewSession(m)

	switch {
	case g.state == Preparing:
		// It is answered when all have joined.
	case g.state == Completing, g.selectProtocol() != g.protocol:
		g.prepareRebalance("the static member " + m.id + " was replaced")
	default:
		if err := g.save(g.Group, true); err == nil {
			m.answerJoin(g.replacementAnswer(m, oldID, req.Version))
		}
	}
	g.maybeCompleteJoin()
}

// replacementAnswer is joinAnswer for a static member that keeps its assignment. If it is the leader, it must not make a new one.
func (g *group) replacementAnswer(m *member, oldID string, version int16) Joined {
	answer := g.joinAnswer(m)
	if m != g.leader {
		return answer
	}
	answer.SkipAssignment = true
	if version < skipAssignmentVersion {
		// This version has no such field, so the client is made to believe that another member leads.
		answer.Leader = oldID
		answer.Members = nil
	}
	return answer
}

// joinAnswer tells a member of the current generation. Only the leader is given the list of members.
func (g *group) joinAnswer(m *member) Joined {
	answer := Joined{
		MemberID:     m.id,
		Leader:       g.leader.id,
		Generation:   g.Generation,
		ProtocolType: g.ProtocolType,
		Protocol:     g.protocol,
	}
	if m != g.leader {
		return answer
	}
	for _, other := range g.membersInOrder() {
		metadata, _ := other.metadata(g.protocol)
		answer.Members = append(answer.Members, kmsg.JoinGroupResponseMember{
			MemberID:         other.id,
			InstanceID:       other.instanceID,
			ProtocolMetadata: metadata,
		})
	}
	return answer
}
