package partitionlog

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
)

// A Read asks for whole batches of one partition. It is served in two steps, so that the caller can
// reserve memory in between: Plan is cheap and tells the size, and Load fetches the bytes.
//
// The batches come from the tail cache if it has them all. Otherwise the catalog's extents say
// where they are: in WAL files (load_wal.go), in packs (load_pack.go) or in a segment (load_segment.go).
//
// The reads of one fetch share their calls of the catalog and their downloads, if the caller
// also calls Locate before it plans them, and StartLoads and FinishLoads around their loads.
type Read struct {
	Partition topic.Partition
	Offset    int64
	MaxBytes  int64
	// Committed is read_committed: stop at the last stable offset, and list the aborted transactions.
	Committed bool
	// Oversize allows one batch that is larger than MaxBytes.
	Oversize bool

	// Set by Plan.
	State catalog.Partition
	Size  int64 // about how many bytes it will hold in memory; after Load, the bytes of Data
	More  bool  // the partition has batches beyond these
	Cold  bool  // loading it has to wait for a disk or the store

	// Set by Load. The caller must not change the bytes.
	Data   [][]byte
	Aborts []batch.AbortedTransaction

	next    int64    // the offset after Data
	located location // set by Locate, for the next Plan

	// These are what Plan has taken over from the location.
	extents, ahead []catalog.Extent
	aheadBytes     int64
	compactedEnd   int64

	// These are for Load. isInGroup says that the caller has called StartLoads.
	isInGroup    bool
	sources      []source
	patientUntil time.Time
	isFull       bool
}

// Waits reports whether Load has to ask a disk, the store or the catalog.
func (r *Read) Waits() bool { return r.Cold || (r.needsAborts() && !r.isInGroup) }

// needsAborts reports whether the consumer must be told of transactions that may have been aborted among r's batches.
func (r *Read) needsAborts() bool { return r.Committed && r.State.LastAbort >= r.Offset }

func (r *Read) isInRange() bool {
	return r.State.LogStartOffset <= r.Offset && r.Offset <= r.State.HighWatermark
}

// End returns the offset below which r may read.
func (r *Read) End() int64 {
	if r.Committed {
		return r.State.LastStableOffset
	}
	return r.State.HighWatermark
}

// Skip drops what has been planned or loaded, and leaves it for a later Read.
func (r *Read) Skip() {
	r.reset()
	r.More = true
}

func (r *Read) reset() {
	r.Size = 0
	r.More = false
	r.Cold = false
	r.Data = nil
	r.Aborts = nil
	r.extents = nil
	r.ahead = nil
	r.aheadBytes = 0
	r.compactedEnd = 0
	r.sources = nil
	r.isFull = false
	r.next = r.Offset
}

// fits reports whether a batch with this header is to follow those that r holds.
// If only its size keeps it out, fits sets r.More.
func (r *Read) fits(header batch.Batch) bool {
	switch {
	case header.BaseOffset() >= r.End():
		return false
	case r.Size+header.Size() <= r.MaxBytes:
		return true
	case r.Size == 0 && r.Oversize:
		return true
	default:
		r.More = true
		return false
	}
}

// Plan finds where r's batches are.
func (l *Logs) Plan(ctx context.Context, r *Read) (err error) {
	r.reset()
	located := r.located
	r.located = location{}
	if located.err != nil {
		return located.err
	}

	r.State, err = l.Offsets(ctx, r.Partition)
	if err == nil && !r.isInRange() && !located.refreshed {
		// A consumer that gets OFFSET_OUT_OF_RANGE resets its position, and so skips or repeats
		// records. The cached offsets may be behind, so only the catalog's may lead to that answer.
		r.State, err = l.loadOffsets(ctx, r.Partition)
	}
	switch {
	case err != nil:
		return err
	case l.isAheadOfCopy(r):
		return nil
	case !r.isInRange():
		return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is not between %d and %d",
			r.Offset, r.State.LogStartOffset, r.State.HighWatermark)
	case r.Offset >= r.End():
		return nil
	case r.MaxBytes <= 0 && !r.Oversize:
		r.More = true
		r.ahead = slices.Concat(located.extents, located.ahead)
		return nil
	case located.searched:
		r.planExtents(located)
		return nil
	}

	r.Data, r.Size, r.next = l.readTail(r.Partition, r.Offset, r.End(), r.MaxBytes)
	if r.Size == 0 {
		l.locateExtents(ctx, []*Read{r}, max(r.MaxBytes, 1))
		located = r.located
		r.located = location{}
		r.planExtents(located)
		return located.err
	}
	if r.Size > r.MaxBytes && !r.Oversize {
		r.Skip()
	}
	r.More = r.next < r.End()
	return nil
}

// planExtents plans a read that the tail cache cannot serve. It takes the first extent whatever its size.
func (r *Read) planExtents(located location) {
	r.compactedEnd = located.compactedEnd
	r.aheadBytes = located.aheadBytes
	r.ahead = located.ahead
	r.More = true
	for i := range located.extents {
		e := &located.extents[i]
		size := plannedSize(e, r.MaxBytes-r.Size)
		if i > 0 && r.Size+size > r.MaxBytes {
			r.ahead = slices.Concat(located.extents[i:], located.ahead)
			return
		}
		r.extents = located.extents[:i+1]
		r.Cold = true
		r.Size += size
		r.More = e.End < r.End() || size < e.Size
	}
}
