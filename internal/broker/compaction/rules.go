package compaction

// What stays and what goes
//
// These are the rules of Kafka's Cleaner and CleanedTransactionMetadata. They do no I/O.
//
//   - A record goes if a later committed record has its key, or if its transaction was aborted.
//   - A record with no key stays. Kafka removes it, but earlier releases accepted such records for compacted topics.
//   - A tombstone is given a delete horizon by the pass that removes its key's earlier records. It goes once that
//     pass has finished and the horizon has passed, so a consumer that has read an earlier record has time to find it.
//   - A marker is given a horizon once its transaction has no batch left, and goes when that has passed.
//   - A batch with no records goes, unless it is its producer's last or the last of its extent. Then its header stays.

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// never is the time of what is not going to happen.
const never = math.MaxInt64

// abortedRanges has each producer's aborted transactions, in order.
type abortedRanges map[int64][]batch.AbortedTransaction

func newAbortedRanges(aborts []batch.AbortedTransaction) abortedRanges {
	ranges := abortedRanges{}
	for _, abort := range aborts {
		ranges[abort.Producer] = append(ranges[abort.Producer], abort)
	}
	return ranges
}

// contain reports whether b holds records of an aborted transaction.
func (r abortedRanges) contain(b batch.Batch) bool {
	if !b.Transactional() || b.Control() {
		return false
	}
	aborts := r[b.Producer()]
	next, _ := slices.BinarySearchFunc(aborts, b.BaseOffset(), func(abort batch.AbortedTransaction, offset int64) int {
		return cmp.Compare(abort.Last, offset)
	})
	return next < len(aborts) && aborts[next].First <= b.BaseOffset()
}

// lastBatches says which batch has the state of each producer that a partition remembers.
type lastBatches map[int64]lastBatch

type lastBatch struct {
	epoch int16
	// hasRecords says that the producer has written in this epoch, last at offset. If not, only a marker has the epoch.
	hasRecords bool
	offset     int64
}

func newLastBatches(producers []catalog.ActiveProducer) lastBatches {
	batches := make(lastBatches, len(producers))
	for _, p := range producers {
		last := lastBatch{epoch: p.Epoch, hasRecords: len(p.Recent) > 0}
		if last.hasRecords {
			last.offset = p.Recent[len(p.Recent)-1].Offset
		}
		batches[p.ID] = last
	}
	return batches
}

func (l lastBatches) contain(b batch.Batch) bool {
	last, active := l[b.Producer()]
	switch {
	case !active:
		return false
	case last.hasRecords:
		return b.BaseOffset() == last.offset
	default:
		return b.Control() && b.Epoch() == last.epoch
	}
}

// A filter applies the rules to a partition's batches. It must be shown all of them, in order.
type filter struct {
	keys *keyMap
	// cleanEnd is where the last finished pass ended. Below it, no key has two records.
	cleanEnd        int64
	lastBatches     lastBatches
	deleteRetention int64

	// These are set anew for each piece of the log.
	now     int64
	aborted abortedRanges

	// These sum up the batches so far.

	// unmarked is the producers that have a batch left since their last marker.
	unmarked map[int64]bool
	// nextHorizon is the earliest delete horizon that is left, or never.
	nextHorizon    int64
	removedRecords int64
}

// A verdict is what becomes of a batch.
type verdict struct {
	records batch.Selection
	horizon int64
	dropped bool
}

func (v verdict) changes() bool { return v.dropped || v.records.Changes(v.horizon) }

// clone returns a filter that goes on from the same batch, and leaves f as it is.
func (f *filter) clone() *filter {
	cloned := *f
	cloned.unmarked = maps.Clone(f.unmarked)
	return &cloned
}

// judge decides on the next batch.
func (f *filter) judge(b batch.Batch, endsExtent bool) (v verdict, err error) {
	switch {
	case b.Count() == 0, f.aborted.contain(b):
		v = verdict{records: batch.Selection{Batch: b}, horizon: batch.NoHorizon}
	case b.Control():
		v, err = f.judgeMarker(b)
	default:
		v, err = f.judgeRecords(b)
	}
	if err != nil {
		return verdict{}, err
	}
	v.dropped = v.records.Count == 0 && !endsExtent && !f.lastBatches.contain(b)

	if b.Control() {
		delete(f.unmarked, b.Producer())
	} else {
		f.removedRecords += b.Count() - v.records.Count
		if b.Transactional() && !v.dropped {
			f.unmarked[b.Producer()] = true
		}
	}
	return v, nil
}

func (f *filter) judgeMarker(b batch.Batch) (v verdict, err error) {
	v.horizon = b.DeleteHorizon()
	expired := false
	switch {
	case f.unmarked[b.Producer()]:
		// Its transaction still has a batch.
	case v.horizon == batch.NoHorizon:
		v.horizon = f.newHorizon()
		f.awaitHorizon(v.horizon)
	case v.horizon > f.now:
		f.awaitHorizon(v.horizon)
	default:
		expired = true
	}
	v.records, err = b.Select(func(batch.KeyedRecord) bool { return !expired })
	return v, err
}

func (f *filter) judgeRecords(b batch.Batch) (v verdict, err error) {
	v.horizon = b.DeleteHorizon()
	// A horizon above cleanEnd does not count. It is from a pass that did not finish, or from the producer.
	hasHorizon := v.horizon != batch.NoHorizon && b.EndOffset() <= f.cleanEnd
	expired := hasHorizon && v.horizon <= f.now
	v.records, err = b.Select(func(record batch.KeyedRecord) bool {
		if record.Tombstone && expired {
			return false
		}
		return !f.keys.supersedes(record)
	})

	if v.records.HasTombstone && b.EndOffset() <= f.keys.end {
		if !hasHorizon {
			v.horizon = f.newHorizon()
		}
		f.awaitHorizon(v.horizon)
	}
	return v, err
}

func (f *filter) newHorizon() int64 { return f.now + min(f.deleteRetention, never-f.now) }

func (f *filter) awaitHorizon(horizon int64) { f.nextHorizon = min(f.nextHorizon, horizon) }
