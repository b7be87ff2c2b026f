package console

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// Catalog is what a Console needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	Shared() bool
	Damage() error
	Positions(ctx context.Context) ([]catalog.Position, error)
}
