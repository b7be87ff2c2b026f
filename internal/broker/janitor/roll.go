package janitor

// Rolling WAL files into packs
//
// A WAL file has a few batches of each of many partitions, so reading one partition's history from WAL files takes many
// requests, and the catalog needs a row for each of those pieces. So the janitor rewrites the records of many files
// as packs, in which each partition has one run.
//
// One pass goes like this:
//
//  1. It takes the oldest WAL files in the bucket, once there are enough of them or they are old enough.
//  2. The catalog groups their extents into a range for each partition.
//  3. Package repack reads each file once, uploads the packs, and has the catalog put their runs in the ranges' place.
//  4. The files are marked catalog.Swept, which says that a pass has visited them. Those that no extent
//     refers to any more become garbage.
//
// The catalog never points to a pack that is not wholly in the bucket. If the broker dies before the end of step 3,
// or another janitor gets there first, all that is left is a reserved pack, which is deleted as garbage.
//
// A visited file may have leftovers: records that an open transaction or a failure kept out of the pass, or those of
// partitions that another broker leads. Every later pass takes them along. A pass that is made only for
// leftovers takes no new files, so that it does not cut them into small packs before they are due.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
)

const (
	// A pass also begins at so many extents or files, which keeps the catalog and its snapshots small.
	extentsPerPass = 200_000
	filesPerPass   = 20_000
	// maxVisitedFiles bounds the files in which a pass looks for leftovers.
	maxVisitedFiles = 10 * filesPerPass
	// maxRollRest bounds the rest after finding that no pass is due.
	maxRollRest = 10 * time.Second
)

// A roller is what one pass leaves for the next.
type roller struct {
	lastPassAt    time.Time
	lastPassFiles map[int64]bool // by id
	// passWanted says that visited files have leftovers that can be rolled now.
	passWanted atomic.Bool

	unreadable unreadableExtents
}

// dueFiles are WAL files that no pass has visited, and that are to be rolled now.
type dueFiles struct {
	files []catalog.Object
	bytes int64
	// full says that they are all that one pass takes, so more may be due.
	full bool
	// waitingBytes is the size of these files and of the newer ones behind them.
	waitingBytes int64
}

// rollIfDue makes a pass if one is due.
func (j *Janitor) rollIfDue(ctx context.Context) error {
	r := &j.roller
	started := time.Now()
	due, err := j.findDueFiles(ctx)
	if err != nil {
		return err
	}
	visited, err := j.Catalog.NewestObjects(ctx, catalog.WAL, catalog.Swept, maxVisitedFiles)
	if err != nil {
		return err
	}

	j.recordBacklog(rollJob, r.backlog(due, visited))
	if allowed, err := j.Catalog.IsUpgraded(ctx); err != nil || !allowed {
		// Until the upgrade is complete, the records of this broker's partitions stay in their WAL files.
		return err
	}
	var failed itemFailures
	wanted := r.passWanted.Swap(false)
	if len(due.files) == 0 && !wanted && !j.areLeftoversDue(visited) {
		if err := deadline.Sleep(ctx, min(restFactor*time.Since(started), maxRollRest)); err != nil {
			return err
		}
		return r.outcome(&failed)
	}

	files := map[int64]bool{}
	for _, file := range slices.Concat(visited, due.files) {
		files[file.ID] = true
	}
	if err := j.rollFiles(ctx, files, due.bytes, &failed); err != nil {
		r.passWanted.Store(true)
		return err
	}
	r.lastPassAt = time.Now()
	r.lastPassFiles = files

	markErr := j.Catalog.SetState(ctx, catalog.Stored, catalog.Swept, due.files...)
	releaseErr := j.Catalog.ReleaseWAL(ctx)
	if err := errors.Join(markErr, releaseErr); err != nil {
		return err
	}
	if due.full && failed.count == 0 {
		return errors.Join(errAgain, r.outcome(&failed))
	}
	return r.outcome(&failed)
}

