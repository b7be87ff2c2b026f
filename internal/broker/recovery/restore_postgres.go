package recovery

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/wal"
)

// intoPostgres makes a catalog that is already in the database the bucket's owner.
func (r *restore) intoPostgres(ctx context.Context) (*Report, error) {
	if err := r.readClusterFile(ctx); err != nil {
		return nil, err
	}
	if !r.oldFile.Postgres {
		return nil, fmt.Errorf("the catalog of %s is in a data directory; restore it with --data and no --catalog", r.bucket.Name())
	}

	opening, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c, err := catalog.OpenPostgres(opening, r.Database)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	if err := r.checkCluster(ctx, c); err != nil {
		return nil, err
	}
	if err := r.checkNoBrokers(ctx, c); err != nil {
		return nil, err
	}
	if err := r.excludeOwner(ctx); err != nil {
		return nil, err
	}
	if err := r.list(ctx); err != nil {
		return nil, err
	}

	report := r.newReport()
	report.Catalog = r.Database.String()
	restoration, err := r.survey(ctx, c, report)
	if err != nil {
		return nil, err
	}
	use, err := c.LastUse(ctx, cluster.SessionTimeout)
	if err != nil {
		return nil, err
	}
	report.AsOf = use.At
	current, err := r.isCurrent(ctx, c)
	if err != nil {
		return nil, err
	}
	if use.Stopped && current {
		report.setNothingLost(r.oldFile.LeaderEpoch)
	}
	if r.DryRun {
		return report, nil
	}

	// The bucket is taken over first, so that the restore can be run again after a crash in between.
	r.newFile.LeaderEpoch = report.LeaderEpoch
	if err := r.fence(ctx); err != nil {
		return nil, err
	}
	if report.NothingLost {
		return report, c.Relocate(ctx, r.newFile.Identity())
	}
	return report, c.Restore(ctx, restoration)
}

// checkCluster fails unless the catalog is of the cluster that the bucket belongs to.
func (r *restore) checkCluster(ctx context.Context, c *catalog.Catalog) error {
	identity, err := c.Identity(ctx)
	switch {
	case err != nil:
		return err
	case identity.Cluster == r.oldFile.Cluster:
		return nil
	case identity.Claimed:
		return fmt.Errorf("%s is the catalog of cluster %s, and %s belongs to cluster %s; check --store and --catalog",
			r.Database, identity.Cluster, r.bucket.Name(), r.oldFile.Cluster)
	default:
		return fmt.Errorf("%s holds no cluster's catalog, and the bucket has no snapshot of one; "+
			"load a backup into a new database, and name that", r.Database)
	}
}

// checkNoBrokers refuses to change a catalog under the brokers that have it open, whether or not it is the owner.
func (r *restore) checkNoBrokers(ctx context.Context, c *catalog.Catalog) error {
	connected, err := c.HasConnectedBrokers(ctx)
	if err != nil || !connected || r.DryRun {
		return err
	}
	return fmt.Errorf("brokers of cluster %s are running on %s, and nothing was changed; stop them first",
		r.oldFile.Cluster, r.Database)
}

// isCurrent reports whether the bucket shows no sign of a commit that the catalog lacks.
func (r *restore) isCurrent(ctx context.Context, c *catalog.Catalog) (bool, error) {
	recorded, err := c.Ownership(ctx)
	if err != nil {
		return false, err
	}
	lastID, err := c.LastObjectID(ctx)
	if err != nil {
		return false, err
	}

	// Brokers that were killed within moments of their start have left WAL files, but no token.
	for _, info := range r.listing {
		if id, ok := wal.ParseKey(info.Key); ok && id > lastID {
			return false, nil
		}
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return r.ownership.IsCurrent(ctx, r.oldFile, recorded)
}
