package broker

import (
	"context"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/migrate"
	"github.com/yarder-project/yarder/internal/broker/protocol"
)

// startMigrations starts this broker's share of the migrations. A drain stops that first, wherever it is:
// the next broker goes on from the catalog.
func (s *storage) startMigrations(work context.Context, server *protocol.Server) {
	service := migrate.New(work, migrate.Options{
		Catalog:         s.catalog,
		Cluster:         s.member,
		Server:          server,
		Packer:          s.janitor.Packer(),
		History:         s.history,
		Log:             s.log,
		MaxPartitions:   server.MaxPartitions,
		MaxRequestBytes: server.MaxRequestBytes,
		EnforcesACLs:    slices.ContainsFunc(server.Listeners, server.ChecksACLs),
	})
	s.stopMigrations = s.inBackground(work, service.Run)
	s.migrations = service.Statuses
	server.SetMigrations(service)
}
