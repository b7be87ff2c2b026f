package migrate

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/migrate/carry"
)

// extras are the ACLs and the schemas, which are copied only if the operator asks.
type extras struct {
	// mu lets one copy run at a time.
	mu      sync.Mutex
	schemas *carry.Schemas
}

// extraCounts says how much has been copied. Each is nil if it was not asked for.
type extraCounts struct{ acls, schemas *int }

func (r *runner) copyExtras(ctx context.Context) (counts extraCounts, err error) {
	r.extras.mu.Lock()
	defer r.extras.mu.Unlock()
	var aclsErr, schemasErr error
	if r.settings.ACLs {
		counts.acls, aclsErr = r.copyACLs(ctx)
	}
	if r.secrets.Registry != nil {
		counts.schemas, schemasErr = r.copySchemas(ctx)
	}
	return counts, errors.Join(aclsErr, schemasErr)
}

func (r *runner) copyACLs(ctx context.Context) (*int, error) {
	count, changed, err := carry.ACLs(ctx, r.source.Client, r.stored.ID, r.Catalog, r.log)
	if changed {
		err = errors.Join(err, r.Server.Reload(ctx))
	}
	if err != nil {
		return &count, fmt.Errorf("copy the ACLs: %w", err)
	}
	return &count, nil
}

func (r *runner) copySchemas(ctx context.Context) (*int, error) {
	var count int
	var err error
	if r.extras.schemas == nil {
		r.extras.schemas, err = carry.NewSchemas(*r.secrets.Registry, r.Catalog)
	}
	if err == nil {
		count, err = r.extras.schemas.Copy(ctx)
	}
	if err != nil {
		return &count, fmt.Errorf("copy the schemas: %w", err)
	}
	return &count, nil
}

func (e *extras) close() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.schemas != nil {
		e.schemas.Close()
		e.schemas = nil
	}
}
