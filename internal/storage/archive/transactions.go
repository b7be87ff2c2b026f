package archive

import (
	"context"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

const (
	transactionCacheBytes = 16 << 20
	bytesPerAbort         = 32
)

// transactions is what became of the transactions that have records in an OffsetRange.
type transactions struct {
	aborted []batch.AbortedTransaction
	// decidedUpTo is the offset below which every transaction has ended. Those that are not in aborted were committed.
	decidedUpTo int64
}

type rangeKey struct {
	name segment.Name
	to   int64
}

type transactionCache = cache.Cache[rangeKey, transactions]

func newTransactionCache() *transactionCache {
	return cache.New[rangeKey](transactionCacheBytes, func(t transactions) int64 { return bytesPerAbort * int64(cap(t.aborted)) })
}

// transactionsIn finds out what became of the transactions in one of the ranges.
//
// Kafka lists an abort only in the transaction index of the segment that holds its control batch, which may be a later
// one than holds the records. So this reads on from the range until a segment's producer snapshot shows no transaction
// open that began before the range's end. If the log or its readable part ends first, the rest stays undecided.
// The same holds for the runs that a migration wrote while transactions were open.
func (t *Timeline) transactionsIn(ctx context.Context, index int) (transactions, error) {
	wanted := t.Ranges[index]
	found := transactions{decidedUpTo: wanted.From}
	if wanted.Segment == nil {
		return found, nil
	}
	if wanted.Segment.Pack != nil && stableUpTo(wanted.Segment.Run, wanted.To) == wanted.To {
		// The run was written once these transactions had ended, and it lists all that were aborted.
		return transactions{aborted: wanted.Segment.Run.AbortedTransactions(), decidedUpTo: wanted.To}, nil
	}
	key := rangeKey{name: wanted.Segment.Name, to: wanted.To}
	if cached, ok := t.archive.transactions.Get(key); ok {
		return cached, nil
	}
	lastStableOffset := func(snapshot []byte) (int64, error) { return batch.LastStableOffset(snapshot, wanted.To) }

	for i, later := range t.Ranges[index:] {
		if later.Segment == nil {
			break
		}
		if later.Segment.Pack != nil {
			for _, abort := range later.Segment.Run.AbortedTransactions() {
				if abort.First < wanted.To && abort.Last >= later.From {
					found.aborted = append(found.aborted, abort)
				}
			}
			// The runs may have been written in any order, so one can know more than the next.
			stable := stableUpTo(later.Segment.Run, wanted.To)
			if i == 0 || stable > found.decidedUpTo {
				found.decidedUpTo = stable
			}
			if found.decidedUpTo == wanted.To {
				break
			}
			continue
		}
		aborts, err := ParseIndex(ctx, t.archive, later.Segment, segment.TransactionIndex, batch.ParseAborts)
		if err != nil {
			return found, err
		}
		for _, abort := range aborts {
			endsInLater := later.From <= abort.Last && abort.Last < later.To
			if abort.First < wanted.To && endsInLater {
				found.aborted = append(found.aborted, abort)
			}
		}

		if later.To < later.Segment.About.End {
			continue // The segment's end was truncated, so its snapshot describes another log than this.
		}
		found.decidedUpTo, err = ParseIndex(ctx, t.archive, later.Segment, segment.ProducerSnapshot, lastStableOffset)
		if err != nil {
			return found, err
		}
		if found.decidedUpTo != wanted.To {
			continue
		}

		// An answer that depends on later segments is not cached, since an unclean election can replace them.
		if i == 0 {
			entry, _ := t.archive.transactions.Claim(key)
			entry.Fill(found, nil)
		}
		break
	}
	return found, nil
}

// stableUpTo returns the offset, at most end, below which all of a run's transactions had ended when it was written.
func stableUpTo(run *pack.Run, end int64) int64 {
	if run.LastStableOffset == nil {
		return end
	}
	return min(*run.LastStableOffset, end)
}
