package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what the logs need from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Shared() bool
	Suspended() error

	// Appends.
	committer

	// The offsets of partitions.
	Observe(observer func([]catalog.Partition))
	Partition(ctx context.Context, id topic.Partition) (catalog.Partition, error)
	SomePartitions(ctx context.Context, ids []topic.Partition) ([]catalog.Partition, error)

	// Reads by offset.
	Extents(ctx context.Context, id topic.Partition, offset, end, size int64) ([]catalog.Extent, error)
	ExtentsOfMany(ctx context.Context, queries []catalog.ExtentQuery, room int64) ([]catalog.FoundExtents, error)
	Aborts(ctx context.Context, id topic.Partition, offset, end int64) ([]batch.AbortedTransaction, error)

	// Searches by timestamp.
	FirstSince(ctx context.Context, id topic.Partition, offset, millis int64) (*catalog.Extent, error)
	Latest(ctx context.Context, id topic.Partition, offset int64) (*catalog.Extent, error)
}
