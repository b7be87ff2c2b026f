package repack

import (
	"cmp"
	"context"
	"hash/crc32"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Copied is the outcome of Copy.
type Copied struct {
	// Results are in order of partition and offset. A range that was cut short by a fault appears as the part that was read.
	Results []Result
	Faults  []Fault
	// Objects is how many were read from, and Packs is how many were made.
	Objects, Packs int
}

// Copy replaces each range with a run that holds the same batches, less those that have been deleted. The ranges
// must be in order of partition and offset. Large ones go to packs of FinalLevel, whatever the round's level.
//
// A range is copied up to its first extent that cannot be read. So are ranges of WAL extents that follow each other,
// since records leave the WAL in order. Even beside an error, Copy returns the faults that it has found.
func (p *Packer) Copy(ctx context.Context, round Round, ranges []*catalog.Range) (Copied, error) {
	loaded, err := p.load(ctx, ranges, round.Level)
	if err != nil {
		return Copied{}, err
	}
	defer loaded.Close()
	copied := Copied{Faults: loaded.Faults, Objects: loaded.Objects}
	loaded.dropWALAfterFaults()

	byDraft := map[*draft][]int{}
	for i, r := range loaded.ranges {
		byDraft[r.draft] = append(byDraft[r.draft], i)
	}
	builder := p.NewBuilder(round)
	defer builder.Close()

	var drafts []*draft
	var changes []*change
	for _, d := range loaded.drafts {
		if !loaded.areWhole(byDraft[d]) {
			builder.round.Level = d.class.level
			if err := loaded.rebuild(builder, byDraft[d]); err != nil {
				return copied, err
			}
			// Freeing it now keeps the scratch space within one pack of the ranges' size.
			p.scratch.release(d)
			continue
		}

		if err := p.finishInPlace(d, loaded, byDraft[d]); err != nil {
			return copied, err
		}
		drafts = append(drafts, d)
		for _, run := range d.runs {
			changes = append(changes, run.change)
		}
	}
	if err := builder.finishDraft(); err != nil {
		return copied, err
	}

	drafts = append(drafts, builder.drafts...)
	changes = append(changes, builder.changes...)
	slices.SortFunc(changes, func(a, b *change) int {
		return cmp.Or(cmp.Compare(a.Partition(), b.Partition()), cmp.Compare(a.Base(), b.Base()))
	})
	copied.Packs = len(drafts)
	copied.Results, err = p.publish(ctx, round, drafts, changes)
	return copied, err
}

// dropWALAfterFaults passes a fault on to the partition's later ranges in the WAL, which the catalog would not replace.
func (l *Loaded) dropWALAfterFaults() {
	for i := 1; i < len(l.ranges); i++ {
		before, r := &l.ranges[i-1], &l.ranges[i]
		isInWAL := r.Extents[0].Kind == catalog.WAL || r.Extents[0].ControlBatch != nil
		readable := len(before.readable())
		if isInWAL && before.Partition() == r.Partition() && readable < len(before.slots) {
			r.slots[0].fault = before.slots[readable].fault
		}
	}
}

// areWhole reports whether the ranges with these indexes fill their places.
func (l *Loaded) areWhole(indexes []int) bool {
	for _, i := range indexes {
		for _, s := range l.ranges[i].slots {
			if s.fault != nil || s.size != s.room() {
				return false
			}
		}
	}
	return true
}

// rebuild gives a Builder what could be read of the ranges with these indexes.
func (l *Loaded) rebuild(builder *Builder, indexes []int) error {
	for _, i := range indexes {
		readable := l.Readable(i)
		r := l.ranges[i].Range
		if readable == 0 || r.Extents[readable-1].End <= r.LogStartOffset {
			continue
		}
		builder.Begin(r.Slice(0, readable), false)
		if err := l.Batches(i, builder.Append); err != nil {
			return err
		}
		if err := builder.End(); err != nil {
			return err
		}
	}
	return nil
}

// finishInPlace makes a pack of a draft whose ranges fill their places, by writing its tables and its index.
func (p *Packer) finishInPlace(d *draft, loaded *Loaded, indexes []int) error {
	index := pack.Index{WrittenAt: p.Catalog.Now().UnixMilli()}
	var crc uint32
	for _, i := range indexes {
		r := &loaded.ranges[i]
		var table pack.TableBuilder
		for _, s := range r.slots {
			for _, block := range s.blocks {
				table.AddBlock(block)
			}
		}
		encoded := table.Encode(r.position)
		if _, err := d.file.WriteAt(encoded, r.position+table.Size()); err != nil {
			return err
		}
		crc = store.JoinCRC(crc, table.CRC(), table.Size())
		crc = crc32.Update(crc, store.Castagnoli, encoded)

		run := p.describeRun(r.Range, r.Base(), r.End())
		run.Position = r.position
		run.Size = table.Size()
		run.MaxTimestamp = table.MaxTimestamp()
		index.Runs = append(index.Runs, run)
		d.runs = append(d.runs, draftRun{Run: run, change: &change{Range: r.Range}})
	}

	encoded, err := index.Encode()
	if err != nil {
		return err
	}
	if _, err := d.file.WriteAt(encoded, d.size); err != nil {
		return err
	}
	d.size += int64(len(encoded))
	d.crc = new(crc32.Update(crc, store.Castagnoli, encoded))
	return nil
}
