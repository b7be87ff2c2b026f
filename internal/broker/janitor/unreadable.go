package janitor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// storeTimeout is how long the store may keep a pass waiting for one object, before the pass goes on without it.
const storeTimeout = time.Minute

// A fault is an extent that could not be read from its WAL file.
type fault struct {
	catalog.Extent
	topic string
	cause error
}

// isDamage reports whether the records are missing or corrupt. Otherwise the store has only failed to hand them over.
func (f fault) isDamage() bool {
	class := store.ClassOf(f.cause)
	return class == store.Corrupt || class == store.NotFound
}

func (f fault) err() error {
	return fmt.Errorf("offsets %d to %d of %s-%d cannot be put into a segment: %w",
		f.Base, f.End-1, f.topic, f.Partition.Index(), f.cause)
}

// unreadableExtents has, for each partition that is held up, the first extent that cannot be read.
// Passes stop short of that extent, so it is never skipped. Another job, retryUnreadable, tries
// it alone from time to time, so a file that stays unreadable costs the passes nothing.
type unreadableExtents struct {
	mu      sync.Mutex
	faults  map[topic.Partition]fault
	retries backoff[topic.Partition]
}

// add takes the faults of one pass, which are in order of partition and offset.
func (u *unreadableExtents) add(faults []fault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.faults == nil {
		u.faults = map[topic.Partition]fault{}
	}
	for i, f := range faults {
		isFirstOfPartition := i == 0 || faults[i-1].Partition != f.Partition
		if isFirstOfPartition {
			u.faults[f.Partition] = f
			u.retries.fail(f.Partition)
		}
	}
}

// remove drops a fault. Its partition stays held up if a pass has found another fault in it meanwhile.
func (u *unreadableExtents) remove(f fault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.faults[f.Partition].Base == f.Base {
		delete(u.faults, f.Partition)
		u.retries.forget(f.Partition)
	}
}

// failAgain keeps a fault's latest cause, and delays its next try.
func (u *unreadableExtents) failAgain(f fault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.faults[f.Partition].Base == f.Base {
		u.faults[f.Partition] = f
		u.retries.fail(f.Partition)
	}
}

// anyRefused reports whether a partition is held up by something other than damage.
func (u *unreadableExtents) anyRefused() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, f := range u.faults {
		if !f.isDamage() {
			return true
		}
	}
	return false
}

// stopOffsets returns the offset at which each partition that is held up must stop.
func (u *unreadableExtents) stopOffsets() map[topic.Partition]int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	stops := make(map[topic.Partition]int64, len(u.faults))
	for id, f := range u.faults {
		stops[id] = f.Base
	}
	return stops
}

// due returns the faults that are to be tried again.
func (u *unreadableExtents) due() []fault {
	u.mu.Lock()
	defer u.mu.Unlock()
	var faults []fault
	for _, id := range u.retries.due() {
		if f, ok := u.faults[id]; ok {
			faults = append(faults, f)
		}
	}
	return faults
}

// splitFaults separates the faults that still matter from those whose records have since been deleted or put into a segment.
func (j *Janitor) splitFaults(ctx context.Context, faults []fault) (current, obsolete []fault, err error) {
	ids := make([]topic.Partition, len(faults))
	for i, f := range faults {
		ids[i] = f.Partition
	}
	partitions, err := j.Catalog.SomePartitions(ctx, ids)
	if err != nil {
		return nil, nil, err
	}

	segmentsEnd := map[topic.Partition]int64{}
	for _, p := range partitions {
		segmentsEnd[p.ID] = p.PackedEnd
	}
	for _, f := range faults {
		offset, exists := segmentsEnd[f.Partition]
		if exists && offset <= f.Base {
			current = append(current, f)
		} else {
			obsolete = append(obsolete, f)
		}
	}
	return current, obsolete, nil
}

