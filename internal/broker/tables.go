package broker

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/tables"
)

// startTables starts writing this broker's share of the table topics. A drain stops that first, wherever it is:
// the next writer goes on from each table's last snapshot.
func (s *storage) startTables(work context.Context, server *protocol.Server) {
	options := tables.Options{
		Catalog:     s.catalog,
		Logs:        s.logs,
		Warehouse:   s.warehouse,
		Schemas:     s.schemas,
		Topics:      server.TableTopics,
		Coordinates: s.member.Coordinates,
		Owns:        s.guard.AwaitRecentlyConfirmed,
		Grace:       s.Janitor.Grace,
		Scratch:     s.dir.Scratch(),
		Metrics:     s.console.Registry,
		Log:         s.log,
	}
	s.stopTables = s.inBackground(work, func(ctx context.Context) { tables.Run(ctx, options) })
}
