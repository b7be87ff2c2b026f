package janitor

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// CleanupCatalog is the part of Catalog that retention and the deletion of garbage need.
type CleanupCatalog interface {
	Expired(ctx context.Context, retention func(*topic.Topic) catalog.Retention) (offsets map[topic.Partition]int64, err error)
	AdvanceLogStartOffset(ctx context.Context, id topic.Partition, offset int64) (logStartOffset int64, err error)
	DeleteRecords(ctx context.Context, deletions []*catalog.Deletion)
	PurgeDeletedTopics(ctx context.Context) error

	ReleaseWAL(ctx context.Context) error
	Abandon(ctx context.Context, age time.Duration) error
	DeletableAfter(ctx context.Context, after catalog.Object, grace time.Duration, limit int) ([]catalog.Object, error)
	ForgetDeleted(ctx context.Context, objects ...catalog.Object) error
	Unpin(ctx context.Context, snapshot catalog.Object) error
}
