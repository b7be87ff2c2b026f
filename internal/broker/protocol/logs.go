package protocol

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Logs is what consumers read: the broker's own stream, which documents the methods, or an attached bucket.
type Logs interface {
	RefreshOffsets(ctx context.Context, ids []topic.Partition) error
	Offsets(ctx context.Context, id topic.Partition) (catalog.Partition, error)
	History(id topic.Partition) batch.EpochHistory
	Plan(ctx context.Context, r *partitionlog.Read) error
	Load(ctx context.Context, r *partitionlog.Read) error
	FirstSince(ctx context.Context, id topic.Partition, millis int64) (batch.TimestampOffset, error)
	Latest(ctx context.Context, id topic.Partition) (batch.TimestampOffset, error)
	Watch(ids []topic.Partition) (woken <-chan struct{}, stop func())
}

// errReadOnly has a code that every client gives up at.
var errReadOnly = kafkaerr.New(kerr.TopicAuthorizationFailed, "this broker serves an attached bucket, which is read-only")

// writable fails for a broker that has no stream of its own.
func (b *Server) writable() error {
	if b.OwnLogs == nil {
		return errReadOnly
	}
	return nil
}

// led finds a partition for a request that says which leader epoch it expects, or -1.
func (c *call) led(op kmsg.ACLOperation, name string, id topic.ID, index, epoch int32) (topic.Partition, error) {
	_, partition, err := c.partitionFor(op, name, id, index)
	if err != nil || epoch < 0 {
		return partition, err
	} else if current := c.Logs.History(partition).Current(); epoch > current {
		return partition, kerr.UnknownLeaderEpoch
	} else if epoch < current {
		return partition, kerr.FencedLeaderEpoch
	}
	return partition, nil
}
