package compaction

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

const (
	// StepBytes bounds the records that a pass has in scratch files at a time, before and after it has filtered them.
	// Partitions share a pass while they fit in it together. A larger partition has a pass of its own, in several steps.
	StepBytes = 256 << 20

	maxPartitionsPerPass = 1000
	// A step takes up to maxExtentsPerStep extents, and of one partition up to maxExtentsPerPiece.
	maxExtentsPerStep  = 200_000
	maxExtentsPerPiece = 2000
)

// An Outcome says what a pass did to a partition. If it is not Finished and has no error, the partition
// changed under the pass, or the other partitions left no room for its keys. It is still due then.
type Outcome struct {
	Task
	Finished       bool
	RemovedRecords int64
	// Fault is the extent that could not be read, if that is the cause of Err.
	Fault *repack.Fault
	Err   error
}

// NextPass returns the first of the tasks, and those after it that can share a pass with it.
func NextPass(tasks []Task) []Task {
	var bytes int64
	for i, t := range tasks {
		bytes += t.Size
		if i > 0 && (bytes > StepBytes || i == maxPartitionsPerPass) {
			return tasks[:i]
		}
	}
	return tasks
}

// A cleaner is one partition's part in a pass.
type cleaner struct {
	Outcome
	// The phase that is under way goes on at offset, and ends at end.
	offset, end int64
	// stopped says that the partition has left the pass.
	stopped bool

	keys *keyMap
	// lastWrittenAt is the time of the last extent that the key map covers, if it does not cover all that are stable.
	lastWrittenAt int64

	filter     *filter
	cleanBytes int64
}

func (c *cleaner) isBusy() bool { return !c.stopped && c.offset < c.end }

func (c *cleaner) fail(err error) {
	c.stopped = true
	c.Err = fmt.Errorf("compact %s-%d: %w", c.Topic.Name, c.Partition.Index(), err)
}

// Compact makes one pass over the partitions that NextPass has chosen, and returns an outcome for each.
func (c *Compactor) Compact(ctx context.Context, tasks []Task) ([]Outcome, error) {
	cleaners := make([]*cleaner, len(tasks))
	for i, task := range tasks {
		cleaners[i] = &cleaner{Outcome: Outcome{Task: task}}
	}
	if err := c.mapKeys(ctx, cleaners); err != nil {
		return nil, err
	}
	if err := c.rewrite(ctx, cleaners); err != nil {
		return nil, err
	}

	var progress []catalog.CompactionProgress
	outcomes := make([]Outcome, len(cleaners))
	for i, each := range cleaners {
		if !each.stopped {
			each.Finished = true
			each.RemovedRecords = each.filter.removedRecords
			progress = append(progress, each.progress())
		}
		outcomes[i] = each.Outcome
	}
	return outcomes, c.Catalog.FinishCompactions(ctx, progress)
}

// progress returns the result of a finished pass.
func (c *cleaner) progress() catalog.CompactionProgress {
	progress := catalog.CompactionProgress{
		Partition:   c.Partition,
		CleanEnd:    c.keys.end,
		CleanBytes:  c.cleanBytes,
		NextHorizon: c.filter.nextHorizon,
	}
	if c.keys.end < c.StableEnd {
		// The first record that is still dirty was written no earlier than this.
		progress.DirtySince = max(c.DirtySince, c.lastWrittenAt)
	}
	return progress
}

// A share is the extents that a step takes of one partition.
type share struct {
	*cleaner
	*catalog.Range
}

