package recovery

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A catalogReader is what a survey needs of a catalog.Catalog, which documents the methods.
// None of them changes the catalog, so a dry run can make the same survey as a restore.
type catalogReader interface {
	Topics(ctx context.Context) ([]*topic.Topic, error)
	Partitions(ctx context.Context) ([]catalog.Partition, error)
	Groups(ctx context.Context) ([]catalog.Group, error)
	Transactions(ctx context.Context) ([]catalog.Transaction, error)
	Progress(ctx context.Context) (catalog.Progress, error)
	ProducersOfMany(ctx context.Context, ids []topic.Partition) (map[topic.Partition][]catalog.ActiveProducer, error)
	Inventory(ctx context.Context) ([]catalog.Object, error)
	LeaderEpochs(ctx context.Context) (catalog.LeaderEpochs, error)
	SourceEpochs(ctx context.Context, ids []topic.Partition) (map[topic.Partition]catalog.SourceEpochs, error)
	ExtentsFrom(ctx context.Context, id topic.Partition, offset int64) ([]catalog.Extent, error)
}
