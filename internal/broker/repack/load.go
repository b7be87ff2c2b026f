package repack

// Loading
//
// The size of every extent is known beforehand. So Load lays the ranges out as the packs that would hold them, and each
// batch is written to its place there as it is downloaded, in whatever order the objects are read. The blocks'
// checksums are computed then too, while the bytes are in memory. All that Copy has left to write is tables and indexes.

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxConcurrentObjects bounds the objects that one Load reads at the same time.
const maxConcurrentObjects = 8

// A Fault is an extent that could not be read.
type Fault struct {
	catalog.Extent
	Topic string
	Cause error
}

// IsDamage reports whether the records are missing or corrupt. Otherwise the store has only failed to hand them over.
// An object is also missing if its extents have been replaced or deleted since they were chosen.
func (f Fault) IsDamage() bool {
	class := store.ClassOf(f.Cause)
	return class == store.Corrupt || class == store.NotFound
}

// Err describes the fault to an operator.
func (f Fault) Err() error {
	return fmt.Errorf("offsets %d to %d of %s-%d cannot be put into a pack: %w", f.Base, f.End-1, f.Topic, f.Partition.Index(), f.Cause)
}

// Loaded is the batches of ranges, in scratch files. They have been verified, and have their final offsets and leader
// epochs. Batches that end at or before their range's LogStartOffset are left out. It is not safe for concurrent use.
type Loaded struct {
	// Faults are the extents that could not be read, in the order of their ranges.
	Faults []Fault
	// Objects is how many objects were read from.
	Objects int

	scratch *scratchFiles
	ranges  []loadedRange
	drafts  []*draft
	reader  *bufio.Reader
	batch   []byte
}

// A loadedRange is the place of a range in a draft, where it takes one run.
type loadedRange struct {
	*catalog.Range
	draft    *draft
	position int64
	slots    []slot
}

// A slot is the place of an extent in a draft, and what has been put there.
type slot struct {
	extent   *catalog.Extent
	in       *loadedRange
	position int64

	// size is less than the extent's if batches were left out.
	size int64
	// blocks are the extent's shares of its run's blocks. They are of use only if no batch of the run was left out.
	blocks []pack.Block
	fault  error
}

// room returns how many bytes the slot can take. An adopted extent may end with an empty batch that its segment does not hold.
func (s *slot) room() int64 {
	if s.extent.Kind == catalog.Adopted {
		return s.extent.Size + batch.HeaderSize
	}
	return s.extent.Size
}

// Load fetches ranges, which must be in order of partition and offset. It reads each object once, with one GET for
// extents that lie close together. An extent that cannot be read is no error: see Faults. The caller must call Close.
func (p *Packer) Load(ctx context.Context, ranges []*catalog.Range) (*Loaded, error) {
	return p.load(ctx, ranges, 0)
}

func (p *Packer) load(ctx context.Context, ranges []*catalog.Range, level int64) (*Loaded, error) {
	loaded := &Loaded{scratch: p.scratch, ranges: make([]loadedRange, len(ranges))}
	err := p.layOut(loaded, ranges, level)
	if err == nil {
		err = p.fill(ctx, loaded)
	}
	if err != nil {
		loaded.Close()
		return nil, err
	}

	for _, r := range loaded.ranges {
		for _, s := range r.slots {
			if s.fault != nil {
				loaded.Faults = append(loaded.Faults, Fault{Extent: *s.extent, Topic: r.Topic.Name, Cause: s.fault})
			}
		}
	}
	return loaded, nil
}

// layOut gives each range a place in the last draft of its class.
func (p *Packer) layOut(loaded *Loaded, ranges []*catalog.Range, level int64) error {
	lastDrafts := map[class]*draft{}
	runCounts := map[*draft]int{}
	isLarge := findLarge(ranges)
	for i, r := range ranges {
		c := p.classOf(r.Topic, level)
		if isLarge[i] {
			c.level = FinalLevel
		}

		d := lastDrafts[c]
		if d == nil || d.size+r.Size() > maxPackBytes || runCounts[d] == maxPackRuns {
			file, err := p.scratch.take()
			if err != nil {
				return err
			}
			d = &draft{class: c, file: file}
			lastDrafts[c] = d
			loaded.drafts = append(loaded.drafts, d)
		}
		runCounts[d]++
		loaded.ranges[i].placeIn(d, r)
	}
	return nil
}

