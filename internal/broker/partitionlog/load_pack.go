package partitionlog

import (
	"bytes"
	"context"
	"fmt"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/download"
	"github.com/yarder-project/yarder/internal/storage/pack"
)

// runRange returns a run's batches with the table that follows them.
func runRange(e *catalog.Extent) download.Range {
	return download.Range{Key: e.Key, Position: e.Position, Size: pack.StoredSize(e.Size)}
}

func tableRange(e *catalog.Extent) download.Range {
	return download.Range{Key: e.Key, Position: e.Position + e.Size, Size: pack.TableSize(e.Size)}
}

func blockRanges(e *catalog.Extent, blocks pack.Table) []download.Range {
	ranges := make([]download.Range, len(blocks))
	for i, block := range blocks {
		ranges[i] = download.Range{Key: e.Key, Position: block.Position, Size: block.Size}
	}
	return ranges
}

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
	blocks := table.From(r.Offset)
	var pieces []download.Piece
	if isLargeRun(s.Extent) {
		pieces = l.startBlocks(r, s.Extent, blocks)
	} else {
		for _, block := range blockRanges(s.Extent, blocks) {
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
	wanted := blocksWithin(blocks, r.MaxBytes-r.Size)
	pieces := l.Downloads.Start(blockRanges(e, blocks[:wanted])...)
	rest := blocks[wanted:]
	if r.aheadBytes == 0 || len(rest) == 0 {
		return pieces
	}

	// Waiting until half of what was read ahead has been used makes for fewer and larger requests.
	ahead := blockRanges(e, rest[:blocksWithin(rest, r.aheadBytes)])
	if !l.Downloads.Has(ahead[len(ahead)/2]) {
		l.Downloads.ReadAhead(ahead...)
	}
	return pieces
}

// blocksWithin returns how many of the first blocks it takes to have size bytes. That is at least one, if there is any.
func blocksWithin(blocks pack.Table, size int64) int {
	for i, block := range blocks {
		size -= block.Size
		if size <= 0 {
			return i + 1
		}
	}
	return len(blocks)
}

// firstBlockSince returns the offset from which a run can have a record whose timestamp is at least millis.
func (l *Logs) firstBlockSince(ctx context.Context, e *catalog.Extent, millis int64) (offset int64, err error) {
	table, err := l.awaitTable(ctx, &Read{}, e, l.Downloads.Start(tableRange(e))[0])
	if err != nil {
		return 0, err
	}
	offset = e.Base
	for _, block := range table {
		if block.MaxTimestamp >= millis {
			break
		}
		offset = block.End
	}
	return offset, nil
}