// outcome returns what a run of the job ends with. The last failure stays in the job's status for as
// long as the store holds a partition up. Damaged records do not keep it there: they have their own report.
func (r *roller) outcome(failed *itemFailures) error {
	if failed.count == 0 && r.unreadable.anyRefused() {
		return errWaiting
	}
	if failed.count > 0 {
		return failed
	}
	return nil
}

// backlog returns the bytes of the WAL files that are due, and of those that the last pass could not finish.
func (r *roller) backlog(due dueFiles, visited []catalog.Object) int64 {
	bytes := due.waitingBytes
	if r.passWanted.Load() {
		for _, file := range visited {
			bytes += file.Size
		}
	}
	return bytes
}

// findDueFiles returns the oldest files that no pass has visited, if there are enough to fill a pass or they have waited long enough.
func (j *Janitor) findDueFiles(ctx context.Context) (dueFiles, error) {
	files, err := j.Catalog.Objects(ctx, catalog.WAL, catalog.Stored, filesPerPass)
	if err != nil || len(files) == 0 {
		return dueFiles{}, err
	}
	// The order of ids is not that of age, because each broker reserves its ids ahead of time.
	slices.SortStableFunc(files, func(a, b catalog.Object) int { return cmp.Compare(a.Since, b.Since) })

	var waitingBytes, bytes, extents int64
	for _, file := range files {
		waitingBytes += file.Size
	}
	for i, file := range files {
		bytes += file.Size
		extents += file.Extents
		if bytes >= j.RollBytes || extents >= extentsPerPass || i+1 == filesPerPass {
			return dueFiles{files: files[:i+1], bytes: bytes, full: true, waitingBytes: waitingBytes}, nil
		}
	}
	if j.Catalog.Now().Sub(time.UnixMilli(files[0].Since)) < j.RollAge {
		return dueFiles{}, nil
	}
	return dueFiles{files: files, bytes: bytes, waitingBytes: waitingBytes}, nil
}

// areLeftoversDue reports whether the visited files call for a pass of their own.
func (j *Janitor) areLeftoversDue(visited []catalog.Object) bool {
	r := &j.roller
	switch {
	case len(visited) > 0 && time.Since(r.lastPassAt) >= j.RollAge:
		return true
	case j.Catalog.Shared():
		// A file that another broker's pass has visited still holds the records of this broker's partitions.
		return slices.ContainsFunc(visited, func(file catalog.Object) bool { return !r.lastPassFiles[file.ID] })
	default:
		return false
	}
}

// rollFiles rolls what it can of the files. A partition with an extent that cannot be read is rolled up to that extent.
func (j *Janitor) rollFiles(ctx context.Context, files map[int64]bool, dueBytes int64, failed *itemFailures) error {
	r := &j.roller
	started := time.Now()
	// The limits are twice what makes a pass due, which leaves room for leftovers.
	ranges, more, err := j.Catalog.RangesToRoll(ctx, catalog.RollQuery{
		Files:      files,
		MaxBytes:   2 * max(dueBytes, j.RollBytes),
		MaxExtents: 2 * extentsPerPass,
		Stops:      r.unreadable.stopOffsets(),
		Only:       j.Cluster.Leads,
	})
	if err != nil || len(ranges) == 0 {
		return err
	}
	copied, copyErr := j.packer.Copy(ctx, j.packer.NewRound(0), j.split(ranges))
	faults, err := j.currentFaults(ctx, copied.Faults)
	if err != nil {
		return errors.Join(copyErr, err)
	}
	r.unreadable.add(faults)
	for _, f := range joinAdjacent(faults) {
		j.reportFault(f, failed)
	}

	var bytes int64
	for _, result := range copied.Results {
		if result.Replaced {
			bytes += result.Size()
		} else {
			// Compaction or another janitor has taken a part of the range. The next pass gets the rest.
			more = true
		}
	}
	if more {
		r.passWanted.Store(true)
	}
	if bytes > 0 {
		took := time.Since(started).Round(time.Millisecond)
		j.Log.Info("rolled WAL files into packs", "files", copied.Objects, "packs", copied.Packs, "bytes", bytes, "took", took)
	}
	return cmp.Or(copyErr, firstUploadError(copied.Results))
}
