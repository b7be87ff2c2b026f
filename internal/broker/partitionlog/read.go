package partitionlog

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

// filesAtOnce bounds the WAL files that one Read loads side by side.
const filesAtOnce = 8

// A Read is whole batches of one partition. It is planned first, which is cheap
// and tells its size, and then loaded.
type Read struct {
	Partition topic.Partition
	Offset    int64
	MaxBytes  int64
	Committed bool // stop at the last stable offset, and list the aborted transactions
	// Oversize allows one batch that is larger than MaxBytes.
	Oversize bool

	// Set by Plan.
	State catalog.Partition
	Size  int64 // about what it will hold in memory; after Load, the bytes of Data
	More  bool  // it stops short of what there is
	Cold  bool  // loading it has to wait for a disk or the store

	// Set by Load. The caller must not change the bytes.
	Data   [][]byte
	Aborts []batch.AbortedTransaction

	next    int64 // the offset after Data
	extents []catalog.Extent
	located location // by Locate, for the next Plan
}

// Waits reports whether Load has to ask a disk, the store or the catalog.
func (r *Read) Waits() bool { return r.Cold || r.Committed && r.State.LastAbort >= r.Offset }

func (r *Read) isInRange() bool {
	return r.State.LogStartOffset <= r.Offset && r.Offset <= r.State.HighWatermark
}

func (r *Read) end() int64 {
	if r.Committed {
		return r.State.LastStableOffset
	}
	return r.State.HighWatermark
}

// Skip drops what has been planned or loaded.
func (r *Read) Skip() {
	r.Size, r.More, r.Cold, r.Data, r.Aborts, r.extents, r.next = 0, true, false, nil, nil, nil, r.Offset
}

// Plan finds where r's batches are.
func (s *Logs) Plan(ctx context.Context, r *Read) (err error) {
	r.Skip()
	r.More = false
	located := r.located
	r.located = location{}
	if located.err != nil {
		return located.err
	}
	r.State, err = s.Offsets(ctx, r.Partition)
	if err == nil && !r.isInRange() && !located.refreshed {
		r.State, err = s.refresh(ctx, r.Partition) // a client that is told so skips or repeats data
	}
	switch {
	case err != nil:
		return err
	case !r.isInRange():
		return kafkaerr.New(kerr.OffsetOutOfRange, "offset %d is not between %d and %d", r.Offset, r.State.LogStartOffset, r.State.HighWatermark)
	case r.Offset >= r.end():
		return nil
	case r.MaxBytes <= 0 && !r.Oversize:
		r.More = true
		return nil
	}
	if r.Data, r.Size, r.next = s.cached(r.Partition, r.Offset, r.end(), r.MaxBytes); r.Size > 0 {
		if r.Size > r.MaxBytes && !r.Oversize {
			r.Skip()
		}
		r.More = r.next < r.end()
		return nil
	}
	if len(located.extents) > 0 {
		r.extents = leading(located.extents, r.MaxBytes)
	} else if r.extents, err = s.Catalog.Extents(ctx, r.Partition, r.Offset, r.end(), r.MaxBytes); err != nil {
		return err
	}
	r.Cold = len(r.extents) > 0
	for _, e := range r.extents {
		if r.Size, r.More = r.Size+e.Size, e.End < r.end(); e.Kind == catalog.Segment && e.Size > r.MaxBytes {
			r.Size, r.More = max(r.MaxBytes, 1), true
		}
	}
	return nil
}

func (s *Logs) cached(id topic.Partition, offset, end, room int64) (batches [][]byte, size, next int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if v := s.views[id]; v != nil {
		return v.tail.from(offset, end, room)
	}
	return nil, 0, offset
}

// Load reads what Plan found. What lies before a fault is returned, and the fault is left for the next Read.
func (s *Logs) Load(ctx context.Context, r *Read) (err error) {
	if r.Cold && r.extents[0].Kind == catalog.Segment {
		err = s.loadSegment(ctx, r)
	} else if r.Cold {
		err = s.loadExtents(ctx, r)
	}
	if r.Size > 0 {
		err = nil
	}
	// The aborts below a stable offset are final, and the catalog refuses if they have been trimmed since.
	if r.Size > 0 && r.Committed && r.State.LastAbort >= r.Offset {
		r.Aborts, err = s.Catalog.Aborts(ctx, r.Partition, r.Offset, r.next)
	}
	if err != nil {
		r.Data, r.Size = nil, 0
	}
	return err
}

// fits reports whether a batch with this header is to follow those that r holds.
func (r *Read) fits(header batch.Batch) bool {
	if header.BaseOffset() >= r.end() {
		return false
	}
	fits := r.Size+header.Size() <= r.MaxBytes || r.Size == 0 && r.Oversize
	r.More = r.More || !fits
	return fits
}

func (s *Logs) loadExtents(ctx context.Context, r *Read) error {
	runs, err := s.extentBytes(ctx, r.extents)
	r.Size = 0
	for _, run := range runs {
		s.History(r.Partition).Stamp(run)
		from, to := int64(0), int64(0)
		for ; to < int64(len(run)); to += batch.Batch(run[to:]).Size() {
			if b := batch.Batch(run[to:]); b.EndOffset() <= r.Offset {
				from += b.Size()
			} else if r.fits(b) {
				r.Size, r.next = r.Size+b.Size(), b.EndOffset()
			} else {
				break
			}
		}
		if to > from {
			r.Data = append(r.Data, run[from:to])
		}
		if to < int64(len(run)) {
			return nil
		}
	}
	return err
}

// extentBytes returns the batches of extents that are not segments, as far as they can be read.
func (s *Logs) extentBytes(ctx context.Context, extents []catalog.Extent) (runs [][]byte, err error) {
	type part struct {
		runs [][]byte
		err  error
	}
	var parts []*part
	var loads sync.WaitGroup
	slots := make(chan struct{}, filesAtOnce)
	for len(extents) > 0 {
		p, e := &part{}, extents[0]
		parts = append(parts, p)
		if batches, _, next := s.cached(e.Partition, e.Base, e.End, e.Size); next == e.End || e.ControlBatch != nil {
			if p.runs, extents = batches, extents[1:]; e.ControlBatch != nil {
				p.runs = [][]byte{e.ControlBatch}
			}
			continue
		}
		n, size := 0, int64(0)
		for ; n < len(extents) && extents[n].Object == e.Object; n++ {
			size += extents[n].Size
		}
		inFile := extents[:n]
		load := func() {
			p.err = panics.Catch(func() error {
				data := make([]byte, size)
				good, err := s.Files.Read(ctx, inFile, data)
				p.runs = [][]byte{data[:good]}
				return err
			})
			<-slots
		}
		slots <- struct{}{}
		if extents = extents[n:]; len(extents) == 0 {
			load()
		} else {
			loads.Go(load)
		}
	}
	loads.Wait()
	for _, p := range parts {
		if runs = append(runs, p.runs...); p.err != nil {
			return runs, p.err
		}
	}
	return runs, nil
}
