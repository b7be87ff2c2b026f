package partitionlog

import (
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
)

func (l *Logs) readTable(ctx context.Context, e catalog.Extent) (pack.Table, error) {
	data, err := l.Files.ReadRange(ctx, e.Key, e.Position+e.Size, pack.TableSize(e.Size))
	if err != nil {
		return nil, err
	}
	return pack.ParseTable(data, e.Position, e.Size)
}

// loadPack fills a read whose only extent is in a pack.
func (l *Logs) loadPack(ctx context.Context, r *Read) error {
	extent := r.extents[0]
	r.Size = 0
	table, err := l.readTable(ctx, extent)
	if err != nil {
		return err
	}
	for _, block := range table.From(r.Offset) {
		data, err := l.Files.ReadRange(ctx, extent.Key, block.Position, block.Size)
		if err != nil {
			return err
		}
		if err := block.Verify(data); err != nil {
			return err
		}
		// After a restore, a run may go on past its extent with records that were given up.
		var size int64
		for size < int64(len(data)) && batch.Batch(data[size:]).BaseOffset() < extent.End {
			size += batch.Batch(data[size:]).Size()
		}
		full := r.addBatches(data[:size])
		if full || block.End >= extent.End {
			break
		}
	}
	return nil
}
