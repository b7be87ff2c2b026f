package group

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A savedGeneration is a generation's members, as the catalog keeps them for the group's next coordinator.
// Whatever clients choose is stored as bytes, since a JSON string would lose what is not UTF-8.
type savedGeneration struct {
	Version  int           `json:"version"`
	Stable   bool          `json:"stable"` // the members have their assignments
	Protocol []byte        `json:"protocol"`
	Members  []savedMember `json:"members"` // the oldest first
}

const savedGenerationVersion = 1

type savedMember struct {
	ID               string        `json:"id"`
	Leader           bool          `json:"leader,omitempty"`
	InstanceID       *[]byte       `json:"instance,omitempty"`
	ClientID         []byte        `json:"clientId"`
	Host             string        `json:"host"`
	SessionTimeout   time.Duration `json:"session"`
	RebalanceTimeout time.Duration `json:"rebalance"`
	Protocols        [][2][]byte   `json:"protocols"` // the name and the metadata of each
	Assignment       []byte        `json:"assignment"`
}

// encodeMembers returns the present members as the catalog keeps them, or nil if there are none.
func (g *group) encodeMembers(stable bool) ([]byte, error) {
	if len(g.members) == 0 {
		return nil, nil
	}
	generation := savedGeneration{Version: savedGenerationVersion, Stable: stable, Protocol: []byte(g.protocol)}
	for _, m := range g.membersInOrder() {
		saved := savedMember{
			ID:               m.id,
			Leader:           m == g.leader,
			ClientID:         []byte(m.clientID),
			Host:             m.host,
			SessionTimeout:   m.sessionTimeout,
			RebalanceTimeout: m.rebalanceTimeout,
			Assignment:       m.assignment,
		}
		if m.instanceID != nil {
			saved.InstanceID = new([]byte(*m.instanceID))
		}
		for _, p := range m.protocols {
			saved.Protocols = append(saved.Protocols, [2][]byte{[]byte(p.Name), p.Metadata})
		}
		generation.Members = append(generation.Members, saved)
	}
	return json.Marshal(generation)
}

// decodeMembers reverses encodeMembers. It reports whether data is a generation that can be resumed.
func decodeMembers(data []byte) (generation savedGeneration, ok bool) {
	if err := json.Unmarshal(data, &generation); err != nil {
		return generation, false
	}
	hasLeader := slices.ContainsFunc(generation.Members, func(m savedMember) bool { return m.Leader })
	return generation, generation.Version == savedGenerationVersion && hasLeader
}

// restoreMembers resumes a generation that another coordinator saved. Each member gets a whole
// session timeout to find its new coordinator. If data cannot be read, the members have to join anew.
func (g *group) restoreMembers(data []byte) {
	generation, ok := decodeMembers(data)
	if !ok {
		return
	}
	for _, saved := range generation.Members {
		g.restoreMember(saved)
	}
	// A group that is past a limit already must still be able to rebalance, and to replace members.
	g.allowance = g.size() + g.size()/4

	g.state = Stable
	g.protocol = string(generation.Protocol)
	if !generation.Stable {
		g.prepareRebalance("its coordinator changed during a rebalance")
	}
}

func (g *group) restoreMember(saved savedMember) {
	g.joins++
	m := &member{
		id:               saved.ID,
		clientID:         string(saved.ClientID),
		host:             saved.Host,
		sessionTimeout:   saved.SessionTimeout,
		rebalanceTimeout: saved.RebalanceTimeout,
		assignment:       saved.Assignment,
		joinOrder:        g.joins,
		synced:           true,
	}
	for _, p := range saved.Protocols {
		m.protocols = append(m.protocols, kmsg.JoinGroupRequestProtocol{Name: string(p[0]), Metadata: p[1]})
	}

	g.members[m.id] = m
	if saved.InstanceID != nil {
		m.instanceID = new(string(*saved.InstanceID))
		g.staticMembers[*m.instanceID] = m
	}
	if saved.Leader {
		g.leader = m
	}
	g.renewSession(m)
	g.countJoin(m)
	g.countAssignment(m)
}
