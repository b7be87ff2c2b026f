package recovery

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/datadir"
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

// Move copies a stopped broker's catalog to PostgreSQL, and then hands the bucket to the copy. Until that last step
// the data directory still owns the bucket, so a move that was interrupted can be run again.
func Move(
	ctx context.Context, data string, where location.Location, database *catalog.Database, log *slog.Logger,
) (*Moved, error) {
	if _, err := os.Stat(datadir.CatalogFile(data)); err != nil {
		return nil, fmt.Errorf("--data holds no catalog: %w", err)
	}
	dir, err := datadir.Open(data)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	from, err := catalog.OpenSQLite(ctx, dir.Catalog())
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
	preparing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	owned := ownership.NewBucket(bucket, log)
	if err := confirmOwner(preparing, from, identity, owned, log); err != nil {
		return nil, err
	}
	epochs, err := from.LeaderEpochs(ctx)
	if err != nil {
		return nil, err
	}

	to, err := catalog.OpenPostgres(preparing, database)
	if err != nil {
		return nil, err
	}
	defer to.Close()
	identity.Incarnation = topic.NewID().String()
	rows, err := from.MoveTo(ctx, to, identity)
	if err != nil {
		return nil, err
	}

	fencing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err = owned.WriteClusterFile(fencing, ownership.ClusterFile{
		Cluster:     identity.Cluster,
		Incarnation: identity.Incarnation,
		Postgres:    true,
		LeaderEpoch: epochs.Current,
	})
	return &Moved{Cluster: identity.Cluster, Catalog: database.String(), Rows: rows}, err
}

// confirmOwner fails unless a stopped broker's catalog owns the bucket.
// Otherwise, moving a copy of a data directory would take the bucket away from the original.
func confirmOwner(
	ctx context.Context, c *catalog.Catalog, identity catalog.Identity, bucket *ownership.Bucket, log *slog.Logger,
) error {
	if err := c.BeginOwnership(ctx); err != nil {
		return err
	}
	guard := ownership.NewGuard(ownership.Options{Bucket: bucket, Catalog: c, Identity: identity, Log: log})

	// The guard must run meanwhile, since it is what leaves a challenge if the catalog needs one.
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { guard.Run(ctx) })
	return guard.AwaitConfirmed(ctx)
}
