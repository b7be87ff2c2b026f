package adopt

import (
	"context"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/sequence"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// describe returns the import of some of the plan's ranges, into a partition whose high watermark is from.
func (p *plan) describe(ctx context.Context, ranges []archive.OffsetRange, from int64) (*catalog.Import, error) {
	last := ranges[len(ranges)-1]
	adopted := &catalog.Import{
		Partition: p.partition,
		From:      from,
		Start:     p.start,
		Extents:   make([]catalog.Extent, len(ranges)),
		Epochs:    slices.DeleteFunc(slices.Clone(p.history), func(e batch.Epoch) bool { return e.Start >= last.To }),
		After:     catalog.ImportPosition{End: last.To, LeaderEpoch: p.history.At(last.To - 1)},
	}

	indexes := make([]int, len(ranges))
	for i := range indexes {
		indexes[i] = i
	}
	aborts := make([][]batch.AbortedTransaction, len(ranges))
	err := archive.Each(ctx, p.store.Archive, "reading indexes", archive.RequestsAtOnce, indexes, func(ctx context.Context, i int) (err error) {
		adopted.Extents[i], err = p.extentOf(ctx, ranges[i])
		if err == nil {
			aborts[i], err = p.abortsIn(ctx, ranges[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	adopted.Aborts = slices.Concat(aborts...)

	producers, err := archive.ParseIndex(ctx, p.store.Archive, last.Segment, segment.ProducerSnapshot, batch.ParseProducerSnapshot)
	addProducers(adopted, producers)
	return adopted, err
}

// extentOf returns a range's extent. If that is only a part of its segment, its size is what the offset index
// gives, which may be a few batches too large.
func (p *plan) extentOf(ctx context.Context, r archive.OffsetRange) (catalog.Extent, error) {
	about := r.Segment.About
	e := catalog.Extent{
		Partition:    p.partition,
		Base:         r.From,
		End:          r.To,
		Key:          catalog.AdoptedKey(p.store.row.ID, r.Segment.String()),
		Size:         about.Size,
		MaxTimestamp: about.MaxTimestamp,
		WrittenAt:    about.Copied,
	}
	if r.From == about.Start && r.To == about.End {
		return e, nil
	}

	index, err := p.store.Reader.Index(ctx, p.store.Log, r.Segment.Name, segment.OffsetIndex)
	if ends, ok := batch.PositionPast(index, r.To-about.Start); ok {
		e.Size = ends
	}
	e.Size -= batch.PositionOf(index, r.From-about.Start)
	return e, err
}

// abortsIn returns the aborted transactions whose control batches are in a range, in their order.
func (p *plan) abortsIn(ctx context.Context, r archive.OffsetRange) ([]batch.AbortedTransaction, error) {
	if !r.Segment.About.HasAborts {
		return nil, nil
	}
	aborts, err := archive.ParseIndex(ctx, p.store.Archive, r.Segment, segment.TransactionIndex, batch.ParseAborts)
	isOutside := func(a batch.AbortedTransaction) bool { return a.Last < max(r.From, p.start) || a.Last >= r.To }
	return slices.Compact(slices.DeleteFunc(aborts, isOutside)), err
}

// addProducers gives an import the producers and the open transactions of the snapshot at its end.
func addProducers(adopted *catalog.Import, producers []batch.SnapshotProducer) {
	adopted.Producers = map[int64]*sequence.Producer{}
	adopted.After.Open = map[int64]catalog.SourceTransaction{}
	for _, each := range producers {
		state := &sequence.Producer{Known: true, Epoch: each.Epoch}
		if each.LastOffset >= 0 {
			state.Recent = []sequence.Receipt{{
				// Sequence numbers go on from 0 after math.MaxInt32.
				FirstSequence: (each.LastSequence - each.OffsetDelta) & math.MaxInt32,
				LastSequence:  each.LastSequence,
				Offset:        each.LastOffset - int64(each.OffsetDelta),
				Timestamp:     each.Timestamp,
			}}
		}
		adopted.Producers[each.ID] = state
		if each.TransactionStart >= 0 {
			adopted.After.Open[each.ID] = catalog.SourceTransaction{Epoch: each.Epoch, FirstOffset: each.TransactionStart}
		}
	}
}
