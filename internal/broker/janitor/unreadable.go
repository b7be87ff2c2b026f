package janitor

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// unreadableExtents has, for each partition that is held up, the first extent that cannot be read.
// Passes stop short of that extent, so it is never skipped. Another job, retryUnreadable, tries
// it alone from time to time, so a file that stays unreadable costs the passes nothing.
type unreadableExtents struct {
	mu      sync.Mutex
	faults  map[topic.Partition]repack.Fault
	retries backoff[topic.Partition]
}

// add takes the faults of one pass, which are in order of partition and offset.
func (u *unreadableExtents) add(faults []repack.Fault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.faults == nil {
		u.faults = map[topic.Partition]repack.Fault{}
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
func (u *unreadableExtents) remove(f repack.Fault) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.faults[f.Partition].Base == f.Base {
		delete(u.faults, f.Partition)
		u.retries.forget(f.Partition)
	}
}

// failAgain keeps a fault's latest cause, and delays its next try.
func (u *unreadableExtents) failAgain(f repack.Fault) {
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
		if !f.IsDamage() {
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
func (u *unreadableExtents) due() []repack.Fault {
	u.mu.Lock()
	defer u.mu.Unlock()
	var faults []repack.Fault
	for _, id := range u.retries.due() {
		if f, ok := u.faults[id]; ok {
			faults = append(faults, f)
		}
	}
	return faults
}

// retryUnreadable lets the passes go on with a partition once the extent that held it up can be read, or has been deleted.
func (j *Janitor) retryUnreadable(ctx context.Context) error {
	unreadable := &j.roller.unreadable
	var failed itemFailures
	due := unreadable.due()
	if len(due) == 0 {
		return unreadable.retries.outcome(&failed)
	}
	causes, err := j.reread(ctx, due)
	if err != nil {
		return err
	}

	cleared := 0
	for _, f := range due {
		wasDamage := f.IsDamage()
		f.Cause = causes[f.Partition]
		if f.Cause == nil {
			unreadable.remove(f)
			cleared++
			continue
		}
		if f.IsDamage() && !wasDamage {
			j.Damaged(f.Err())
		}
		unreadable.failAgain(f)
		failed.add(f.Err())
	}
	if cleared > 0 {
		j.roller.passWanted.Store(true)
		j.Log.Info("partitions that a WAL file held up are rolled again", "partitions", cleared)
	}
	return unreadable.retries.outcome(&failed)
}

// reread reads the faults' extents, as far as they are still in use, and returns why some of them failed again.
func (j *Janitor) reread(ctx context.Context, faults []repack.Fault) (causes map[topic.Partition]error, err error) {
	current, err := j.currentFaults(ctx, faults)
	if err != nil {
		return nil, err
	}
	extents := make([]catalog.Extent, len(current))
	for i, f := range current {
		extents[i] = f.Extent
	}
	slices.SortFunc(extents, func(a, b catalog.Extent) int { return cmp.Compare(a.Partition, b.Partition) })
	ranges, err := j.Catalog.Ranges(ctx, extents)
	if err != nil {
		return nil, err
	}
	loaded, err := j.packer.Load(ctx, ranges)
	if err != nil {
		return nil, err
	}
	defer loaded.Close()

	causes = map[topic.Partition]error{}
	for _, f := range loaded.Faults {
		causes[f.Partition] = f.Cause
	}
	return causes, nil
}
