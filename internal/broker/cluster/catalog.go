package cluster

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// Catalog is what a Member needs of a catalog.Catalog, which documents the methods.
type Catalog interface {
	Heartbeat(ctx context.Context, b catalog.Broker, left bool) (catalog.Registration, catalog.Membership, error)
	Membership(ctx context.Context) (catalog.Membership, error)
}
