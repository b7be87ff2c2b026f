package group

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// roll is a generation's members, as the catalog keeps them for the group's next coordinator.
// Whatever clients choose is bytes, since JSON's text would lose what is not UTF-8.
type roll struct {
	Version  int          `json:"version"`
	Stable   bool         `json:"stable"`
	Protocol []byte       `json:"protocol"`
	Members  []rollMember `json:"members"` // the oldest first
}

type rollMember struct {
	ID         string        `json:"id"`
	Leader     bool          `json:"leader,omitempty"`
	Instance   *[]byte       `json:"instance,omitempty"`
	ClientID   []byte        `json:"clientId"`
	Host       string        `json:"host"`
	Session    time.Duration `json:"session"`
	Rebalance  time.Duration `json:"rebalance"`
	Protocols  [][2][]byte   `json:"protocols"`
	Assignment []byte        `json:"assignment"`
}

const rollVersion = 1

// save records next with the present members. If another broker has taken the group, it is given up here.
func (g *group) save(next catalog.Group, stable bool) (err error) {
	r := roll{Version: rollVersion, Stable: stable, Protocol: []byte(g.protocol)}
	for _, m := range g.inOrder() {
		saved := rollMember{ID: m.id, Leader: m == g.leader, ClientID: []byte(m.clientID), Host: m.host, Session: m.session, Rebalance: m.rebalance, Assignment: m.assignment}
		if m.instance != nil {
			saved.Instance = new([]byte(*m.instance))
		}
		for _, p := range m.protocols {
			saved.Protocols = append(saved.Protocols, [2][]byte{[]byte(p.Name), p.Metadata})
		}
		r.Members = append(r.Members, saved)
	}
	if next.Members = nil; len(r.Members) > 0 {
		next.Members, err = json.Marshal(r)
	}
	if err == nil {
		err = g.Catalog.SaveGroup(g.ctx, next, g.lease)
	}
	if err != nil {
		if !errors.Is(err, kerr.NotCoordinator) {
			g.Log.Error("cannot save a group, and its members are told to retry", "group", g.ID, "cause", err)
		}
		g.abandon() // the catalog knows whether it was saved
		return kerr.NotCoordinator
	}
	next.Members = nil
	g.Group, g.exists = next, true
	return nil
}

func (g *group) load(ctx context.Context) error {
	if g.loaded {
		return nil
	}
	stored, err := g.Catalog.TakeGroup(ctx, g.ID, &g.lease)
	if err == nil {
		g.Group, g.exists = stored, true
		g.restore()
	} else if !errors.Is(err, kerr.GroupIDNotFound) {
		return err
	}
	g.loaded = true
	return nil
}

// restore gives each member a whole session to find its new coordinator. Those of a roll that cannot be read join anew.
func (g *group) restore() {
	var r roll
	err := json.Unmarshal(g.Members, &r)
	if g.Members = nil; err != nil || r.Version != rollVersion || !slices.ContainsFunc(r.Members, func(m rollMember) bool { return m.Leader }) {
		return
	}
	for _, saved := range r.Members {
		g.arrivals++
		m := &member{
			id: saved.ID, clientID: string(saved.ClientID), host: saved.Host, session: saved.Session, rebalance: saved.Rebalance,
			assignment: saved.Assignment, arrival: g.arrivals, synced: true,
		}
		for _, p := range saved.Protocols {
			m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: string(p[0]), Metadata: p[1]})
		}
		if g.members[m.id] = m; saved.Instance != nil {
			m.instance = new(string(*saved.Instance))
			g.static[*m.instance] = m
		}
		if g.heard(m); saved.Leader {
			g.leader = m
		}
		g.countJoin(m)
		g.countAssignment(m)
	}
	// A group that is past a limit already must still be able to rebalance, and to replace members.
	g.allowance = g.size() + g.size()/4
	if g.state, g.protocol = Stable, string(r.Protocol); !r.Stable {
		g.prepare("its coordinator changed during a rebalance")
	}
}

// abandon forgets the members, and leaves the catalog as it is. The group is dropped once its lock is released.
func (g *group) abandon() {
	for _, m := range g.members {
		m.release(kerr.NotCoordinator)
		stop(&m.expiry)
	}
	for _, timer := range g.invited {
		timer.Stop()
	}
	stop(&g.phase)
	clear(g.members)
	g.memberBytes = 0
	clear(g.invited)
	g.state = Empty
}

// held is given the group's id, since g.ID needs its lock.
func (g *group) held(id string) bool {
	held, term := g.Coordinates(id)
	return held && term == g.term
}

func (c *Coordinator) live() map[string]*group {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.groups)
}

// UnloadForeignGroups gives up the groups that are no longer this broker's, so that members who wait hear of it.
func (c *Coordinator) UnloadForeignGroups() {
	for id, g := range c.live() {
		if !g.held(id) {
			_, _ = g.locked(func() error { return nil })
		}
	}
}

// Commit stores offsets, if who may.
func (c *Coordinator) Commit(ctx context.Context, who Committer, commit catalog.OffsetCommit) error {
	var holder *group
	commit.Generation = who.Generation
	err := c.with(ctx, commit.Group, func(g *group) error {
		holder, commit.Lease = g, g.lease
		if err := g.mayCommit(who); err != nil {
			return err
		}
		return g.admitGroup(ctx)
	})
	if err != nil {
		return err
	}
	if err = c.Catalog.CommitOffsets(ctx, commit); errors.Is(err, kerr.NotCoordinator) {
		_, _ = holder.locked(func() error {
			holder.abandon()
			return nil
		})
	}
	return err
}
