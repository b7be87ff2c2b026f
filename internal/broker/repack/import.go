package repack

// Packs of imported batches
//
// A migration's batches have their offsets when they arrive, so they go from memory straight into packs. A backlog makes large
// runs, which are never rewritten. Following a live source makes a small pack every second or so, and the janitor merges those
// into level 0 as it rolls WAL files.

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

// ImportLevel is the level of a pack of small runs that have been imported.
const ImportLevel = -1

// Imported is consecutive batches of one partition, and the catalog.Import that is to append them.
type Imported struct {
	*catalog.Import
	Topic          *topic.Topic
	LogStartOffset int64
	// EpochBefore is the leader epoch of the batch before the first.
	EpochBefore int32
	// Batches is never empty. They are not changed or copied.
	Batches []batch.Batch
}

// A memoryPack is a pack whose batches stay where they are in memory.
type memoryPack struct {
	class  class
	bytes  scattered
	writer *pack.Writer
	runs   []importedRun
}

type importedRun struct {
	pack.Run
	of *Imported
	// extent is the run's index in of.Extents.
	extent int
}

// WriteImports uploads the batches in packs, and gives each Import its Extents. The imports must be in order of partition.
// The packs are left reserved: the caller puts them to use by catalog.Import, and then discards those that it did not.
func (p *Packer) WriteImports(ctx context.Context, imports []*Imported) ([]catalog.WrittenPack, error) {
	packs, err := p.layOutImports(imports)
	if err != nil {
		return nil, err
	}
	if err := p.Owns(ctx); err != nil {
		return nil, err
	}
	keyOf := func(_ int, id int64) string { return pack.NewKey(id) }
	objects, err := p.Catalog.Reserve(ctx, catalog.Pack, catalog.Reserved, len(packs), keyOf)
	if err != nil {
		return nil, err
	}

	written := make([]catalog.WrittenPack, len(packs))
	uploads, uploading := errgroup.WithContext(ctx)
	uploads.SetLimit(maxConcurrentUploads)
	for i, m := range packs {
		written[i] = m.placeIn(objects[i], p.NewRound(m.class.level))
		file := upload.File{Data: &m.bytes, Size: m.writer.Size(), CRC: &m.bytes.crc}
		uploads.Go(func() error {
			return panics.Catch(func() error { return p.uploadFile(uploading, file, objects[i].Key) })
		})
	}
	if err := uploads.Wait(); err != nil {
		return nil, errors.Join(err, p.Catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, objects...))
	}
	return written, nil
}

func (p *Packer) layOutImports(imports []*Imported) ([]*memoryPack, error) {
	now := p.Catalog.Now().UnixMilli()
	byClass := map[class]*memoryPack{}
	for _, each := range imports {
		// Small runs share a pack whatever their retention, since they are soon merged.
		c := class{level: ImportLevel}
		if sizeOf(each.Batches) >= LargeRun {
			c = p.classOf(each.Topic, FinalLevel)
		}
		if byClass[c] == nil {
			m := &memoryPack{class: c}
			m.writer = pack.NewWriter(&m.bytes)
			byClass[c] = m
		}

		each.Extents = nil
		base := min(each.From, each.Batches[0].BaseOffset())
		for _, batches := range cutIntoRuns(each.Batches, p.LimitsOf(each.Topic)) {
			if err := byClass[c].addRun(each, base, batches, now); err != nil {
				return nil, err
			}
			base = batches[len(batches)-1].EndOffset()
		}
	}

	packs := slices.Collect(maps.Values(byClass))
	for _, m := range packs {
		if err := m.writer.Finish(now); err != nil {
			return nil, err
		}
	}
	return packs, nil
}

func sizeOf(batches []batch.Batch) (size int64) {
	for _, b := range batches {
		size += b.Size()
	}
	return size
}

// cutIntoRuns keeps runs within a topic's limits. The records' timestamps stand for the times at which the source wrote them.
func cutIntoRuns(batches []batch.Batch, limits RunLimits) (runs [][]batch.Batch) {
	first := 0
	var size int64
	for i, b := range batches {
		isTooLarge := size+b.Size() > limits.Bytes
		isTooLong := size >= minRunBytes && b.MaxTimestamp()-batches[first].MaxTimestamp() > limits.Millis
		if i > first && (isTooLarge || isTooLong) {
			runs = append(runs, batches[first:i])
			first = i
			size = 0
		}
		size += b.Size()
	}
	return append(runs, batches[first:])
}

// addRun writes one run, and gives its import an extent that lacks only its object.
func (m *memoryPack) addRun(of *Imported, base int64, batches []batch.Batch, now int64) error {
	for _, b := range batches {
		if err := m.writer.Append(b); err != nil {
			return err
		}
	}
	run, err := m.writer.EndRun(of.describeRun(base, batches[len(batches)-1].EndOffset()))
	if err != nil {
		return err
	}

	writtenAt := now
	if run.MaxTimestamp > 0 {
		writtenAt = min(now, run.MaxTimestamp)
	}
	m.runs = append(m.runs, importedRun{Run: run, of: of, extent: len(of.Extents)})
	of.Extents = append(of.Extents, catalog.Extent{
		Partition:    of.Partition,
		Base:         run.Base,
		End:          run.End,
		Kind:         catalog.Pack,
		State:        catalog.Stored,
		Position:     run.Position,
		Size:         run.Size,
		MaxTimestamp: run.MaxTimestamp,
		WrittenAt:    writtenAt,
	})
	return nil
}

func (i *Imported) describeRun(base, end int64) pack.Run {
	r := &catalog.Range{
		Extents:        []catalog.Extent{{Partition: i.Partition}},
		Topic:          i.Topic,
		LogStartOffset: i.LogStartOffset,
		Aborts:         i.Aborts,
	}
	if len(i.After.Open) > 0 {
		r.OpenFrom = new(i.After.LastStableOffset())
	}
	history := slices.Concat(batch.EpochHistory{{Number: i.EpochBefore}}, i.Epochs)
	return describeRun(r, history, base, end)
}

// placeIn points the extents of the pack's runs to its object.
func (m *memoryPack) placeIn(object catalog.Object, round Round) catalog.WrittenPack {
	written := catalog.WrittenPack{
		Object:         object,
		Level:          round.Level,
		Round:          round.Began,
		FirstPartition: m.runs[0].of.Partition,
		LastPartition:  m.runs[len(m.runs)-1].of.Partition,
	}
	written.Size = m.writer.Size()
	for _, run := range m.runs {
		written.BatchBytes += run.Size
		extent := &run.of.Extents[run.extent]
		extent.Object = object.ID
		extent.Key = object.Key
	}
	return written
}

// scattered is bytes that lie in many slices. Unlike other writers it keeps the slices that it is given.
type scattered struct {
	slices [][]byte
	// ends has the position after each slice.
	ends []int64
	size int64
	crc  uint32
}

func (s *scattered) Write(data []byte) (int, error) {
	s.crc = crc32.Update(s.crc, store.Castagnoli, data)
	s.size += int64(len(data))
	s.slices = append(s.slices, data)
	s.ends = append(s.ends, s.size)
	return len(data), nil
}

func (s *scattered) ReadAt(into []byte, position int64) (n int, err error) {
	i := sort.Search(len(s.ends), func(i int) bool { return s.ends[i] > position })
	for ; n < len(into) && i < len(s.slices); i++ {
		start := s.ends[i] - int64(len(s.slices[i]))
		n += copy(into[n:], s.slices[i][position+int64(n)-start:])
	}
	if n < len(into) {
		return n, io.EOF
	}
	return n, nil
}
