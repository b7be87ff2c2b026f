package partitionlog

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what the logs need from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	Shared() bool
	Suspended() error

	// Appends.
	committer

	// The offsets of partitions.
	Observe(observer func(catalog.Change))
	ReadChanges(ctx context.Context, since catalog.Cursor) (change catalog.Change, next catalog.Cursor, lostTrack bool, err error)
	Partition(ctx context.Context, id topic.Partition) (catalog.Partition, error)
	SomePartitions(ctx context.Context, ids []topic.Partition) ([]catalog.Partition, error)

	// Reads by offset.
	ExtentsOfMany(ctx context.Context, queries []catalog.ExtentQuery) ([]catalog.FoundExtents, error)
	AbortsOfMany(ctx context.Context, queries []catalog.AbortQuery) ([]catalog.FoundAborts, error)

	// Searches by timestamp.
	FirstSince(ctx context.Context, id topic.Partition, offset, millis int64) (*catalog.Extent, error)
	Latest(ctx context.Context, id topic.Partition, offset int64) (*catalog.Extent, error)
}
