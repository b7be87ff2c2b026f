package broker

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/protocol"
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
	"github.com/yarder-project/yarder/internal/monitor"
)

// openSchemas chooses where tables and the console find records' schemas. It asks for none yet.
func (p *process) openSchemas(b *backend) {
	source := p.RemoteSchemas
	if source == nil {
		source = registry.NewSource(b.catalog)
	}
	p.schemas = schema.NewCache(source)
}

// serveRegistry opens the listener of --schema-registry, which has the TLS and the sign-in of --http.
func (p *process) serveRegistry(ctx context.Context, b *backend, server *protocol.Server) error {
	if p.Registry.Address == "" {
		return nil
	}
	handler := registry.NewHandler(registry.Options{
		Catalog:   b.catalog,
		ClusterID: b.clusterID,
		ReadOnly:  p.Attach != nil,
		Users:     server,
		Auth:      p.Console.Auth,
		Exposed:   p.Registry.Exposed,
		Hosts:     append([]string{p.self.Host}, p.Console.Hosts...),
		Log:       p.log,
		Metrics:   p.console.Registry,
	})
	address, stop, err := monitor.Listen(ctx, p.Registry.Address, p.Console.TLS, handler, p.log)
	if err != nil {
		return fmt.Errorf("--schema-registry: %w", err)
	}
	p.onClose(stop)
	p.log.Info("serving the schema registry", "registry", address.String(), "tls", p.Console.TLS != nil, "auth", p.Console.Auth)
	return nil
}
