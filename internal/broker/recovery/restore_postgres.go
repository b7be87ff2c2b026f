package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/cluster"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/wal"
)

// intoPostgres makes a database the bucket's owner. It keeps a catalog that is there already, unless the bucket has a newer one.
func (r *restore) intoPostgres(ctx context.Context) (*Report, error) {
	if err := r.readClusterFile(ctx); err != nil {
		return nil, err
	}

	opening, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	c, err := catalog.OpenPostgres(opening, r.Database)
	if err != nil {
		return nil, err
	}
	defer c.Close()

	hasBackup, err := r.checkCluster(ctx, c)
	if err != nil {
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

	scratch, err := os.MkdirTemp("", "yarder-restore-")
	if err != nil {
		return nil, fmt.Errorf("%w (set TMPDIR)", err)
	}
	defer os.RemoveAll(scratch)
	path := filepath.Join(scratch, "restored.sqlite")

	if hasBackup && !r.goesBack() {
		return r.fromNewerOf(ctx, c, path)
	}
	b, err := r.rebuild(ctx, path)
	if err != nil {
		return nil, err
	}
	defer b.discard()
	return r.install(ctx, b, c)
}

// fromNewerOf restores the backup, or the bucket's journal if that goes further.
func (r *restore) fromNewerOf(ctx context.Context, backup *catalog.Catalog, path string) (*Report, error) {
	status, err := backup.JournalStatus(ctx)
	if err != nil {
		return nil, err
	}
	if r.AsIs || r.journal.LastNumber() <= status.LastNumber {
		return r.fromBackup(ctx, backup, nil)
	}

	b, err := r.rebuild(ctx, path)
	if unreadable, ok := errors.AsType[*journal.UnreadableError](err); ok {
		return r.fromBackup(ctx, backup, unreadable.Problems)
	}
	if err != nil {
		return nil, err
	}
	defer b.discard()
	if b.state.Header.Number <= status.LastNumber {
		return r.fromBackup(ctx, backup, b.state.Problems)
	}
	return r.install(ctx, b, backup)
}

// install puts a rebuilt catalog in the place of whatever a database holds.
func (r *restore) install(ctx context.Context, b *rebuilt, database *catalog.Catalog) (*Report, error) {
	b.report.Catalog = r.Database.String()
	if r.DryRun {
		return b.report, nil
	}

	if err := b.catalog.Restore(ctx, b.restoration); err != nil {
		return nil, err
	}
	if err := r.takeOver(ctx, b.report); err != nil {
		return nil, err
	}
	r.log.Info("filling the database", "catalog", r.Database)
	_, err := b.catalog.Install(ctx, database, r.newFile.Identity())
	return b.report, err
}

// fromBackup makes a catalog that is already in the database the bucket's owner. problems are why the journal would not do.
func (r *restore) fromBackup(ctx context.Context, c *catalog.Catalog, problems []journal.Problem) (*Report, error) {
	use, err := c.LastUse(ctx, cluster.SessionTimeout)
	if err != nil {
		return nil, err
	}
	current, err := r.isCurrent(ctx, c)
	if err != nil {
		return nil, err
	}
	isNothingLost := use.Stopped && current

	report := r.newReport()
	report.Catalog = r.Database.String()
	report.AsOf = use.At
	report.Problems = append(report.Problems, problems...)
	restoration, err := r.survey(ctx, c, !r.AsIs && !isNothingLost, report)
	if err != nil {
		return nil, err
	}
	if isNothingLost {
		report.setNothingLost(r.oldFile.LeaderEpoch)
	}
	if r.DryRun {
		return report, nil
	}

	if err := r.takeOver(ctx, report); err != nil {
		return nil, err
	}
	if isNothingLost {
		return report, c.Relocate(ctx, r.newFile.Identity(), restoration.LastJournalNumber)
	}
	return report, c.Restore(ctx, restoration)
}

// checkCluster fails unless the database is empty, or holds a catalog of the cluster that the bucket belongs to.
func (r *restore) checkCluster(ctx context.Context, c *catalog.Catalog) (hasBackup bool, err error) {
	identity, err := c.Identity(ctx)
	switch {
	case err != nil:
		return false, err
	case identity.Cluster == r.oldFile.Cluster:
		return true, nil
	case identity.Claimed:
		return false, fmt.Errorf("%s is the catalog of cluster %s, and %s belongs to cluster %s; check --store and --catalog",
			r.Database, identity.Cluster, r.bucket.Name(), r.oldFile.Cluster)
	case r.AsIs:
		return false, fmt.Errorf("%s holds no cluster's catalog, so there is nothing for --as-is to take", r.Database)
	default:
		return false, nil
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
