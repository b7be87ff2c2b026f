package protocol

import (
	"errors"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// redirectPeriod is how long after a change of the cluster clients are sent to partitions' new leaders.
	redirectPeriod = 5 * time.Second
	// noPreferredReplica tells a consumer to go on fetching from this broker.
	noPreferredReplica = -1
)

var rackInClientID = regexp.MustCompile(`\byarder_rack=([^,;\s]+)`)

// clusterView returns the brokers that have the client's listener, each with its address there.
func (c *conn) clusterView() *cluster.Metadata {
	return c.Cluster.Metadata().ForListener(c.listener.Name)
}

// clientRack returns the rack that the client names in its client id, or "".
// The client id is used because Fetch is the only request that has a field for the rack.
func (c *call) clientRack() string {
	if match := rackInClientID.FindStringSubmatch(c.clientID); match != nil {
		return match[1]
	}
	return ""
}

// checkLeaderMoved returns NOT_LEADER_OR_FOLLOWER to make a client look up a partition's new leader.
//
// Any broker can serve any partition, so this only spreads the load. A client that connected before the cluster changed
// would otherwise keep its old metadata for minutes. It is redirected for redirectPeriod, and served here after that.
func (c *call) checkLeaderMoved(id topic.Partition, rack string) error {
	metadata := c.clusterView()
	justChanged := metadata.Changed.After(c.opened) && time.Since(metadata.Changed) < redirectPeriod
	if justChanged && metadata.Leader(id, rack).ID != c.Cluster.Self.ID {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// preferredReadReplica returns the broker from which a consumer in a rack should read a partition (KIP-392).
func (c *call) preferredReadReplica(id topic.Partition, rack string) int32 {
	metadata := c.clusterView()
	if rack != c.Cluster.Self.Rack && metadata.HasRack(rack) {
		return metadata.Leader(id, rack).ID
	}
	return noPreferredReplica
}

var errProcessPaused = errors.New("the process stood still")

// checkNotPaused fails if this process has been frozen since the connection was opened.
// The client may have given its requests up and gone on through another broker, so they must not take effect now.
func (c *conn) checkNotPaused() error {
	if c.Cluster.PausedSince(c.opened) {
		return errProcessPaused
	}
	return nil
}
