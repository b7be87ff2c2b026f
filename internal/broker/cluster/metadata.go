package cluster

import (
	"hash/fnv"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Metadata lists the brokers that are alive, as one of them sees it. It is never changed once it is shared.
type Metadata struct {
	// Brokers is sorted by id, and is never empty.
	Brokers []catalog.Broker
	// Changed is when Brokers last changed.
	Changed time.Time
	// Settings rises with each change of topics, ACLs or users.
	Settings int64

	racks []string
	// byListener has what ForListener returns.
	byListener map[string]*Metadata
}

func newMetadata(brokers []catalog.Broker) *Metadata {
	m := &Metadata{Brokers: brokers, Changed: time.Now()}
	for _, b := range brokers {
		if b.Rack != "" && !slices.Contains(m.racks, b.Rack) {
			m.racks = append(m.racks, b.Rack)
		}
	}
	return m
}

// HasRack reports whether any broker is in the rack.
func (m *Metadata) HasRack(rack string) bool { return slices.Contains(m.racks, rack) }

// mix is SplitMix64's last step. Brokers of every release must agree on it.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// pick chooses a broker for a key by rendezvous hashing, so a broker that comes or goes moves only its own share of
// the keys. It chooses among the brokers of the rack if there are any, and otherwise among all.
func (m *Metadata) pick(key uint64, rack string) (best catalog.Broker) {
	inRackOnly := m.HasRack(rack)
	var bestScore uint64
	for _, b := range m.Brokers {
		if inRackOnly && b.Rack != rack {
			continue
		}
		score := mix(mix(key) + uint64(b.ID))
		if score >= bestScore {
			best = b
			bestScore = score
		}
	}
	return best
}

// Leader returns the broker that a partition's clients are sent to: one in their rack, if there is any.
func (m *Metadata) Leader(id topic.Partition, rack string) catalog.Broker {
	return m.pick(uint64(id), rack)
}

// Replicas returns a partition's leader for a rack, and then those for the other racks.
func (m *Metadata) Replicas(id topic.Partition, rack string) []int32 {
	ids := []int32{m.Leader(id, rack).ID}
	for _, other := range m.racks {
		if leader := m.Leader(id, other).ID; leader != ids[0] {
			ids = append(ids, leader)
		}
	}
	return ids
}

// Coordinator returns the broker that is responsible for a group, a transactional id or a job.
func (m *Metadata) Coordinator(name, rack string) catalog.Broker {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return m.pick(hash.Sum64(), rack)
}
