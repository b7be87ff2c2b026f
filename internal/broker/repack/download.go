package repack

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// A download reads through a gap between two extents that is smaller than maxGap, rather than make another request.
	maxGap = 4 << 20
	// downloadBufferSize is small, because most of a larger batch is then read straight to where it is needed.
	downloadBufferSize = 16 << 10
	// segmentReadSize is how much of a segment is asked for at a time.
	segmentReadSize = 4 << 20
)

var errShort = errors.New("the object ends before them")

func describeObject(e *catalog.Extent) string {
	switch e.Kind {
	case catalog.WAL:
		return "WAL file " + e.Key
	case catalog.Pack, catalog.Segment:
		return string(e.Kind) + " " + e.Key
	case catalog.Adopted:
		return "the segment " + e.Key
	default:
		return "a control batch in the catalog"
	}
}

// A download fills the slots of one object, which are in order of position.
type download struct {
	*Packer
	sink
	// slots are those that have been neither filled nor given a fault.
	slots     []*slot
	timeLimit *deadline.Deadline
}

// fillFromObject gives each slot its batches or a fault. It fails only if a scratch file does, or ctx ends.
func (p *Packer) fillFromObject(ctx context.Context, slots []*slot) error {
	readCtx, timeLimit := deadline.With(ctx, storeTimeout, fmt.Errorf("no progress within %s", storeTimeout))
	defer timeLimit.Stop()
	buffer := sinkBuffers.Get().(*[]byte)
	defer sinkBuffers.Put(buffer)

	d := download{Packer: p, sink: sink{pending: *buffer}, slots: slots, timeLimit: timeLimit}
	for len(d.slots) > 0 && d.err == nil {
		err := d.readSome(readCtx)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			d.recordFault(err)
		}
	}
	d.flush()
	*buffer = d.pending
	return d.err
}

// recordFault blames damage on the next slot alone. Any other failure would befall all the slots that are left.
func (d *download) recordFault(cause error) {
	failed := len(d.slots)
	if store.ClassOf(cause) == store.Corrupt {
		failed = 1
	}
	for _, s := range d.slots[:failed] {
		s.fault = cause
	}
	d.slots = d.slots[failed:]
}

// readSome fills at least the next slot, or fails.
func (d *download) readSome(ctx context.Context) error {
	e := d.slots[0].extent
	switch {
	case e.ControlBatch != nil:
		return d.fillNext(func() error { return d.takeBatches(e.ControlBatch) })
	case e.Kind.IsSegment():
		return d.fillNext(func() error { return d.readSegment(ctx) })
	case e.State.AwaitsUpload():
		return d.fillNext(func() error { return d.readLocal(ctx) })
	default:
		// A retry goes on from the first slot that has not been filled.
		return d.reads.Do(ctx, retry.Request{What: "read " + e.Key, Log: d.Log, Send: d.get})
	}
}

// fillNext has read give the next slot its batches, and moves on if they were all there.
func (d *download) fillNext(read func() error) error {
	d.begin(d.slots[0])
	if err := read(); err != nil {
		return err
	}
	if err := d.finish(); err != nil {
		return err
	}
	d.slots = d.slots[1:]
	d.timeLimit.Renew()
	return nil
}

// takeBatches copies batches that have been verified and have their offsets.
func (d *download) takeBatches(data []byte) error {
	for len(data) > 0 {
		source, rest, err := batch.Cut(data)
		if err != nil {
			return damaged(d.slot, err)
		}
		b := d.space(source.Size())
		copy(b, source)
		if !d.slot.extent.Kind.IsSegment() {
			d.ownEpochs(d.slot.in.Range).Stamp(b)
		}
		if err := d.add(b); err != nil {
			return err
		}
		data = rest
	}
	return nil
}

func (d *download) readLocal(ctx context.Context) error {
	e := d.slot.extent
	data := make([]byte, e.Size)
	if _, err := d.Files.Read(ctx, []catalog.Extent{*e}, data); err != nil {
		return err
	}
	return d.takeBatches(data)
}

func (d *download) readSegment(ctx context.Context) error {
	e := d.slot.extent
	for d.end < e.End {
		found, err := d.nextOfSegment(ctx)
		if err != nil || found.Size == 0 {
			return err
		}
		for _, data := range found.Data {
			if err := d.takeBatches(data); err != nil {
				return err
			}
		}
		d.timeLimit.Renew()
	}
	return nil
}

