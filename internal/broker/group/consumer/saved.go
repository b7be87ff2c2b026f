package consumer

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// savedVersion is that of the JSON of a group and of each member. Version 1 is a classic group's.
const savedVersion = 2

type savedGroup struct {
	Version         int    `json:"version"`
	AssignmentEpoch int32  `json:"assignmentEpoch"`
	TopicsDigest    uint64 `json:"topicsDigest"`
}

// A savedMember has as bytes whatever clients choose, since a JSON string would lose what is not UTF-8.
type savedMember struct {
	Version          int           `json:"version"`
	InstanceID       *[]byte       `json:"instance,omitempty"`
	Rack             *[]byte       `json:"rack,omitempty"`
	ClientID         []byte        `json:"clientId"`
	Host             string        `json:"host"`
	RebalanceTimeout time.Duration `json:"rebalance"`
	Assignor         string        `json:"assignor,omitempty"`
	// A name that is not ASCII is no topic's, and an expression that is not UTF-8 has been refused.
	Topics  []string `json:"topics,omitempty"`
	Pattern string   `json:"pattern,omitempty"`
	Matched []string `json:"matched,omitempty"`

	// Only a member of the classic protocol has these. A protocol is its name and its metadata.
	SessionTimeout time.Duration `json:"session,omitempty"`
	Protocols      [][2][]byte   `json:"protocols,omitempty"`

	Epoch         int32    `json:"epoch"`
	PreviousEpoch int32    `json:"previousEpoch"`
	Assigned      savedSet `json:"assigned,omitempty"`
	Revoking      savedSet `json:"revoking,omitempty"`
	Target        savedSet `json:"target,omitempty"`
}

// A savedSet has the indexes of partitions by the ids of their topics.
type savedSet map[string][]int32

func saveSet(s Set) savedSet {
	saved := savedSet{}
	for _, t := range s.ByTopic() {
		saved[t.Topic.String()] = t.Indexes
	}
	return saved
}

func (saved savedSet) load() Set {
	s := Set{}
	for text, indexes := range saved {
		if id, ok := topic.ParseID(text); ok {
			s.Add(id, indexes...)
		}
	}
	return s
}

func saveString(s *string) *[]byte {
	if s == nil {
		return nil
	}
	return new([]byte(*s))
}

func loadString(data *[]byte) *string {
	if data == nil {
		return nil
	}
	return new(string(*data))
}

// Encode leaves out the epoch, which the catalog keeps as the group's generation.
func (s Shared) Encode() ([]byte, error) {
	return json.Marshal(savedGroup{Version: savedVersion, AssignmentEpoch: s.AssignmentEpoch, TopicsDigest: s.TopicsDigest})
}

// DecodeShared reverses Encode.
func DecodeShared(epoch int32, data []byte) (Shared, error) {
	var saved savedGroup
	if err := json.Unmarshal(data, &saved); err != nil {
		return Shared{}, err
	}
	return Shared{Epoch: epoch, AssignmentEpoch: saved.AssignmentEpoch, TopicsDigest: saved.TopicsDigest}, checkVersion(saved.Version)
}

func checkVersion(version int) error {
	if version != savedVersion {
		return fmt.Errorf("it has version %d, and this release reads %d", version, savedVersion)
	}
	return nil
}

// Encode leaves out the id, under which the catalog keeps it.
func (m *Member) Encode() ([]byte, error) {
	saved := savedMember{
		Version:          savedVersion,
		InstanceID:       saveString(m.InstanceID),
		Rack:             saveString(m.Rack),
		ClientID:         []byte(m.ClientID),
		Host:             m.Host,
		RebalanceTimeout: m.RebalanceTimeout,
		Assignor:         m.Assignor,
		Topics:           m.Topics,
		Pattern:          m.Pattern,
		Matched:          m.Matched,
		Epoch:            m.Epoch,
		PreviousEpoch:    m.PreviousEpoch,
		Assigned:         saveSet(m.Assigned),
		Revoking:         saveSet(m.Revoking),
		Target:           saveSet(m.Target),
	}
	if m.Classic != nil {
		saved.SessionTimeout = m.Classic.SessionTimeout
		for _, p := range m.Classic.Protocols {
			saved.Protocols = append(saved.Protocols, [2][]byte{[]byte(p.Name), p.Metadata})
		}
	}
	return json.Marshal(saved)
}

// DecodeMember reverses Encode.
func DecodeMember(id string, data []byte) (*Member, error) {
	var saved savedMember
	if err := json.Unmarshal(data, &saved); err != nil {
		return nil, err
	}
	m := &Member{
		ID:               id,
		InstanceID:       loadString(saved.InstanceID),
		Rack:             loadString(saved.Rack),
		ClientID:         string(saved.ClientID),
		Host:             saved.Host,
		RebalanceTimeout: saved.RebalanceTimeout,
		Assignor:         saved.Assignor,
		Topics:           saved.Topics,
		Pattern:          saved.Pattern,
		Matched:          saved.Matched,
		Epoch:            saved.Epoch,
		PreviousEpoch:    saved.PreviousEpoch,
		Assigned:         saved.Assigned.load(),
		Revoking:         saved.Revoking.load(),
		Target:           saved.Target.load(),
	}
	if len(saved.Protocols) > 0 {
		m.Classic = &Classic{SessionTimeout: saved.SessionTimeout}
		for _, p := range saved.Protocols {
			m.Classic.Protocols = append(m.Classic.Protocols, kmsg.JoinGroupRequestProtocol{Name: string(p[0]), Metadata: p[1]})
		}
	}
	return m, checkVersion(saved.Version)
}
