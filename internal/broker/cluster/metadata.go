package cluster

import (
	"hash/fnv"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Metadata is the brokers that are alive, as one of them sees it. It is never changed once it is shared.
type Metadata struct {
	Brokers []catalog.Broker // by id, and never none
	// Changed is when Brokers last did.
	Changed time.Time
	// Settings rises with each change of topics, ACLs or users.
	Settings int64

	racks []string
}

func newView(brokers []catalog.Broker) *Metadata {
	v := &Metadata{Brokers: brokers, Changed: time.Now()}
	for _, b := range brokers {
		if b.Rack != "" && !slices.Contains(v.racks, b.Rack) {
			v.racks = append(v.racks, b.Rack)
		}
	}
	return v
}

// HasRack reports whether a broker is in a rack.
func (v *Metadata) HasRack(rack string) bool { return slices.Contains(v.racks, rack) }

// mix is SplitMix64's last step. Brokers of every release must agree on it.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// pick is rendezvous hashing: a broker that comes or goes moves only its own share.
func (v *Metadata) pick(key uint64, rack string) (best catalog.Broker) {
	anywhere, most := !v.HasRack(rack), uint64(0)
	for _, b := range v.Brokers {
		if score := mix(mix(key) + uint64(b.ID)); (anywhere || b.Rack == rack) && score >= most {
			best, most = b, score
		}
	}
	return best
}

// Leader returns the broker that a partition's clients are sent to: one in their rack, if there is any.
func (v *Metadata) Leader(id topic.Partition, rack string) catalog.Broker {
	return v.pick(uint64(id), rack)
}

// Replicas returns a partition's leader for a rack, and then those for the other racks.
func (v *Metadata) Replicas(id topic.Partition, rack string) []int32 {
	ids := []int32{v.Leader(id, rack).ID}
	for _, other := range v.racks {
		if leader := v.Leader(id, other).ID; leader != ids[0] {
			ids = append(ids, leader)
		}
	}
	return ids
}

// Coordinator returns the broker that sees to a group, a transactional id or a job.
func (v *Metadata) Coordinator(name, rack string) catalog.Broker {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return v.pick(hash.Sum64(), rack)
}
