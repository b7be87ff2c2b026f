package archive

import (
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// A reader that goes on to the end of a run has readAheadRuns more runs read ahead, or else readAheadBytes more of the run.
	readAheadRuns  = 8
	readAheadBytes = 8 << 20
)

// firstRange returns what must be downloaded first to read a run.
func (s *Segment) firstRange() download.Range {
	return pack.FirstRange(s.Pack.String(), s.Run.Position, s.Run.Size)
}

// awaitChecked returns a piece's bytes once check has passed them. Damaged ones do not stay in the cache.
func (a *Archive) awaitChecked(ctx context.Context, piece download.Piece, check func([]byte) error) ([]byte, error) {
	data, err := piece.Wait(ctx)
	if err != nil {
		return nil, err
	}
	if err := check(data); err != nil {
		a.Packs.Forget(piece)
		return nil, fmt.Errorf("%s: damaged: %w", piece.Key, err)
	}
	return data, nil
}

// readTable returns the blocks of a run.
func (a *Archive) readTable(ctx context.Context, s *Segment) (table pack.Table, err error) {
	piece := a.Packs.Start(s.firstRange())[0].Part(pack.TableRange(s.Pack.String(), s.Run.Position, s.Run.Size))
	_, err = a.awaitChecked(ctx, piece, func(data []byte) (err error) {
		table, err = pack.ParseTable(data, s.Run.Position, s.Run.Size)
		return err
	})
	return table, err
}

// readPack is readSegment for the range with an index, whose segment is a run of a pack.
func (t *Timeline) readPack(ctx context.Context, index int, run *Run, end, maxBytes int64) error {
	s := t.Ranges[index].Segment
	table, err := t.archive.readTable(ctx, s)
	if err != nil {
		return err
	}
	blocks := table.From(run.Next)
	wanted := blocks.First(maxBytes)
	pieces := t.archive.Packs.Start(wanted.Ranges(s.Pack.String())...)
	t.readAhead(index, blocks[len(wanted):])

	for i, block := range wanted {
		data, err := t.archive.awaitChecked(ctx, pieces[i], block.Verify)
		if err != nil {
			return err
		}
		for len(data) > 0 {
			var b batch.Batch
			b, data, err = batch.Cut(data)
			switch {
			case err != nil:
				return store.Errorf(store.Corrupt, "%s: damaged: %w", s.Pack, err)
			case b.EndOffset() <= run.Next:
				continue
			case b.BaseOffset() >= end:
				run.Next = end
				return nil
			case run.Size > 0 && run.Size+b.Size() > maxBytes:
				return nil
			}
			run.Batches = append(run.Batches, b)
			run.Size += b.Size()
			run.Next = b.EndOffset()
		}
	}
	if len(wanted) == len(blocks) {
		run.Next = end
	}
	return nil
}

// readAhead begins to download the rest of a range's run, or the runs after it if there is no rest.
func (t *Timeline) readAhead(index int, rest pack.Table) {
	packs := t.archive.Packs
	if len(rest) > 0 {
		packs.KeepAhead(rest.First(readAheadBytes).Ranges(t.Ranges[index].Segment.Pack.String()))
		return
	}
	var ahead []download.Range
	later := t.Ranges[index+1:]
	for _, r := range later[:min(len(later), readAheadRuns)] {
		if r.Segment != nil && r.Segment.Pack != nil {
			ahead = append(ahead, r.Segment.firstRange())
		}
	}
	packs.ReadAhead(ahead...)
}
