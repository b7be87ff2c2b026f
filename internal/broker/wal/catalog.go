package wal

import (
	"context"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// Catalog is what the WAL needs from *catalog.Catalog, which documents the methods.
type Catalog interface {
	Now() time.Time

	// The states of WAL files.
	Reserve(ctx context.Context, kind catalog.Kind, state catalog.State, n int, key func(i int, id int64) string) ([]catalog.Object, error)
	Objects(ctx context.Context, kind catalog.Kind, state catalog.State, limit int) ([]catalog.Object, error)
	SetState(ctx context.Context, from, to catalog.State, objects ...catalog.Object) error
	Discard(ctx context.Context, state catalog.State, objects ...catalog.Object) error

	// Whose records a damaged file holds.
	ExtentsIn(ctx context.Context, file catalog.Object) ([]catalog.Extent, error)
	Topics(ctx context.Context) ([]*topic.Topic, error)
}
