package partitionlog

import (
	"bytes"
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/pack"
)

func tableRange(e *catalog.Extent) download.Range { return pack.TableRange(e.Key, e.Position, e.Size) }

func packError(e *catalog.Extent, cause error) error {
	if cause == nil {
		return nil
	}
	return fmt.Errorf("pack %s is damaged: %w", e.Key, cause)
}

// awaitTable returns a run's table, given the piece that holds it.
func (l *Logs) awaitTable(ctx context.Context, r *Read, e *catalog.Extent, piece download.Piece) (pack.Table, error) {
	return awaitVerified(ctx, l, r, piece, func(_ download.Piece, data []byte) (pack.Table, error) {
		table, err := pack.ParseTable(data, e.Position, e.Size)
		return table, packError(e, err)
	})
}

// loadRun adds the batches of an extent in a pack, as far as they fit.
func (l *Logs) loadRun(ctx context.Context, r *Read, s source) error {
	table, err := l.awaitTable(ctx, r, s.Extent, s.piece.Part(tableRange(s.Extent)))
	if err != nil {
		return err
	}
	blocks := table.From(r.next)
	var pieces []download.Piece
	if isLargeRun(s.Extent) {
		pieces = l.startBlocks(r, s.Extent, blocks)
	} else {
		for _, block := range blocks.Ranges(s.Key) {
			pieces = append(pieces, s.piece.Part(block))
		}
	}

	for i, piece := range pieces {
		data, err := awaitVerified(ctx, l, r, piece, func(piece download.Piece, data []byte) ([]byte, error) {
			if len(data) < minSharedSize {
				return bytes.Clone(data), packError(s.Extent, blocks[i].Verify(data))
			}
			return data, piece.Prepare(func() error { return packError(s.Extent, blocks[i].Verify(data)) })
		})
		if err != nil {
			return err
		}
		r.addBatches(data, s.End)
		if r.isFull || blocks[i].End >= s.End {
			return nil
		}
	}
	if len(pieces) < len(blocks) {
		r.isFull = true
		r.More = true
	}
	return nil
}

// startBlocks begins to download the first blocks of a large run, as many as r has room for, and reads ahead of those.
func (l *Logs) startBlocks(r *Read, e *catalog.Extent, blocks pack.Table) []download.Piece {
	wanted := blocks.First(r.MaxBytes - r.Size)
	pieces := l.Downloads.Start(wanted.Ranges(e.Key)...)
	if r.aheadBytes > 0 {
		l.Downloads.KeepAhead(blocks[len(wanted):].First(r.aheadBytes).Ranges(e.Key))
	}
	return pieces
}

// firstBlockSince returns the offset from which a run can have a record whose timestamp is at least millis.
func (l *Logs) firstBlockSince(ctx context.Context, e *catalog.Extent, millis int64) (offset int64, err error) {
	table, err := l.awaitTable(ctx, &Read{}, e, l.Downloads.Start(tableRange(e))[0])
	return table.OffsetBefore(millis), err
}
