package protocol

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/partitionlog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Logs is what consumers read. It is either the broker's own *partitionlog.Logs, which documents the methods,
// or an attached bucket.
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

// readCommitted is the isolation level of a consumer that reads only up to the last stable offset.
const readCommitted = 1

// errReadOnly has the code of a failed authorization, because no client retries that.
var errReadOnly = kafkaerr.New(kerr.TopicAuthorizationFailed, "this broker serves an attached bucket, which is read-only")

// checkWritable fails on a broker that serves an attached bucket.
func (s *Server) checkWritable() error {
	if s.OwnLogs == nil || s.OwnLogs.WAL == nil {
		return errReadOnly
	}
	return nil
}

// partitionAtEpoch is partitionFor for a request that says which leader epoch it expects.
// A negative epoch is not checked. The partition is returned even if the epoch is wrong.
func (c *call) partitionAtEpoch(op kmsg.ACLOperation, name string, id topic.ID, index, leaderEpoch int32) (topic.Partition, error) {
	_, partition, err := c.partitionFor(op, name, id, index)
	if err != nil || leaderEpoch < 0 {
		return partition, err
	}

	current := c.Logs.History(partition).Current()
	switch {
	case leaderEpoch > current:
		return partition, kerr.UnknownLeaderEpoch
	case leaderEpoch < current:
		return partition, kerr.FencedLeaderEpoch
	default:
		return partition, nil
	}
}

// invalidateOffsetsIfUnknown must follow each change of the catalog that can move partitions' offsets.
// If the change's outcome is unknown, the offsets that the logs have cached may be wrong.
func (c *call) invalidateOffsetsIfUnknown(err error) {
	if isUnknownOutcome(err) && c.OwnLogs != nil {
		c.OwnLogs.InvalidateOffsets()
	}
}

// classifyReadError gives the error of a read a Kafka error code. Records that are damaged or missing are reported to
// the operator, and become CORRUPT_MESSAGE, which a consumer does not skip. Any other failure can be retried.
func (c *call) classifyReadError(id topic.Partition, offset int64, err error) error {
	t := c.topics.byPartition(id)
	if !isUnknownOutcome(err) || t == nil {
		return err
	}

	class := store.ClassOf(err)
	if class == store.Corrupt || class == store.NotFound {
		c.ReportDamage(fmt.Errorf("%s-%d cannot be read at offset %d: %w", t.Name, id.Index(), offset, err))
		return kafkaerr.New(kerr.CorruptMessage, "%v", err)
	}

	if !errors.Is(err, catalog.ErrUnreachable) {
		c.Log.Warn("a read failed, and the client is told to retry",
			"topic", t.Name, "partition", id.Index(), "offset", offset, "cause", err)
	}
	return kafkaerr.New(kerr.KafkaStorageError, "%v", err)
}
