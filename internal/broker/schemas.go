package broker

import (
	"github.com/yarder-project/yarder/internal/broker/registry"
	"github.com/yarder-project/yarder/internal/kafka/schema"
)

// openSchemas chooses where tables and the console find records' schemas. It asks for none yet.
func (p *process) openSchemas(b *backend) {
	source := p.RemoteSchemas
	if source == nil {
		source = registry.NewSource(b.catalog)
	}
	p.schemas = schema.NewCache(source)
}
