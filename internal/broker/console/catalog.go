package console

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what a Console needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	Shared() bool
	Damage() error
	Now() time.Time

	TopicTotals(ctx context.Context) (map[int64]catalog.TopicTotal, error)
	TopicUsage(ctx context.Context, of *topic.Topic) ([]catalog.Usage, error)
	SomePartitions(ctx context.Context, ids []topic.Partition) ([]catalog.Partition, error)
	Usage(ctx context.Context) ([]catalog.Usage, error)
	TableProgress(ctx context.Context, topics []*topic.Topic) ([]catalog.TableProgress, error)
	OpenTransactions(ctx context.Context) ([]catalog.OpenTransaction, error)

	Groups(ctx context.Context) ([]catalog.Group, error)
	PeekGroups(ctx context.Context, ids []string) (map[string]catalog.Group, error)
	Positions(ctx context.Context) ([]catalog.Position, error)
	GroupProgress(ctx context.Context, q catalog.GroupProgressQuery) ([]catalog.GroupProgress, error)

	SubjectSummaries(ctx context.Context) ([]catalog.SubjectSummary, error)
	Subject(ctx context.Context, name string) (catalog.Subject, error)
	SchemaOfVersion(ctx context.Context, subject string, version int) (catalog.Schema, error)
	VersionsOfSchema(ctx context.Context, id int) ([]catalog.SubjectVersion, error)

	// These are for resetting a group.
	PeekLease(ctx context.Context, id string) (lease catalog.Lease, hasMembers bool, err error)
	CommitOffsets(ctx context.Context, commit catalog.OffsetCommit) error
	ResetShares(ctx context.Context, id string, lease catalog.Lease, starts map[topic.Partition]int64) error
}
