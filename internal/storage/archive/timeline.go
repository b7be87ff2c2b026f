package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// ErrGap means that no segment holds some offsets.
var ErrGap = errors.New("no segment in the bucket holds them")

// An OffsetRange is the offsets from From up to, and without, To, and the segment that they are read from.
type OffsetRange struct {
	From, To int64
	Segment  *Segment // nil if they cannot be read, and then Err says why
	Err      error
}

// A Timeline is a partition's log as its newest leader had it.
//
// The segments in a bucket are not simply the log. Each leader closes segments at offsets of its own, so those of
// different leaders overlap. After an unclean election, some hold records that the new leader truncated, at offsets that
// it then gave to other records. Kafka tells them apart by leader epochs, and so does a Timeline: it takes the epoch
// history from the newest segment, and uses each segment only as far as its own epochs agree with that history.
type Timeline struct {
	Ranges  []OffsetRange // Each begins where the one before it ends.
	History batch.EpochHistory

	LogStartOffset int64
	// LastStableOffset is where the first transaction begins whose outcome is not in the bucket, or else the HighWatermark.
	LastStableOffset int64
	HighWatermark    int64

	// SkipGaps makes reads pass over the ranges that have no segment.
	SkipGaps bool

	archive *Archive
	name    string
}

// Timeline works out a partition's log.
func (a *Archive) Timeline(ctx context.Context, p *Partition) (t *Timeline, err error) {
	t = &Timeline{archive: a, name: p.String()}
	if newest := p.newestRun(); newest != nil {
		t.choosePackedRanges(p, newest)
	} else {
		t.History, err = a.epochHistory(ctx, p)
		if err != nil {
			return nil, err
		}
		t.Ranges = t.chooseRanges(p.Segments)
	}
	if len(t.Ranges) == 0 {
		return t, nil
	}
	t.LogStartOffset = t.Ranges[0].From
	t.HighWatermark = t.Ranges[len(t.Ranges)-1].To
	t.LastStableOffset, err = t.findLastStableOffset(ctx)
	return t, err
}

// epochHistory returns the leader epochs as the partition's newest segment has them.
func (a *Archive) epochHistory(ctx context.Context, p *Partition) (batch.EpochHistory, error) {
	var newest *Segment
	for _, s := range p.Segments {
		if s.About != nil && (newest == nil || compareRecency(s, newest) > 0) {
			newest = s
		}
	}
	if newest == nil {
		return batch.OneEpoch, nil
	}
	history, err := ParseIndex(ctx, a, newest, segment.LeaderEpochIndex, batch.ParseHistory)
	if IsDamage(err) {
		// The manifest has the end of the same history: the epochs of the segment's own offsets.
		return newest.About.Epochs, nil
	}
	return history, err
}

// compareRecency is positive if a is the newer: by leader epoch, then by last offset, then by the time of the copy.
func compareRecency(a, b *Segment) int {
	return cmp.Or(
		cmp.Compare(a.About.Epochs.Current(), b.About.Epochs.Current()),
		cmp.Compare(a.About.End, b.About.End),
		cmp.Compare(a.About.Copied, b.About.Copied),
	)
}

func (t *Timeline) findLastStableOffset(ctx context.Context) (int64, error) {
	lastReadable := len(t.Ranges) - 1
	for lastReadable > 0 && t.Ranges[lastReadable].Segment == nil {
		lastReadable--
	}
	txns, err := t.transactionsIn(ctx, lastReadable)
	if IsDamage(err) || lastReadable < len(t.Ranges)-1 {
		// A reader of committed records is to meet the damage as any other does, and not to stop short of it in silence.
		return t.HighWatermark, nil
	}
	return max(t.LogStartOffset, txns.decidedUpTo), err
}

// ParseIndex returns what parse makes of one of a segment's indexes. A segment with no transaction index has an empty one.
func ParseIndex[T any](ctx context.Context, a *Archive, s *Segment, index segment.Index, parse func([]byte) (T, error)) (T, error) {
	data, err := a.Reader.Index(ctx, a.Log, s.Name, index)
	if err != nil && !errors.Is(err, segment.ErrNoIndex) {
		var none T
		return none, err
	}
	value, err := parse(data)
	if err != nil {
		return value, store.Errorf(store.Corrupt, "%s: damaged: the %s index: %w", s.Indexes(), index, err)
	}
	return value, nil
}

