package archive

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

// outcomes is what became of the transactions that have records in a piece.
type outcomes struct {
	aborts []batch.AbortedTransaction
	known  int64 // up to this offset, any other was committed
}

type pieceKey struct {
	segment.Name
	to int64
}

type outcomeCache = cache.Cache[pieceKey, outcomes]

func newOutcomeCache() *outcomeCache {
	return cache.New[pieceKey](16<<20, func(o outcomes) int64 { return 32 * int64(cap(o.aborts)) })
}

// outcomesOf reads on from a piece until a producer snapshot shows that all of its
// transactions have ended. An abort is listed only in the segment that holds its marker.
func (t *Timeline) outcomesOf(ctx context.Context, piece int) (o outcomes, err error) {
	p, a := t.Pieces[piece], t.archive
	if p.Segment == nil {
		return outcomes{known: p.From}, nil
	}
	key := pieceKey{p.Segment.Name, p.To}
	if found, ok := a.outcomes.Get(key); ok {
		return found, nil
	}
	o.known = p.From
	later := piece
	for ; later < len(t.Pieces) && t.Pieces[later].Segment != nil; later++ {
		next := t.Pieces[later]
		aborts, err := parsed(ctx, a, next.Segment, segment.TransactionIndex, batch.ParseAborts)
		if err != nil {
			return o, err
		}
		for _, abort := range aborts {
			if abort.First < p.To && next.From <= abort.Last && abort.Last < next.To {
				o.aborts = append(o.aborts, abort)
			}
		}
		if next.To < next.Segment.About.End { // its snapshot is of a log that was cut off
			continue
		}
		o.known, err = parsed(ctx, a, next.Segment, segment.ProducerSnapshot, func(data []byte) (int64, error) { return batch.LastStableOffset(data, p.To) })
		if err != nil {
			return o, err
		} else if o.known == p.To {
			break
		}
	}
	if later == piece { // an unclean election can change what follows
		entry, _ := a.outcomes.Claim(key)
		entry.Fill(o, nil)
	}
	return o, nil
}
