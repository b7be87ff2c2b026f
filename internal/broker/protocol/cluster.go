package protocol

import (
	"cmp"
	"context"
	"regexp"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// referralTime is how long after a change of the cluster clients are sent to partitions' new leaders.
const referralTime = 5 * time.Second

// Follow loads the topics, the ACLs and the users again if they have changed since the last time.
func (b *Server) Follow(ctx context.Context, v *cluster.Metadata) error {
	if v.Settings <= b.loaded.Load() {
		return nil
	}
	b.following.Lock()
	defer b.following.Unlock()
	if v.Settings <= b.loaded.Load() {
		return nil
	}
	err := cmp.Or(b.ReloadTopics(ctx), b.changeAccess(ctx, nil))
	if err == nil {
		b.loaded.Store(v.Settings)
	}
	return err
}

// changeAccess loads the ACLs and the users after a change, whatever its outcome, and passes that on.
func (b *Server) changeAccess(ctx context.Context, outcome error) error {
	b.guarding.Lock()
	defer b.guarding.Unlock()
	acls, credentials, err := b.Catalog.Access(ctx)
	if err == nil {
		b.guard.Store(&guard{acls, auth.NewRules(acls), auth.NewUsers(credentials), auth.NewUsers(credentials, b.Users)})
	}
	return cmp.Or(outcome, err)
}

var rackInID = regexp.MustCompile(`\byarder_rack=([^,;\s]+)`)

// rack returns the one that the client names in its id. Only a Fetch has a field for it.
func (c *call) rack() string {
	if match := rackInID.FindStringSubmatch(c.clientID); match != nil {
		return match[1]
	}
	return ""
}

// refer sends a client that was here before the cluster changed to a partition's new leader.
// It would not look again for minutes. Any broker can serve it, so that is only done for a while.
func (c *call) refer(id topic.Partition, rack string) error {
	if v := c.Cluster.Metadata(); v.Changed.After(c.opened) && time.Since(v.Changed) < referralTime && v.Leader(id, rack).ID != c.Cluster.Self.ID {
		return kerr.NotLeaderForPartition
	}
	return nil
}

// nearer returns the broker that a consumer in a rack should read a partition from, or -1 for this one.
func (c *call) nearer(id topic.Partition, rack string) int32 {
	if v := c.Cluster.Metadata(); rack != c.Cluster.Self.Rack && v.HasRack(rack) {
		return v.Leader(id, rack).ID
	}
	return -1
}

// checkAwake drops a request whose client may have given it up and gone on through another broker.
func (c *conn) checkAwake() error {
	if c.Cluster.PausedSince(c.opened) {
		return errStale
	}
	return nil
}
