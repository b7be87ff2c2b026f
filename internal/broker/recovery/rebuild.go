package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
)

const (
	// maxStepsBack bounds the search for a state that a copy of the bucket has whole.
	maxStepsBack = 16
	// stepBackMargin allows for the difference between a broker's reading of the catalog's clock and the database's own.
	stepBackMargin = 100 * time.Millisecond
)

// A rebuilt is a catalog that has been made from the bucket's journal, in a SQLite file. Its restoration has yet to be applied.
type rebuilt struct {
	catalog     *catalog.Catalog
	path        string
	state       journal.State
	restoration catalog.Restoration
	report      *Report
}

// discard ignores errors, since the file is scratch.
func (b *rebuilt) discard() { _ = journal.Discard(b.catalog, b.path) }

// rebuild makes the newest state of the catalog, or the one that was asked for, in a new file.
func (r *restore) rebuild(ctx context.Context, path string) (*rebuilt, error) {
	newest, err := r.rebuildAt(ctx, path, journal.Target{Snapshot: r.Snapshot, At: r.At})
	if err != nil {
		return nil, err
	}
	isCopy := newest.state.Header.Store != "" && newest.state.Header.Store != r.bucket.Name()
	if !isCopy || r.goesBack() || len(newest.report.Missing) == 0 {
		return newest, nil
	}

	whole, err := r.findWholeState(ctx, newest)
	if err == nil && whole == nil {
		return newest, nil
	}
	newest.discard()
	return whole, err
}

// findWholeState is for a bucket that replication has filled, where the journal may have overtaken the objects that it names.
// A log with holes stops its consumers, so an earlier state is better. The later WAL files then give what they can.
// It returns nil if the journal has no state that is whole.
func (r *restore) findWholeState(ctx context.Context, newest *rebuilt) (*rebuilt, error) {
	notCopied := slices.Clone(newest.report.Missing)
	at, err := beforeMissingObjects(ctx, newest)
	for step := 0; err == nil && step < maxStepsBack; step++ {
		r.log.Info("some objects have not been copied to this bucket; trying an earlier state", "at", at)
		var earlier *rebuilt
		earlier, err = r.rebuildAt(ctx, newest.path+".earlier", journal.Target{At: at})
		if err != nil {
			break
		}
		if len(earlier.report.Missing) == 0 {
			slices.Sort(notCopied)
			earlier.report.NotCopied = slices.Compact(notCopied)
			return earlier, nil
		}
		notCopied = append(notCopied, earlier.report.Missing...)
		at, err = beforeMissingObjects(ctx, earlier)
		earlier.discard()
	}

	if _, isUnreadable := errors.AsType[*journal.UnreadableError](err); isUnreadable || errors.Is(err, journal.ErrTooEarly) {
		return nil, nil
	}
	return nil, err
}

// beforeMissingObjects returns a time at which the catalog used none of the objects that it now misses.
func beforeMissingObjects(ctx context.Context, b *rebuilt) (time.Time, error) {
	objects, err := b.catalog.Inventory(ctx)
	earliest := b.state.Header.LastChange
	for _, o := range objects {
		if _, isMissing := slices.BinarySearch(b.report.Missing, o.Key); isMissing {
			earliest = min(earliest, o.Since)
		}
	}
	return time.UnixMilli(earliest).Add(-stepBackMargin), err
}

func (r *restore) rebuildAt(ctx context.Context, path string, target journal.Target) (*rebuilt, error) {
	c, state, err := r.journal.Load(ctx, path, target)
	if err != nil {
		return nil, err
	}

	b := &rebuilt{catalog: c, path: path, state: state, report: r.newReport()}
	b.report.Snapshot = state.Snapshot.Key
	b.report.JournalFiles = state.Files
	b.report.Problems = append(b.report.Problems, state.Problems...)
	if state.Snapshot.Key != "" {
		b.report.AsOf = time.UnixMilli(state.Header.Time).UTC()
	}

	err = r.checkRebuiltCluster(ctx, b)
	if err == nil {
		b.restoration, err = r.survey(ctx, c, !r.goesBack(), b.report)
	}
	if err == nil {
		err = r.checkEnoughToRebuild(b.report)
	}
	if err != nil {
		b.discard()
		return nil, err
	}
	return b, nil
}

func (r *restore) checkRebuiltCluster(ctx context.Context, b *rebuilt) error {
	cluster := b.state.Header.Cluster
	if b.state.Snapshot.IsVersion1 {
		identity, err := b.catalog.Identity(ctx)
		if err != nil {
			return err
		}
		cluster = identity.Cluster
	}
	if b.state.Snapshot.Key != "" && cluster != r.oldFile.Cluster {
		return fmt.Errorf("%s is of cluster %s, and the bucket belongs to %s", b.state.Snapshot.Key, cluster, r.oldFile.Cluster)
	}
	return nil
}

// checkEnoughToRebuild refuses to make an empty catalog for a cluster that has records and no journal, as one of an earlier release has.
// A cluster that was lost in its first seconds has no journal either, but its WAL files say all that there is.
func (r *restore) checkEnoughToRebuild(report *Report) error {
	hasUnrestoredRecords := report.LaterWALFiles > 0 || report.LaterSegments > 0 || len(report.LaterTopics) > 0
	if r.oldFile.Postgres && r.journal.IsEmpty() && hasUnrestoredRecords {
		return fmt.Errorf("the catalog of %s is in PostgreSQL, and the bucket has no snapshot of it; "+
			"load a backup into a new database, and name that with --catalog", r.bucket.Name())
	}
	return nil
}
