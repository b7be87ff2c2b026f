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

// A Piece is the offsets from From up to To, and the segment that they are read from.
type Piece struct {
	From, To int64
	Segment  *Segment // nil if they cannot be read, and then Err says why
	Err      error
}

// A Timeline is a partition's log as its newest leader had it. Segments of different
// leaders overlap, and after an unclean election some hold records that were cut off.
type Timeline struct {
	Pieces  []Piece // with no offset between one and the next
	History batch.EpochHistory
	// LastStableOffset is where the first transaction begins whose outcome is not in the bucket, or End.
	LogStartOffset, LastStableOffset, HighWatermark int64
	// SkipGaps makes reads pass over the pieces that have no segment.
	SkipGaps bool

	archive *Archive
	name    string
}

// Timeline works out a partition's log.
func (a *Archive) Timeline(ctx context.Context, p *Partition) (*Timeline, error) {
	t := &Timeline{archive: a, name: p.String(), History: batch.OneEpoch}
	var head *Segment
	for _, s := range p.Segments {
		if s.About != nil && (head == nil || newer(s, head) > 0) {
			head = s
		}
	}
	if head != nil {
		var err error
		if t.History, err = parsed(ctx, a, head, segment.LeaderEpochIndex, batch.ParseHistory); Damage(err) {
			t.History = head.About.Epochs // the end of the same history
		} else if err != nil {
			return nil, err
		}
	}
	if t.Pieces = t.cover(p.Segments); len(t.Pieces) == 0 {
		return t, nil
	}
	last := len(t.Pieces) - 1
	t.LogStartOffset, t.HighWatermark = t.Pieces[0].From, t.Pieces[last].To
	for last > 0 && t.Pieces[last].Segment == nil {
		last--
	}
	ended, err := t.outcomesOf(ctx, last)
	// A reader of committed records is to meet damage as any other does, and not to stop short of it.
	if t.LastStableOffset = max(t.LogStartOffset, ended.known); Damage(err) || last < len(t.Pieces)-1 {
		t.LastStableOffset, err = t.HighWatermark, nil
	}
	return t, err
}

func newer(a, b *Segment) int {
	return cmp.Or(cmp.Compare(a.About.Epochs.Current(), b.About.Epochs.Current()), cmp.Compare(a.About.End, b.About.End), cmp.Compare(a.About.Copied, b.About.Copied))
}

// parsed returns what parse makes of one of a segment's indexes.
func parsed[T any](ctx context.Context, a *Archive, s *Segment, index segment.Index, parse func([]byte) (T, error)) (value T, err error) {
	data, err := a.Reader.Index(ctx, a.Log, s.Name, index)
	if err != nil && !errors.Is(err, segment.ErrNoIndex) {
		return value, err
	}
	if value, err = parse(data); err != nil {
		err = store.Errorf(store.Corrupt, "%s: damaged: the %s index: %w", s.Indexes(), index, err)
	}
	return value, err
}

// agreed returns the offset up to which a segment holds what the history's leaders wrote.
func agreed(d *segment.Description, history batch.EpochHistory) int64 {
	for i, e := range d.Epochs {
		to := d.End
		if i+1 < len(d.Epochs) {
			to = d.Epochs[i+1].Start
		}
		known, end := history.EndOf(e.Number, math.MaxInt64)
		if known != e.Number {
			end = e.Start
		}
		if end < to && e.Start < to {
			return max(e.Start, end)
		}
	}
	return d.End
}

// cover takes, at each offset, the segment that leads furthest, and one that lacks an object only if there is no other.
func (t *Timeline) cover(segments []*Segment) (pieces []Piece) {
	var candidates, open []Piece
	var unreadable []*Segment
	for _, s := range segments {
		if s.Err != nil {
			unreadable = append(unreadable, s)
		} else if s.About != nil && agreed(s.About, t.History) > s.Start {
			candidates = append(candidates, Piece{From: s.Start, To: agreed(s.About, t.History), Segment: s})
		}
	}
	better := func(a, b Piece) int {
		rank := map[bool]int{true: 1}
		return cmp.Or(rank[a.Segment.Whole()]-rank[b.Segment.Whole()], cmp.Compare(a.To, b.To), newer(a.Segment, b.Segment))
	}
	for at := int64(-1); ; at = pieces[len(pieces)-1].To {
		unreadable = slices.DeleteFunc(unreadable, func(s *Segment) bool { return s.Start < at })
		next := int64(math.MaxInt64)
		if len(candidates) > 0 {
			next = candidates[0].From
		}
		if len(unreadable) > 0 && at < 0 {
			at = min(next, unreadable[0].Start)
		} else if at < 0 {
			at = next
		}
		for ; len(candidates) > 0 && candidates[0].From <= at; candidates = candidates[1:] {
			open = append(open, candidates[0])
		}
		open = slices.DeleteFunc(open, func(p Piece) bool { return p.To <= at })
		switch {
		case len(open) > 0:
			best := slices.MaxFunc(open, better)
			pieces = append(pieces, Piece{From: at, To: best.To, Segment: best.Segment})
		case len(candidates) > 0:
			pieces = append(pieces, t.hole(at, candidates[0].From, unreadable))
		case len(unreadable) > 0:
			pieces = append(pieces, t.hole(at, unreadable[len(unreadable)-1].Start+1, unreadable))
		default:
			return pieces
		}
	}
}

func (t *Timeline) hole(from, to int64, unreadable []*Segment) Piece {
	cause := ErrGap
	if len(unreadable) > 0 && unreadable[0].Start < to {
		cause = unreadable[0].Err
	}
	return Piece{From: from, To: to, Err: &store.Error{Class: store.Corrupt, Err: fmt.Errorf("offsets %d to %d of %s: %w", from, to-1, t.name, cause)}}
}

// At returns the index of the piece that holds an offset, or the number of pieces past the end.
func (t *Timeline) At(offset int64) int {
	return sort.Search(len(t.Pieces), func(i int) bool { return t.Pieces[i].To > offset })
}
