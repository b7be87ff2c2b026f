package janitor

// Rewriting WAL files as segments
//
// A WAL file mixes the batches of many partitions, so reading one partition's history from WAL files takes many
// requests, and retention can free none of a file until it can free all. So the janitor rewrites the records as
// segments in Kafka's format, each of one partition. The flags, the logs and the job's name call this "roll".
//
// One pass goes like this:
//
//  1. It takes the oldest WAL files in the bucket, once there are enough of them or they are old enough.
//  2. The catalog groups their extents into runs. A run is consecutive extents of one partition, and makes one segment.
//  3. Each file is read once, for all partitions, and the runs are laid out in a scratch file (scratch.go).
//  4. Each segment's key is reserved and the segment is uploaded. Then one transaction puts it in the place of
//     the run's extents (segments.go).
//  5. The files are marked catalog.Swept, which says that a pass has visited them. Those that no extent
//     refers to any more become garbage.
//
// The catalog never points to a segment that is not wholly in the bucket. Readers switch from the WAL file to
// the segment with the transaction of step 4, which is refused if the run no longer follows the partition's last
// segment. So if the broker dies before it, or another janitor gets there first, all that is left
// is a reserved segment that nothing refers to, which is deleted as garbage.
//
// A visited file may have leftovers: records that an open transaction or a failure kept out of the pass, or those of
// partitions that another broker leads. Every later pass takes them along. A pass that is made only for
// leftovers takes no new files, so that it does not cut them into small segments before they are due.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// maxSegmentBytes is the largest segment, and so the step in which retention frees space.
	maxSegmentBytes = 256 << 20
	// A pass also begins at so many extents or files, which keeps the catalog and its snapshots small.
	extentsPerPass = 200_000
	filesPerPass   = 20_000
	// maxVisitedFiles bounds the files in which a pass looks for leftovers.
	maxVisitedFiles = 10 * filesPerPass
	// maxRewriteRest bounds the rest after finding that no pass is due.
	maxRewriteRest = 10 * time.Second
)

// A rewriter is what one pass leaves for the next.
type rewriter struct {
	lastPassAt    time.Time
	lastPassFiles map[int64]bool // by id
	// passWanted says that visited files have leftovers that can be rewritten now.
	passWanted atomic.Bool

	unreadable   unreadableExtents
	writeBackoff backoff[topic.Partition] // the partitions whose segments could not be written
}

// dueFiles are WAL files that no pass has visited, and that are to be rewritten now.
type dueFiles struct {
	files []catalog.Object
	bytes int64
	// full says that they are all that one pass takes, so more may be due.
	full bool
}

