package broker

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/location"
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
	owned := ownership.NewBucket(bucket, log)
	if err := confirmOwner(patient, from, identity, owned, log); err != nil {
		return nil, err
	}
	epochs, err := from.LeaderEpochs(ctx)
	if err != nil {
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
	return moved, owned.WriteClusterFile(patient, ownership.ClusterFile{
		Cluster: identity.Cluster, Incarnation: identity.Incarnation, Postgres: true, LeaderEpoch: epochs.Current,
	})
}

// confirmOwner fails unless a stopped broker's catalog owns the bucket. A copy of it must not take the bucket along.
func confirmOwner(ctx context.Context, c *catalog.Catalog, identity catalog.Identity, bucket *ownership.Bucket, log *slog.Logger) error {
	if err := c.BeginOwnership(ctx); err != nil {
		return err
	}
	guard := ownership.NewGuard(ownership.Options{Bucket: bucket, Catalog: c, Identity: identity, Log: log})
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { guard.Run(ctx) })
	return guard.AwaitConfirmed(ctx)
}
