package compaction

import (
	"context"
	"errors"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/repack"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// rewrite is the second phase of a pass. It replaces each partition's ranges, from its start to where its key map ends.
func (c *Compactor) rewrite(ctx context.Context, cleaners []*cleaner) error {
	if err := c.prepareFilters(ctx, cleaners); err != nil {
		return err
	}
	// Every pass joins the small runs that it meets, so its packs need no merging.
	round := c.Packer.NewRound(repack.FinalLevel)
	for {
		shares, err := c.nextShares(ctx, cleaners)
		if err != nil || len(shares) == 0 {
			return err
		}
		if err := c.rewriteStep(ctx, round, c.split(shares)); err != nil {
			return err
		}
	}
}

func (c *Compactor) prepareFilters(ctx context.Context, cleaners []*cleaner) error {
	ids := make([]topic.Partition, len(cleaners))
	for i, each := range cleaners {
		ids[i] = each.Partition
	}
	producers, err := c.Catalog.ProducersOfMany(ctx, ids)
	if err != nil {
		return err
	}
	for _, each := range cleaners {
		each.offset = 0
		each.end = each.keys.end
		each.filter = &filter{
			keys:            each.keys,
			cleanEnd:        each.CleanEnd,
			lastBatches:     newLastBatches(producers[each.Partition]),
			deleteRetention: each.Topic.Settings.Number(topic.DeleteRetentionMs, c.Defaults),
			unmarked:        map[int64]bool{},
			nextHorizon:     never,
		}
	}
	return nil
}

// split cuts the shares into the ranges that are replaced one by one.
func (c *Compactor) split(shares []share) (parts []share) {
	for _, s := range shares {
		if s.Base() < s.offset {
			// A merge has joined this extent to one that the filter has seen, and no batch may be shown to it twice.
			s.stopped = true
			continue
		}
		s.offset = s.End()
		for _, r := range c.Packer.Split(s.Range) {
			for _, part := range splitAroundLarge(r) {
				parts = append(parts, share{cleaner: s.cleaner, Range: part})
			}
		}
	}
	return parts
}

// splitAroundLarge gives each large run a range of its own, so that it can stay where it is if it loses nothing.
func splitAroundLarge(r *catalog.Range) (parts []*catalog.Range) {
	isLarge := func(e catalog.Extent) bool { return e.Kind == catalog.Pack && e.Size >= repack.LargeRun }
	first := 0
	for i := 1; i < len(r.Extents); i++ {
		if isLarge(r.Extents[i-1]) || isLarge(r.Extents[i]) {
			parts = append(parts, r.Slice(first, i))
			first = i
		}
	}
	return append(parts, r.Slice(first, len(r.Extents)))
}

func (c *Compactor) rewriteStep(ctx context.Context, round repack.Round, shares []share) error {
	loaded, err := c.load(ctx, shares)
	if err != nil {
		return err
	}
	defer loaded.Close()
	builder := c.Packer.NewBuilder(round)
	defer builder.Close()

	cleaners := map[topic.Partition]*cleaner{}
	for i, s := range shares {
		if s.stopped {
			continue
		}
		cleaners[s.Partition()] = s.cleaner
		s.filter.now = c.Catalog.Now().UnixMilli()
		s.filter.aborted = newAbortedRanges(s.Aborts)
		if s.keepIfUnchanged(loaded, i) {
			continue
		}
		if err := s.rebuild(builder, loaded, i); err != nil {
			s.fail(err)
			if err := builder.Skip(); err != nil {
				return err
			}
		}
	}

	results, err := builder.Commit(ctx)
	for _, result := range results {
		each := cleaners[result.Partition()]
		if result.Err != nil {
			each.fail(result.Err)
		}
		if !result.Replaced {
			each.stopped = true
		}
	}
	return err
}

var errChanged = errors.New("compaction changes the batch")

// keepIfUnchanged reports whether the share is one run of a pack that compaction would not change.
// If so, the filter has moved past it.
func (s share) keepIfUnchanged(loaded *repack.Loaded, i int) bool {
	if len(s.Extents) > 1 || s.Extents[0].Kind != catalog.Pack {
		return false
	}
	trial := s.filter.clone()
	var cleanBytes int64
	err := loaded.Batches(i, func(b batch.Batch) error {
		v, err := trial.judge(b, b.EndOffset() == s.End())
		if err == nil && v.changes() {
			return errChanged
		}
		cleanBytes += s.cleanSize(b)
		return err
	})
	if err != nil {
		// If this is a failure, rebuild will meet it too.
		return false
	}
	s.filter = trial
	s.cleanBytes += cleanBytes
	return true
}

// rebuild gives the builder what stays of the share, which is the i-th that was loaded.
func (s share) rebuild(builder *repack.Builder, loaded *repack.Loaded, i int) error {
	builder.Begin(s.Range, true)
	err := loaded.Batches(i, func(b batch.Batch) error {
		v, err := s.filter.judge(b, b.EndOffset() == s.End())
		if err != nil || v.dropped {
			return err
		}
		kept, err := v.records.Encode(v.horizon)
		if err != nil {
			return err
		}
		s.cleanBytes += s.cleanSize(kept)
		return builder.Append(kept)
	})
	if err != nil {
		return err
	}
	return builder.End()
}

// cleanSize returns the size of a batch that the key map covers, and 0 for one that is still dirty.
func (c *cleaner) cleanSize(b batch.Batch) int64 {
	if b.EndOffset() > c.keys.end {
		return 0
	}
	return b.Size()
}
