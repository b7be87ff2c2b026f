package group

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what a Coordinator needs from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	PacksAllowed(ctx context.Context) (bool, error)
	Topics(ctx context.Context) ([]*topic.Topic, error)

	// Groups.
	Groups(ctx context.Context) ([]catalog.Group, error)
	CountGroups(ctx context.Context) (int64, error)
	TakeGroup(ctx context.Context, id string, lease *catalog.Lease) (catalog.Group, error)
	SaveGroup(ctx context.Context, g catalog.Group, lease catalog.Lease) error
	DeleteGroup(ctx context.Context, id string, lease catalog.Lease) error

	// Committed offsets.
	CommitOffsets(ctx context.Context, commit catalog.OffsetCommit) error
	DeleteOffsets(ctx context.Context, id string, partitions []topic.Partition) error
	ExpireOffsets(ctx context.Context, id string, lease catalog.Lease, retention time.Duration, inUse func(topic.Partition) bool) error

	// Share groups' start offsets.
	ResetShares(ctx context.Context, id string, lease catalog.Lease, starts map[topic.Partition]int64) error
	DeleteShares(ctx context.Context, id string, lease catalog.Lease, topics []*topic.Topic) (map[int64]bool, error)
}