// reportFaults reports the damage among a pass's faults, and adds the others to its failures.
func (j *Janitor) reportFaults(ctx context.Context, faults []fault, failed *itemFailures) error {
	// A file may simply have been deleted, after retention or another janitor was done with it.
	faults, _, err := j.splitFaults(ctx, faults)
	if err != nil {
		return err
	}
	for _, f := range joinAdjacent(faults) {
		if f.isDamage() {
			j.Damaged(f.err())
		} else {
			failed.add(f.err())
		}
	}
	return nil
}

// joinAdjacent makes one fault of consecutive offsets in one file, so that a lost file is reported once for each partition.
func joinAdjacent(faults []fault) []fault {
	var joined []fault
	for _, f := range faults {
		if len(joined) > 0 {
			last := &joined[len(joined)-1]
			if last.Partition == f.Partition && last.Object == f.Object && last.End == f.Base {
				last.End = f.End
				continue
			}
		}
		joined = append(joined, f)
	}
	return joined
}

// retryUnreadable lets the passes go on with a partition once the extent that held it up can be read, or has been deleted.
func (j *Janitor) retryUnreadable(ctx context.Context) error {
	var failed itemFailures
	due := j.rewriter.unreadable.due()
	if len(due) == 0 {
		return j.rewriter.unreadable.retries.outcome(&failed)
	}
	current, obsolete, err := j.splitFaults(ctx, due)
	if err != nil {
		return err
	}

	cleared := obsolete
	byFile := map[int64][]fault{}
	for _, f := range current {
		byFile[f.Object] = append(byFile[f.Object], f)
	}

	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(maxConcurrentFiles)
	for _, faults := range byFile {
		reads.Go(func() error {
			readable, err := j.retryFile(ctx, faults, &failed)
			mu.Lock()
			defer mu.Unlock()
			cleared = append(cleared, readable...)
			return err
		})
	}
	err = reads.Wait()

	// They are cleared together, so that one pass reads their files for all of them.
	for _, f := range cleared {
		j.rewriter.unreadable.remove(f)
	}
	if len(cleared) > 0 {
		j.rewriter.passWanted.Store(true)
		j.Log.Info("partitions that a WAL file held up are rolled again", "partitions", len(cleared))
	}
	return cmp.Or(err, j.rewriter.unreadable.retries.outcome(&failed))
}

// retryFile tries the faults of one file again, and returns those that can now be read.
func (j *Janitor) retryFile(ctx context.Context, faults []fault, failed *itemFailures) (readable []fault, err error) {
	slices.SortFunc(faults, func(a, b fault) int { return cmp.Compare(a.Position, b.Position) })
	extents := make([]catalog.Extent, len(faults))
	for i, f := range faults {
		extents[i] = f.Extent
	}

	err = j.scanFile(ctx, extents, func(i int, _ []byte, cause error) error {
		f := faults[i]
		if cause == nil {
			readable = append(readable, f)
			return nil
		}

		wasDamage := f.isDamage()
		f.cause = cause
		if f.isDamage() && !wasDamage {
			j.Damaged(f.err())
		}
		j.rewriter.unreadable.failAgain(f)
		failed.add(f.err())
		return nil
	})
	return readable, err
}

// scanFile reads extents of one WAL file, and visits each with its bytes or with whatever
// kept them from being read. It fails only when visit does, or when ctx ends.
func (j *Janitor) scanFile(ctx context.Context, extents []catalog.Extent, visit wal.Visitor) error {
	scanCtx, timeLimit := deadline.With(ctx, storeTimeout, fmt.Errorf("no progress within %s", storeTimeout))
	defer timeLimit.Stop()

	visited := 0
	var visitErr error
	err := panics.Catch(func() error {
		return j.Files.Scan(scanCtx, extents, func(i int, data []byte, damage error) error {
			timeLimit.Renew()
			visited = i + 1
			visitErr = visit(i, data, damage)
			return visitErr
		})
	})
	if err == nil || visitErr != nil || ctx.Err() != nil {
		return err
	}

	// The store has failed, so that is the cause for each extent that the scan did not reach.
	for i := visited; i < len(extents); i++ {
		if err := visit(i, nil, err); err != nil {
			return err
		}
	}
	return nil
}