// nextOfSegment returns the batches that follow those which the slot has, each verified and in a slice of its own.
func (d *download) nextOfSegment(ctx context.Context) (segment.Batches, error) {
	e := d.slot.extent
	query := segment.BatchQuery{Offset: d.end, End: e.End, MaxBytes: segmentReadSize, AtLeastOne: true}
	if e.Kind == catalog.Adopted {
		return d.Adopted.ReadBatches(ctx, e, query)
	}
	query.Name = segment.Name{Key: e.Key}
	query.BaseOffset = e.Base
	query.VerifyCRC = true
	return d.Segments.ReadBatches(ctx, d.Log, query)
}

// storedEnd returns where an extent ends in its object. In a pack, that is after its table.
func storedEnd(e *catalog.Extent) int64 {
	if e.Kind == catalog.Pack {
		return e.Position + pack.StoredSize(e.Size)
	}
	return e.Position + e.Size
}

// nearby returns the first of slots, and those after it that one GET should read too.
func nearby(slots []*slot) []*slot {
	for i := 1; i < len(slots); i++ {
		if slots[i].extent.Position-storedEnd(slots[i-1].extent) >= maxGap {
			return slots[:i]
		}
	}
	return slots
}

// get makes one GET of a WAL file or a pack.
func (d *download) get(ctx context.Context) error {
	slots := nearby(d.slots)
	first := slots[0].extent
	position := first.Position
	object, err := d.Bucket.Get(ctx, first.Key, position, storedEnd(slots[len(slots)-1].extent)-position)
	if store.ClassOf(err) == store.OutOfRange {
		return damaged(slots[0], errShort)
	}
	if err != nil {
		return err
	}
	defer object.Close()

	read := d.readFromWAL
	if first.Kind == catalog.Pack {
		read = d.readRun
	}
	body := bufio.NewReaderSize(object, downloadBufferSize)
	for _, s := range slots {
		if storedEnd(s.extent) > object.Size {
			return damaged(s, errShort)
		}
		if _, err := body.Discard(int(s.extent.Position - position)); err != nil {
			return err
		}
		if err := d.fillNext(func() error { return read(body) }); err != nil {
			return err
		}
		position = storedEnd(s.extent)
	}
	return nil
}

// readFromWAL reads batches that were written before they had offsets.
func (d *download) readFromWAL(body *bufio.Reader) error {
	e := d.slot.extent
	epochs := d.ownEpochs(d.slot.in.Range)
	return d.readBatches(body, func(b batch.Batch) error {
		if err := b.Verify(); err != nil {
			return damaged(d.slot, fmt.Errorf("offset %d: %w", d.end, err))
		}
		if d.end >= e.End {
			return damaged(d.slot, fmt.Errorf("its records go on past offset %d", e.End-1))
		}
		b.SetBaseOffset(d.end)
		epochs.Stamp(b)
		return nil
	})
}

// readRun verifies a run by making its table again, since the stored one comes only after the batches.
func (d *download) readRun(body *bufio.Reader) error {
	var table pack.TableBuilder
	err := d.readBatches(body, func(b batch.Batch) error {
		table.Add(b)
		return nil
	})
	if err != nil {
		return err
	}

	want := table.Encode(d.slot.extent.Position)
	stored := make([]byte, len(want))
	if _, err := io.ReadFull(body, stored); err != nil {
		return err
	}
	if !bytes.Equal(stored, want) {
		return damaged(d.slot, errors.New("its batches do not match their table"))
	}
	return nil
}

// readBatches reads the batches of the slot's extent, and adds each once prepare has seen it.
func (d *download) readBatches(body *bufio.Reader, prepare func(batch.Batch) error) error {
	for left := d.slot.extent.Size; left > 0; {
		size, err := peekBatchSize(body, left)
		if errors.Is(err, errBatchSize) {
			return damaged(d.slot, err)
		}
		if err != nil {
			return err
		}

		b := d.space(size)
		if _, err := io.ReadFull(body, b); err != nil {
			return err
		}
		if err := prepare(b); err != nil {
			return err
		}
		if err := d.add(b); err != nil {
			return err
		}
		left -= size
		d.timeLimit.Renew()
	}
	return nil
}

var errBatchSize = errors.New("a record batch has the wrong length")

// peekBatchSize returns the size of the next batch, which must lie within the next left bytes.
func peekBatchSize(r *bufio.Reader, left int64) (int64, error) {
	if left < batch.HeaderSize {
		return 0, errBatchSize
	}
	header, err := r.Peek(batch.HeaderSize)
	if err != nil {
		return 0, err
	}
	size := batch.Batch(header).Size()
	if size < batch.HeaderSize || size > left {
		return 0, errBatchSize
	}
	return size, nil
}