// findLarge says which ranges need no merging. Those that follow each other count together, since only a limit has parted them.
func findLarge(ranges []*catalog.Range) []bool {
	isLarge := make([]bool, 0, len(ranges))
	var bytes int64
	for i, r := range ranges {
		bytes += r.Size()
		goesOn := i+1 < len(ranges) && ranges[i+1].Partition() == r.Partition() && ranges[i+1].Base() == r.End()
		if goesOn {
			continue
		}
		for len(isLarge) <= i {
			isLarge = append(isLarge, bytes >= LargeRun)
		}
		bytes = 0
	}
	return isLarge
}

func (l *loadedRange) placeIn(d *draft, r *catalog.Range) {
	*l = loadedRange{Range: r, draft: d, position: d.size, slots: make([]slot, len(r.Extents))}
	for i := range r.Extents {
		l.slots[i] = slot{extent: &r.Extents[i], in: l, position: d.size}
		d.size += l.slots[i].room()
	}
	d.size += pack.TableSize(d.size - l.position)
}

// fill fills the slots, several objects at a time.
func (p *Packer) fill(ctx context.Context, loaded *Loaded) error {
	byObject := map[int64][]*slot{}
	for _, r := range loaded.ranges {
		for i := range r.slots {
			s := &r.slots[i]
			byObject[s.extent.Object] = append(byObject[s.extent.Object], s)
		}
	}

	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(maxConcurrentObjects)
	for _, id := range slices.Sorted(maps.Keys(byObject)) {
		slots := byObject[id]
		if slots[0].extent.ControlBatch == nil {
			loaded.Objects++
		}
		reads.Go(func() error {
			slices.SortStableFunc(slots, func(a, b *slot) int { return cmp.Compare(a.extent.Position, b.extent.Position) })
			return panics.Catch(func() error { return p.fillFromObject(ctx, slots) })
		})
	}
	return reads.Wait()
}

// readable returns the slots before the first that has a fault.
func (l *loadedRange) readable() []slot {
	for i, s := range l.slots {
		if s.fault != nil {
			return l.slots[:i]
		}
	}
	return l.slots
}

// Readable returns how many of the i-th range's extents come before the first that could not be read.
func (l *Loaded) Readable(i int) int { return len(l.ranges[i].readable()) }

// Batches visits the batches of the i-th range's Readable extents, in order. visit must not keep a batch. It may be called again.
func (l *Loaded) Batches(i int, visit func(batch.Batch) error) error {
	if l.reader == nil {
		l.reader = bufio.NewReaderSize(nil, bufferSize)
	}
	r := &l.ranges[i]
	for slots := r.readable(); len(slots) > 0; {
		// Slots that are full are read together with the next.
		position := slots[0].position
		var size int64
		for len(slots) > 0 && slots[0].position == position+size {
			size += slots[0].size
			slots = slots[1:]
		}

		l.reader.Reset(io.NewSectionReader(r.draft.file, position, size))
		if err := l.visitBatches(size, visit); err != nil {
			return err
		}
	}
	return nil
}

func (l *Loaded) visitBatches(size int64, visit func(batch.Batch) error) error {
	for size > 0 {
		batchSize, err := peekBatchSize(l.reader, size)
		if err == nil {
			l.batch = slices.Grow(l.batch[:0], int(batchSize))[:batchSize]
			_, err = io.ReadFull(l.reader, l.batch)
		}
		if err == nil {
			// Whatever the caller makes of the batch gets new checksums, which must not vouch for a fault of the disk.
			err = batch.Batch(l.batch).Verify()
		}
		if err != nil {
			return fmt.Errorf("read a scratch file: %w", err)
		}
		if err := visit(l.batch); err != nil {
			return err
		}
		size -= batchSize
	}
	return nil
}

// Close frees the scratch files.
func (l *Loaded) Close() { l.scratch.release(l.drafts...) }
