package offline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/archive"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Tail is the end of a broker's partition: the offsets after its last segment, as of the catalog's snapshot.
type Tail struct {
	Topic       string `json:"topic"`
	TopicID     string `json:"topicId"`
	Partition   int32  `json:"partition"`
	FirstOffset int64  `json:"firstOffset"`
	LastOffset  int64  `json:"lastOffset"`
	Bytes       int64  `json:"bytes"` // in WAL files, which leaves out control batches: they are in the catalog

	wal     *WAL
	state   catalog.Partition
	extents []catalog.Extent
}

// Adopted is the first offsets of a partition, up to the last that lies in the bucket of the cluster that it was migrated from.
type Adopted struct {
	Topic       string `json:"topic"`
	Partition   int32  `json:"partition"`
	FirstOffset int64  `json:"firstOffset"`
	LastOffset  int64  `json:"lastOffset"`
}

// findTails returns the snapshot's partitions that hold any offsets, of the topics with these names or of all.
// It also sets Adopted.
func (w *WAL) findTails(ctx context.Context, names []string) ([]*Tail, error) {
	topics, topicsErr := w.catalog.Topics(ctx)
	partitions, partitionsErr := w.catalog.Partitions(ctx)
	adoptedEnds, adoptedErr := w.catalog.AdoptedEnds(ctx)
	if err := errors.Join(topicsErr, partitionsErr, adoptedErr); err != nil {
		return nil, fmt.Errorf("read %s: %w", w.Snapshot, err)
	}

	wanted := map[int64]*topic.Topic{} // by number
	for _, t := range topics {
		named := slices.ContainsFunc(names, func(name string) bool { return archive.NamesTopic(name, t.Name, t.ID.String()) })
		if named || len(names) == 0 {
			wanted[t.Number] = t
		}
	}

	var tails []*Tail
	for _, p := range partitions {
		t := wanted[p.ID.Topic()]
		if t == nil || p.LogStartOffset == p.HighWatermark {
			continue
		}
		if end := adoptedEnds[p.ID]; end > p.LogStartOffset {
			w.Adopted = append(w.Adopted, Adopted{Topic: t.Name, Partition: p.ID.Index(), FirstOffset: p.LogStartOffset, LastOffset: end - 1})
			// As far as this bucket goes, the partition begins after them.
			p.LogStartOffset = end
			p.LastStableOffset = max(p.LastStableOffset, end)
		}
		tails = append(tails, &Tail{Topic: t.Name, TopicID: t.ID.String(), Partition: p.ID.Index(), wal: w, state: p})
	}
	return tails, nil
}

// extentsPerPage is how many extents are read from the snapshot at a time.
const extentsPerPage = 4096

// load finds the extents that follow a partition's segments, some of which may have been written after the snapshot.
func (t *Tail) load(ctx context.Context, p *archive.Partition) error {
	t.Topic = p.Topic.Name
	t.FirstOffset = max(t.state.LogStartOffset, t.state.PackedEnd)
	t.LastOffset = t.state.HighWatermark - 1
	for _, s := range p.Segments {
		// A restore gives up the segments that were written after its snapshot, and their offsets go to other records.
		if s.About != nil && t.wal.objects[s.Key].State != catalog.Garbage {
			t.FirstOffset = max(t.FirstOffset, s.About.End)
		}
	}

	for next := t.FirstOffset; next < t.state.HighWatermark; {
		page, err := t.wal.catalog.Extents(ctx, t.state.ID, next, extentsPerPage)
		if err != nil {
			return fmt.Errorf("read %s: %w", t.wal.Snapshot, err)
		}
		if len(page) == 0 {
			return fmt.Errorf("%s is damaged: it does not say where offset %d of %s is", t.wal.Snapshot, next, p)
		}
		t.extents = append(t.extents, page...)
		next = page[len(page)-1].End
	}

	for _, e := range t.extents {
		if e.Kind == catalog.WAL {
			t.Bytes += e.Size
		}
	}
	return nil
}

// extentsFrom returns the extents that hold about maxBytes from offset on, and begin before end.
func (t *Tail) extentsFrom(offset, end, maxBytes int64) []catalog.Extent {
	first := sort.Search(len(t.extents), func(i int) bool { return t.extents[i].End > offset })
	extents := t.extents[first:]
	var size int64
	for i, e := range extents {
		if e.Base >= end || size >= maxBytes {
			return extents[:i]
		}
		size += e.Size
	}
	return extents
}

// read returns about maxBytes from the batch that holds offset on, and stops before end.
// What lies before a fault is returned, and the fault is left for the next read.
func (t *Tail) read(ctx context.Context, offset, end, maxBytes int64) (archive.Run, error) {
	extents := t.extentsFrom(offset, end, maxBytes)

	// Each extent may be in a file of its own, so they are read in parallel.
	batches := make([][]batch.Batch, len(extents))
	faults := make([]error, len(extents))
	var reads errgroup.Group
	reads.SetLimit(archive.RequestsAtOnce)
	for i, e := range extents {
		reads.Go(func() error {
			return panics.Catch(func() error {
				batches[i], faults[i] = t.readExtent(ctx, e)
				return nil
			})
		})
	}
	run := archive.Run{Next: offset}
	if err := reads.Wait(); err != nil {
		return run, err
	}

	for i, e := range extents {
		if faults[i] != nil && i == 0 {
			return run, faults[i]
		}
		if faults[i] != nil {
			break
		}
		for _, b := range batches[i] {
			if b.EndOffset() > offset && b.BaseOffset() < end {
				run.Batches = append(run.Batches, b)
				run.Size += b.Size()
			}
		}
		run.Next = min(e.End, end)
	}
	return run, nil //nolint:nilerr // A fault after the first extent is left for the next read.
}

func (t *Tail) readExtent(ctx context.Context, e catalog.Extent) ([]batch.Batch, error) {
	if e.ControlBatch != nil {
		return splitBatches(e.ControlBatch)
	}
	data := make([]byte, e.Size)
	_, err := t.wal.reader.Read(ctx, []catalog.Extent{e}, data)
	_, listed := t.wal.files[e.Key]
	if listed && store.ClassOf(err) == store.NotFound {
		err = fmt.Errorf("%w; the broker has probably rolled it meanwhile, so run the command again", err)
	}
	if err != nil {
		return nil, fmt.Errorf("offsets %d to %d of %s-%d: %w", e.Base, e.End-1, t.Topic, t.Partition, err)
	}
	return splitBatches(data)
}

// splitBatches cuts data into its batches.
func splitBatches(data []byte) (batches []batch.Batch, err error) {
	for len(data) > 0 {
		var b batch.Batch
		b, data, err = batch.Cut(data)
		if err != nil {
			return nil, err
		}
		batches = append(batches, b)
	}
	return batches, nil
}
