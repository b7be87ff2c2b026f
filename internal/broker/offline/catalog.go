package offline

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// snapshotCatalog is what this package needs of the local copy of a catalog's snapshot.
type snapshotCatalog interface {
	Topics(ctx context.Context) ([]*topic.Topic, error)
	Partitions(ctx context.Context) ([]catalog.Partition, error)
	Extents(ctx context.Context, id topic.Partition, offset int64, limit int) ([]catalog.Extent, error)
	Aborts(ctx context.Context, id topic.Partition, from, to int64) ([]batch.AbortedTransaction, error)
	AdoptedEnds(ctx context.Context) (map[topic.Partition]int64, error)
	Close() error
}
