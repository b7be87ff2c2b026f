package recovery

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/broker/ownership"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/location"
)

// requestTimeout is how long a restore or a move keeps trying one request to a store or a database that fails.
const requestTimeout = time.Minute

// RestoreOptions say what to restore.
type RestoreOptions struct {
	Store location.Location
	// Database is to become a cluster's catalog. It is empty, or holds a backup or a copy. If it is nil, Data is made instead.
	Database *catalog.Database
	Data     string
	// Snapshot is the key of a snapshot to restore as it is. If it is empty, the newest state is restored.
	Snapshot string
	// At, if set, is a time to go back to. Nothing that came after it is restored.
	At time.Time
	// AsIs takes the backup in Database as it is, though the bucket may have a newer state.
	AsIs bool
	// Force takes the bucket from an owner that is running.
	Force bool
	// DryRun only reports. It changes neither the bucket nor what the catalog holds.
	DryRun bool
}

// goesBack reports whether an earlier state of the journal is wanted, and not all that the bucket has.
func (o RestoreOptions) goesBack() bool { return o.Snapshot != "" || !o.At.IsZero() }

// A restore is the state of one call of Restore.
type restore struct {
	RestoreOptions
	log       *slog.Logger
	bucket    store.Bucket
	ownership *ownership.Bucket
	retrier   *retry.Retrier

	// oldFile is the cluster file as it was found, and newFile is the one that hands the bucket to the restored catalog.
	oldFile ownership.ClusterFile
	newFile ownership.ClusterFile
	listing []store.Info
	journal *journal.Source
}

// Restore makes a catalog the owner of a bucket, and reports what has been lost.
func Restore(ctx context.Context, opts RestoreOptions, log *slog.Logger) (*Report, error) {
	if opts.Force && !opts.DryRun {
		// Force fences the owner before anything is read. A mistyped key or a damaged snapshot must not cost it the bucket.
		rehearsal := opts
		rehearsal.DryRun = true
		if _, err := Restore(ctx, rehearsal, log); err != nil {
			return nil, err
		}
	}

	bucket, err := opts.Store.Open(ctx, false)
	if err != nil {
		return nil, fmt.Errorf("--store: %w", err)
	}
	defer bucket.Close()

	r := &restore{
		RestoreOptions: opts,
		log:            log,
		bucket:         bucket,
		ownership:      ownership.NewBucket(bucket, log),
		retrier:        retry.New(retry.Policy{Idle: requestTimeout}),
	}
	if opts.Database != nil {
		return r.intoPostgres(ctx)
	}
	return r.intoDataDir(ctx)
}

func (r *restore) readClusterFile(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	file, err := r.ownership.ReadClusterFile(ctx)
	if err != nil {
		return err
	}
	if file == nil {
		return fmt.Errorf("%s has no %s, so no broker has used it; check --store", r.bucket.Name(), ownership.ClusterFileKey)
	}

	r.oldFile = *file
	r.newFile = *file
	r.newFile.Incarnation = topic.NewID().String()
	return nil
}

// excludeOwner returns once no owner writes to the bucket or deletes from it, so that a listing stays true.
func (r *restore) excludeOwner(ctx context.Context) error {
	if r.DryRun {
		return nil
	}
	r.log.Info("asking whether a broker of the cluster is running", "waiting", ownership.Silence)
	asking, cancel := context.WithTimeout(ctx, ownership.Silence+requestTimeout)
	defer cancel()
	running, err := r.ownership.OwnerIsRunning(asking, r.oldFile)
	if err != nil || !running {
		return err
	}

	if !r.Force {
		return fmt.Errorf("cluster %s is running on %s, and nothing was changed; stop its brokers first, "+
			"or add --dry-run to rehearse, or --force to take the bucket from them", r.oldFile.Cluster, r.bucket.Name())
	}
	if err := r.fence(ctx); err != nil {
		return err
	}
	r.log.Warn("took the bucket from brokers that are running; their last writes must end first", "waiting", ownership.FenceWait)
	return deadline.Sleep(ctx, ownership.FenceWait)
}

// takeOver is fence for a restore that is ready to put its catalog in place. The bucket
// is taken over first, so that the restore can be run again after a crash in between.
func (r *restore) takeOver(ctx context.Context, report *Report) error {
	r.newFile.Postgres = r.Database != nil
	r.newFile.LeaderEpoch = report.LeaderEpoch
	return r.fence(ctx)
}

// fence hands the bucket to the restored catalog, so that every other is refused from now on.
func (r *restore) fence(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return r.ownership.WriteClusterFile(ctx, r.newFile)
}

func (r *restore) list(ctx context.Context) (err error) {
	r.log.Info("listing the bucket")
	r.listing, err = r.retrier.List(ctx, r.log, r.bucket, "")
	r.journal = journal.NewSource(r.bucket, r.retrier, r.listing, r.oldFile.Postgres, r.log)
	return err
}