// nextShares returns the next extents of each partition that has more to do in this phase.
func (c *Compactor) nextShares(ctx context.Context, cleaners []*cleaner) ([]share, error) {
	// An operator who takes compact out of a topic's cleanup.policy wants no more of its records removed.
	if err := c.refreshTopics(ctx); err != nil {
		return nil, err
	}
	var busy []*cleaner
	for _, each := range cleaners {
		if c.topics[each.Topic.Number] == nil {
			each.stopped = true
		}
		if each.isBusy() {
			busy = append(busy, each)
		}
	}
	if len(busy) == 0 {
		return nil, nil
	}

	queries := make([]catalog.PieceQuery, len(busy))
	for i, each := range busy {
		queries[i] = catalog.PieceQuery{
			Partition:  each.Partition,
			Offset:     each.offset,
			End:        each.end,
			MaxExtents: int64(min(maxExtentsPerPiece, maxExtentsPerStep/len(busy))),
			MaxBytes:   StepBytes,
		}
	}
	pieces, err := c.Catalog.Pieces(ctx, queries)
	if err != nil {
		return nil, err
	}
	var shares []share
	for i, piece := range pieces {
		if len(piece.Extents) == 0 {
			// The rest of the records have been deleted.
			busy[i].offset = busy[i].end
			continue
		}
		r := &catalog.Range{
			Extents:        piece.Extents,
			Topic:          busy[i].Topic,
			LogStartOffset: piece.State.LogStartOffset,
			Aborts:         piece.Aborts,
			SourceEpochs:   piece.SourceEpochs,
		}
		shares = append(shares, share{cleaner: busy[i], Range: r})
	}
	return shares, nil
}

// load fetches the shares' records. A partition with an extent that cannot be read leaves the pass.
func (c *Compactor) load(ctx context.Context, shares []share) (*repack.Loaded, error) {
	ranges := make([]*catalog.Range, len(shares))
	cleaners := map[topic.Partition]*cleaner{}
	for i, s := range shares {
		ranges[i] = s.Range
		cleaners[s.Partition()] = s.cleaner
	}
	loaded, err := c.Packer.Load(ctx, ranges)
	if err != nil {
		return nil, err
	}
	for _, fault := range loaded.Faults {
		if each := cleaners[fault.Partition]; !each.stopped {
			each.Fault = &fault
			each.fail(fault.Err())
		}
	}
	return loaded, nil
}

// mapKeys is the first phase of a pass. It fills each partition's key map from its dirty records.
func (c *Compactor) mapKeys(ctx context.Context, cleaners []*cleaner) error {
	for _, each := range cleaners {
		each.offset = max(each.CleanEnd, each.LogStartOffset)
		each.keys = newKeyMap(each.offset, 0)
		if each.takesDirty {
			each.end = each.StableEnd
		}
	}
	freeKeys := c.MaxKeys
	for {
		shares, err := c.nextShares(ctx, cleaners)
		if err != nil || len(shares) == 0 {
			return err
		}
		shares = withoutYoung(shares)
		loaded, err := c.load(ctx, shares)
		if err != nil {
			return err
		}
		for i, s := range shares {
			if !s.stopped {
				freeKeys -= s.mapKeys(loaded, i, freeKeys)
			}
		}
		loaded.Close()
	}
}

// withoutYoung ends each partition's first phase before its first extent that is too young to be compacted,
// or that has records which the topic's table lacks.
func withoutYoung(shares []share) (old []share) {
	for _, s := range shares {
		young := slices.IndexFunc(s.Extents, func(e catalog.Extent) bool { return e.WrittenAt > s.youngAfter || e.End > s.limit })
		if young >= 0 {
			s.end = s.Extents[young].Base
			s.Extents = s.Extents[:young]
		}
		if len(s.Extents) > 0 {
			old = append(old, s)
		}
	}
	return old
}

// mapKeys adds the keys of the share, which is the i-th that was loaded. It returns how many of freeKeys it took.
func (s share) mapKeys(loaded *repack.Loaded, i, freeKeys int) int {
	keysBefore := len(s.keys.last)
	s.keys.capacity = keysBefore + freeKeys
	aborted := newAbortedRanges(s.Aborts)
	err := loaded.Batches(i, func(b batch.Batch) error { return s.keys.add(b, aborted.contain(b)) })
	switch {
	case errors.Is(err, errMapFull):
		s.end = s.offset
		s.stopped = len(s.keys.last) == 0
	case err != nil:
		s.fail(err)
	default:
		s.offset = s.End()
		s.lastWrittenAt = s.Extents[len(s.Extents)-1].WrittenAt
	}
	return len(s.keys.last) - keysBefore
}
