package ownership

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// Catalog is what a Guard needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	Shared() bool
	Ownership(ctx context.Context) (catalog.Ownership, error)
	DrawToken(ctx context.Context, seen catalog.Ownership) (catalog.Token, error)
	RewriteToken(ctx context.Context, seen catalog.Ownership) error
	Inventory(ctx context.Context) ([]catalog.Object, error)
	SettleAdoption(ctx context.Context) error
	Changes() int64
	Suspend(cause error)
	Suspended() error
}
