package node

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/store/location"
	"github.com/yarder-project/yarder/internal/topic"
)

// Moved is the result of Move.
type Moved struct {
	Cluster string `json:"cluster"`
	Catalog string `json:"catalog"`
	Rows    int    `json:"rows"`
}

// Move copies a stopped broker's catalog to PostgreSQL, and then hands it the bucket. Until that last step, it can be run again.
func Move(ctx context.Context, data string, where location.Location, database *catalog.Database, log *slog.Logger) (*Moved, error) {
	if _, err := os.Stat((&dataDir{path: data}).catalog()); err != nil {
		return nil, fmt.Errorf("--data holds no catalog: %w", err)
	}
	dir, err := openDataDir(data)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	from, err := catalog.OpenSQLite(ctx, dir.catalog())
	if err != nil {
		return nil, err
	}
	defer from.Close()
	identity, err := from.Identity(ctx)
	if err != nil {
		return nil, err
	}
	bucket, err := where.Open(ctx, false)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	defer bucket.Close()
	patient, cancel := context.WithTimeout(ctx, restorePatience)
	defer cancel()
	if err := (&marker{Identity: identity, bucket: bucket, log: log}).check(patient); err != nil {
		return nil, err
	}
	to, err := catalog.OpenPostgres(patient, database)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	identity.Incarnation = topic.NewID().String()
	moved := &Moved{Cluster: identity.Cluster, Catalog: database.String()}
	if moved.Rows, err = from.MoveTo(ctx, to, identity); err != nil {
		return nil, err
	}
	patient, cancel = context.WithTimeout(ctx, restorePatience)
	defer cancel()
	return moved, writeMarker(patient, bucket, identity, true, log)
}
