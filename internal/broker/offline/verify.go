package archive

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A walVerifier checks the WAL files that may hold the only copy of some records. Those that are known to have been rolled are left alone.
type walVerifier struct {
	*verifier
	wal   *WAL
	names map[topic.Partition]string
}

func (v *verifier) walFiles(ctx context.Context, w *WAL, atOnce int) error {
	if w.damage != nil {
		v.report(*w.damage)
	}
	wv := &walVerifier{verifier: v, wal: w, names: map[topic.Partition]string{}}
	byFile := map[string][]catalog.Extent{}
	for _, tail := range w.Partitions {
		wv.names[tail.state.ID] = fmt.Sprint(tail.Topic, "-", tail.Partition)
		for _, e := range tail.extents {
			if e.Kind == catalog.WAL {
				byFile[e.Key] = append(byFile[e.Key], e)
			}
		}
	}
	if err := Each(ctx, v.Archive, "verifying WAL files", atOnce, slices.Collect(maps.Values(byFile)), wv.extents); err != nil {
		return err
	}
	return Each(ctx, v.Archive, "verifying unaccounted WAL files", atOnce, w.unaccounted, wv.frames)
}

// extents checks some extents of one file, and reports one problem for each partition that has lost any.
func (v *walVerifier) extents(ctx context.Context, extents []catalog.Extent) error {
	slices.SortFunc(extents, func(a, b catalog.Extent) int { return cmp.Compare(a.Position, b.Position) })
	key := extents[0].Key
	lost := map[topic.Partition]catalog.Extent{} // from the first offset that is lost to the last
	lose := func(e catalog.Extent) {
		if earlier, ok := lost[e.Partition]; ok {
			e.Base = earlier.Base
		}
		lost[e.Partition] = e
	}
	kind, cause := "missing", "the catalog's snapshot needs this file"
	var records int64

	if _, listed := v.wal.files[key]; listed {
		err := v.wal.reader.Scan(ctx, extents, func(i int, data []byte, fault error) error {
			if store.ClassOf(fault) == store.NotFound { // The broker has rolled and deleted it since the listing.
				return nil
			}
			if fault != nil {
				kind, cause = "damaged", fault.Error()
				lose(extents[i])
				return nil //nolint:nilerr // The damage is a finding, and the scan goes on.
			}
			batches, err := cutBatches(data)
			for _, b := range batches {
				records += b.Count()
			}
			return err
		})
		if err != nil {
			return err
		}
	} else {
		for _, e := range extents {
			lose(e)
		}
	}

	for id, e := range lost {
		v.report(Problem{
			Kind:      kind,
			Partition: v.names[id],
			Object:    v.Prefix + key,
			Cause:     fmt.Sprintf("offsets %d to %d of %s: %s", e.Base, e.End-1, v.names[id], cause),
		})
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.wal.Records += records
	return nil
}

// frames checks the checksums of a whole file, which needs no catalog.
func (v *walVerifier) frames(ctx context.Context, file store.Info) error {
	err := v.download(ctx, file.Key, func(object *store.Object) error {
		source := &watchedReader{reader: object}
		return source.blame(wal.Verify(bufio.NewReaderSize(source, 256<<10), object.Length))
	})
	switch store.ClassOf(err) {
	case store.NotFound: // The broker has rolled and deleted it since the listing.
		return nil
	case store.Corrupt:
		v.report(Problem{Kind: "damaged", Object: file.Key, Cause: err.Error()})
		return nil
	}
	return err
}

// lostEnds reports offsets before a partition's first segment or after its last that the snapshot says are in segments.
// From the segments alone, such a partition only looks shorter.
func (v *verifier) lostEnds(p *Partition, t *Timeline) {
	if p.Tail == nil || !p.Tail.wal.coversListing {
		return
	}
	start, rolled := p.Tail.state.LogStartOffset, p.Tail.state.SegmentsEnd
	gaps := [][2]int64{{start, min(t.LogStartOffset, rolled)}, {max(start, t.HighWatermark), rolled}}
	for _, gap := range gaps {
		if gap[0] < gap[1] {
			v.report(Problem{Kind: "gap", Partition: p.String(), Cause: fmt.Sprintf("no segment holds offsets %d to %d", gap[0], gap[1]-1)})
		}
	}
}
