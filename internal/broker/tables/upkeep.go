package tables

// What may delete a table's files
//
// deleteOrphans is the only code that does. Package snapshots finds the files that no snapshot refers to, and that no commit
// can refer to any more. They are deleted by the janitor's rules: once the journal in the bucket has had the table without
// them for the grace period, so that neither a restore nor a running query misses one, and while the catalog owns the bucket.
//
// The list is kept only in memory. A writer that starts finds the same files again, and waits anew.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/yarder-project/yarder/internal/broker/tables/snapshots"
	"github.com/yarder-project/yarder/internal/broker/tables/warehouse"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// maxSnapshots bounds the snapshots that are kept for their age, since every commit and every query reads their list.
	maxSnapshots = 1000
	// A search for orphans lists all of a table's files. It rests for restFactor times as long as that took.
	restFactor = 20
)

// A keptTable is a table that a writer keeps healthy.
type keptTable struct {
	name warehouse.Name
	// latest is the table as the writer last saw it. It is nil until it has been loaded, and after a failure.
	latest *warehouse.Table
	// isAbsent says that it was not there. Most topics never have a dead-letter table.
	isAbsent bool
	retryAt  time.Time

	// swept is the metadata file as of the last search for orphans.
	swept       string
	nextSweep   time.Time
	orphans     []string
	deletableAt time.Time
}

// keepUp does a step of upkeep for both tables, and reports whether more is due at once.
// A failure here holds up no records, so it is not the writer's.
func (w *writer) keepUp(ctx context.Context) (hasMore bool) {
	for _, kept := range []*keptTable{&w.records, &w.deadLetters} {
		if time.Now().Before(kept.retryAt) {
			continue
		}
		var hasMerged bool
		err := panics.Catch(func() (err error) {
			hasMerged, err = w.keepUpTable(ctx, kept)
			return err
		})
		switch {
		case ctx.Err() != nil:
			return false
		case errors.Is(err, warehouse.ErrConflict):
			kept.latest = nil
		case err != nil:
			kept.latest = nil
			kept.retryAt = time.Now().Add(min(w.Grace, maxFailurePause))
			w.gauges.upkeepFailures.Add(1)
			w.log.Warn("the table's upkeep failed; it will be tried again", "name", kept.name.Table, "cause", err)
		case hasMerged:
			hasMore = true
		}
	}
	return hasMore
}

func (w *writer) keepUpTable(ctx context.Context, kept *keptTable) (hasMerged bool, err error) {
	if kept.latest == nil && !kept.isAbsent {
		err = within(ctx, requestTimeout, func(ctx context.Context) (err error) {
			kept.latest, err = w.Warehouse.Catalog.Load(ctx, kept.name)
			return err
		})
		kept.isAbsent = errors.Is(err, warehouse.ErrNoSuchTable)
		if err != nil && !kept.isAbsent {
			return false, err
		}
	}
	if kept.latest == nil {
		return false, nil
	}
	kept.isAbsent = false

	before := kept.latest
	err = w.step(ctx, func(ctx context.Context) (err error) {
		if err := w.Owns(ctx); err != nil {
			return err
		}
		kept.latest, err = snapshots.Merge(ctx, w.snapshotOptions(w.log), before)
		return err
	})
	if err != nil {
		return false, fmt.Errorf("merge files: %w", err)
	}
	hasMerged = kept.latest != before
	return hasMerged, within(ctx, stepTimeout, func(ctx context.Context) error { return w.sweep(ctx, kept) })
}

// sweep deletes the orphans that were found a grace period ago, expires snapshots, and looks for new orphans.
func (w *writer) sweep(ctx context.Context, kept *keptTable) error {
	if time.Now().Before(kept.nextSweep) || w.Catalog.Now().Before(kept.deletableAt) {
		return nil
	}
	if err := w.deleteOrphans(ctx, kept); err != nil {
		return fmt.Errorf("delete files that are no longer used: %w", err)
	}
	if err := w.expireSnapshots(ctx, kept); err != nil {
		return fmt.Errorf("expire snapshots: %w", err)
	}
	if kept.latest.MetadataLocation == kept.swept {
		kept.nextSweep = time.Now().Add(w.Grace)
		return nil
	}

	started := time.Now()
	orphans, err := snapshots.Orphans(ctx, w.snapshotOptions(w.log), kept.latest)
	if err != nil {
		return fmt.Errorf("find files that are no longer used: %w", err)
	}
	kept.nextSweep = time.Now().Add(max(w.Grace, restFactor*time.Since(started)))
	if len(orphans) == 0 {
		kept.swept = kept.latest.MetadataLocation
		return nil
	}
	if err := w.Catalog.AwaitJournal(ctx); err != nil {
		return err
	}
	kept.orphans = orphans
	kept.deletableAt = w.Catalog.Now().Add(w.Grace)
	return nil
}

func (w *writer) deleteOrphans(ctx context.Context, kept *keptTable) error {
	if len(kept.orphans) == 0 {
		return nil
	}
	// Delete checks that the catalog owns the bucket.
	if err := w.Warehouse.Files.Delete(ctx, kept.orphans); err != nil {
		return err
	}
	kept.orphans = nil
	return nil
}

func (w *writer) expireSnapshots(ctx context.Context, kept *keptTable) (err error) {
	if !w.settings.ExpireSnapshots {
		return nil
	}
	olderThan := w.Catalog.Now().Add(-w.settings.SnapshotMaxAge)
	keep := w.settings.MinSnapshots
	recent := 0
	for _, snapshot := range kept.latest.Metadata.Snapshots() {
		if snapshot.TimestampMs >= olderThan.UnixMilli() {
			recent++
		}
	}
	if recent > maxSnapshots {
		olderThan = w.Catalog.Now()
		keep = max(keep, maxSnapshots)
	}
	kept.latest, err = snapshots.Expire(ctx, w.snapshotOptions(w.log), kept.latest, olderThan, keep)
	return err
}