// rewriteIfDue makes a pass if one is due.
func (j *Janitor) rewriteIfDue(ctx context.Context) error {
	r := &j.rewriter
	started := time.Now()
	due, err := j.findDueFiles(ctx)
	if err != nil {
		return err
	}
	visited, err := j.Catalog.NewestObjects(ctx, catalog.WAL, catalog.Swept, maxVisitedFiles)
	if err != nil {
		return err
	}

	var failed itemFailures
	wanted := r.passWanted.Swap(false)
	if len(due.files) == 0 && !wanted && !j.areLeftoversDue(visited) {
		if err := deadline.Sleep(ctx, min(restFactor*time.Since(started), maxRewriteRest)); err != nil {
			return err
		}
		return r.outcome(&failed)
	}

	files := map[int64]bool{}
	for _, file := range slices.Concat(visited, due.files) {
		files[file.ID] = true
	}
	if err := j.rewriteFiles(ctx, files, due.bytes, &failed); err != nil {
		r.passWanted.Store(true)
		return err
	}
	r.writeBackoff.finishPass(started)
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
func (r *rewriter) outcome(failed *itemFailures) error {
	if failed.count == 0 && r.unreadable.anyRefused() {
		return errWaiting
	}
	return r.writeBackoff.outcome(failed)
}

// findDueFiles returns the oldest files that no pass has visited, if there are enough to fill a pass or they have waited long enough.
func (j *Janitor) findDueFiles(ctx context.Context) (dueFiles, error) {
	files, err := j.Catalog.Objects(ctx, catalog.WAL, catalog.Stored, filesPerPass)
	if err != nil || len(files) == 0 {
		return dueFiles{}, err
	}
	// The order of ids is not that of age, because each broker reserves its ids ahead of time.
	slices.SortStableFunc(files, func(a, b catalog.Object) int { return cmp.Compare(a.Since, b.Since) })

	var bytes, extents int64
	for i, file := range files {
		bytes += file.Size
		extents += file.Extents
		if bytes >= j.RollBytes || extents >= extentsPerPass || i+1 == filesPerPass {
			return dueFiles{files: files[:i+1], bytes: bytes, full: true}, nil
		}
	}
	if j.Catalog.Now().Sub(time.UnixMilli(files[0].Since)) < j.RollAge {
		return dueFiles{}, nil
	}
	return dueFiles{files: files, bytes: bytes}, nil
}

// areLeftoversDue reports whether the visited files call for a pass of their own.
func (j *Janitor) areLeftoversDue(visited []catalog.Object) bool {
	r := &j.rewriter
	switch {
	case len(r.writeBackoff.due()) > 0:
		return true
	case len(visited) > 0 && time.Since(r.lastPassAt) >= j.RollAge:
		return true
	case j.Catalog.Shared():
		// A file that another broker's pass has visited still holds the records of this broker's partitions.
		return slices.ContainsFunc(visited, func(file catalog.Object) bool { return !r.lastPassFiles[file.ID] })
	default:
		return false
	}
}

// rewriteFiles rewrites what it can of the files. A partition that fails is added to failed, and is tried again later.
func (j *Janitor) rewriteFiles(ctx context.Context, files map[int64]bool, dueBytes int64, failed *itemFailures) error {
	r := &j.rewriter
	for {
		// The limits are twice what makes a pass due, which leaves room for leftovers.
		runs, more, err := j.Catalog.Runs(ctx, files, catalog.RunLimits{
			RunBytes: maxSegmentBytes,
			Bytes:    2 * max(dueBytes, j.RollBytes),
			Extents:  2 * extentsPerPass,
			Stops:    r.unreadable.stopOffsets(),
			Only:     func(id topic.Partition) bool { return j.Cluster.Leads(id) && !r.writeBackoff.waiting(id) },
		})
		if err != nil || len(runs) == 0 {
			return err
		}
		if more {
			r.passWanted.Store(true)
		}

		faults, err := j.rewriteRuns(ctx, runs, failed)
		r.unreadable.add(faults)
		if err != nil || len(faults) == 0 {
			return err
		}
		// Nothing has been written. The runs are chosen again, and this time stop short of what cannot be read.
		if err := j.reportFaults(ctx, faults, failed); err != nil {
			return err
		}
	}
}

// rewriteRuns writes a segment for each run. If some of their extents cannot be read, it writes none, and returns those extents.
func (j *Janitor) rewriteRuns(ctx context.Context, runs []*catalog.Run, failed *itemFailures) ([]fault, error) {
	started := time.Now()
	scratch, err := newScratchFile(j.Scratch)
	if err != nil {
		return nil, err
	}
	defer scratch.file.Close()
	if err := j.Owns(ctx); err != nil {
		return nil, err
	}

	faults, err := j.copyRuns(ctx, scratch, runs)
	if err != nil || len(faults) > 0 {
		return faults, err
	}

	written, err := j.writeSegments(ctx, scratch, runs, failed)
	if written > 0 {
		took := time.Since(started).Round(time.Millisecond)
		j.Log.Info("rolled WAL files into segments", "files", scratch.walFiles, "segments", written, "bytes", scratch.size, "took", took)
	}
	return nil, err
}