// DivergenceOffset returns the offset from which a segment no longer holds what the history's leaders wrote,
// or the segment's end if it agrees with the history throughout.
func DivergenceOffset(about *segment.Description, history batch.EpochHistory) int64 {
	for i, epoch := range about.Epochs {
		endInSegment := about.End
		if i+1 < len(about.Epochs) {
			endInSegment = about.Epochs[i+1].Start
		}
		number, endInHistory := history.EndOf(epoch.Number, math.MaxInt64)
		if number != epoch.Number {
			// The history lacks the epoch, so all that was written in it has been truncated.
			endInHistory = epoch.Start
		}
		if endInHistory < endInSegment && epoch.Start < endInSegment {
			return max(epoch.Start, endInHistory)
		}
	}
	return about.End
}

// chooseRanges sweeps over the offsets in order, and takes the best segment at each. The segments are sorted by first offset.
func (t *Timeline) chooseRanges(segments []*Segment) []OffsetRange {
	var upcoming []OffsetRange // what the segments that the sweep has not reached can supply
	var unreadable []*Segment  // Their manifests are damaged, so only their first offsets are known.
	at := int64(math.MaxInt64)
	for _, s := range segments {
		switch {
		case s.Err != nil:
			unreadable = append(unreadable, s)
			at = min(at, s.Start)
		case s.About != nil:
			if to := DivergenceOffset(s.About, t.History); to > s.Start {
				upcoming = append(upcoming, OffsetRange{From: s.Start, To: to, Segment: s})
				at = min(at, s.Start)
			}
		}
	}

	var chosen []OffsetRange
	var covering []OffsetRange // those that hold the offset at
	for {
		for len(upcoming) > 0 && upcoming[0].From <= at {
			covering = append(covering, upcoming[0])
			upcoming = upcoming[1:]
		}
		covering = slices.DeleteFunc(covering, func(r OffsetRange) bool { return r.To <= at })
		unreadable = slices.DeleteFunc(unreadable, func(s *Segment) bool { return s.Start < at })

		var next OffsetRange
		switch {
		case len(covering) > 0:
			next = slices.MaxFunc(covering, compareCandidates)
			next.From = at
			next.To = firstNewerRun(upcoming, next)
		case len(upcoming) > 0:
			next = t.unreadableRange(at, upcoming[0].From, unreadable)
		case len(unreadable) > 0:
			next = t.unreadableRange(at, unreadable[len(unreadable)-1].Start+1, unreadable)
		default:
			return chosen
		}
		chosen = append(chosen, next)
		at = next.To
	}
}

// firstNewerRun returns the offset in a range at which the run of a newer pack begins, or else the range's end.
func firstNewerRun(upcoming []OffsetRange, r OffsetRange) int64 {
	for _, later := range upcoming {
		if later.From >= r.To {
			break
		}
		if later.Segment.packID() > r.Segment.packID() {
			return later.From
		}
	}
	return r.To
}

// compareCandidates is positive if a is the better to read from: a segment that has all its objects,
// then the run of the newer pack, then the one that leads furthest, then the newer.
func compareCandidates(a, b OffsetRange) int {
	switch {
	case a.Segment.Complete() && !b.Segment.Complete():
		return 1
	case b.Segment.Complete() && !a.Segment.Complete():
		return -1
	}
	return cmp.Or(cmp.Compare(a.Segment.packID(), b.Segment.packID()), cmp.Compare(a.To, b.To), compareRecency(a.Segment, b.Segment))
}

// unreadableRange returns a range with no segment. It blames the first of the unreadable segments, if that begins inside it.
func (t *Timeline) unreadableRange(from, to int64, unreadable []*Segment) OffsetRange {
	cause := ErrGap
	if len(unreadable) > 0 && unreadable[0].Start < to {
		cause = unreadable[0].Err
	}
	err := fmt.Errorf("offsets %d to %d of %s: %w", from, to-1, t.name, cause)
	return OffsetRange{From: from, To: to, Err: &store.Error{Class: store.Corrupt, Err: err}}
}

// AppendGap records that no segment holds some offsets after the last, which the caller knows to exist. HighWatermark stays as it is.
func (t *Timeline) AppendGap(from, to int64) {
	t.Ranges = append(t.Ranges, t.unreadableRange(from, to, nil))
}

// SegmentAt returns the segment of the first range that ends after an offset, or nil if there is no such range or it is unreadable.
func (t *Timeline) SegmentAt(offset int64) *Segment {
	i := t.rangeAt(offset)
	if i == len(t.Ranges) {
		return nil
	}
	return t.Ranges[i].Segment
}

// rangeAt returns the index of the range that holds an offset, or the number of ranges past the end.
func (t *Timeline) rangeAt(offset int64) int {
	return sort.Search(len(t.Ranges), func(i int) bool { return t.Ranges[i].To > offset })
}
