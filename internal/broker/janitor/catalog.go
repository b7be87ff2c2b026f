package janitor

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/compaction"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what the janitor needs from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time
	Shared() bool

	// The states of objects.
	Reserve(ctx context.Context, kind catalog.Kind, state catalog.State, n int, key func(i int, id int64) string) ([]catalog.Object, error)
	Objects(ctx context.Context, kind catalog.Kind, state catalog.State, limit int) ([]catalog.Object, error)
	NewestObjects(ctx context.Context, kind catalog.Kind, state catalog.State, limit int) ([]catalog.Object, error)
	SetState(ctx context.Context, from, to catalog.State, objects ...catalog.Object) error
	Discard(ctx context.Context, state catalog.State, objects ...catalog.Object) error

	// Putting records into packs.
	compaction.Catalog
	IsUpgraded(ctx context.Context) (bool, error)
	RangesToRoll(ctx context.Context, q catalog.RollQuery) (ranges []*catalog.Range, more bool, err error)
	PacksToMerge(ctx context.Context, limit int) ([]catalog.StoredPack, error)
	PacksToReclaim(ctx context.Context, minAge, maxAge time.Duration, limit int) ([]catalog.StoredPack, error)
	SegmentsToMerge(ctx context.Context, afterID, smallBytes int64, limit int) ([]catalog.Object, error)
	RangesIn(ctx context.Context, objects []int64, first, last topic.Partition) ([]*catalog.Range, error)
	Ranges(ctx context.Context, extents []catalog.Extent) ([]*catalog.Range, error)
	Replace(ctx context.Context, packs []catalog.WrittenPack, replacements []*catalog.Replacement) error
	InUse(ctx context.Context, extents []catalog.Extent) ([]bool, error)

	// Adopted segments.
	AdoptedStores(ctx context.Context) ([]catalog.AdoptedStore, error)
	AdoptedExtents(ctx context.Context, afterID int64, limit int) ([]catalog.Extent, error)
	CutAdopted(ctx context.Context, e catalog.Extent, cut catalog.Cut) (parts []catalog.Extent, err error)
	ForgetUnusedAdoptedStores(ctx context.Context, minAge time.Duration) error

	// Retention, and the expiry of transactions and producers.
	Expired(ctx context.Context, retention func(*topic.Topic) catalog.Retention) (offsets map[topic.Partition]int64, err error)
	DeleteRecords(ctx context.Context, deletions []*catalog.Deletion)
	PurgeDeletedTopics(ctx context.Context) error
	AbortOverdue(ctx context.Context) (aborted []string, err error)
	ExpireProducers(ctx context.Context, producers, transactionalIDs time.Duration) error

	// Garbage.
	TrimChanges(ctx context.Context, endedBefore int64) (nextEndedBefore int64, err error)
	ReleaseWAL(ctx context.Context) error
	Abandon(ctx context.Context, age time.Duration) error
	DeletableAfter(ctx context.Context, after catalog.Object, grace time.Duration, limit int) ([]catalog.Object, error)
	ForgetDeleted(ctx context.Context, objects ...catalog.Object) error
}

// Cluster is what the janitor needs from *cluster.Member: which of the work is this broker's.
type Cluster interface {
	// Coordinates reports whether this broker does a job for the whole cluster.
	Coordinates(job string) (held bool, term int64)
	// Leads reports whether this broker rolls, merges and compacts a partition.
	Leads(id topic.Partition) bool
}
