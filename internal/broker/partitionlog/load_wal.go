package partitionlog

import (
	"bytes"
	"context"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/storage/download"
)

// minSharedSize is the size from which batches are served straight from their download. Smaller
// ones are copied, so that a few bytes that wait for a slow client do not keep megabytes in memory.
const minSharedSize = 32 << 10

// loadFromWAL adds the batches of an extent whose WAL file is in the bucket.
func (l *Logs) loadFromWAL(ctx context.Context, r *Read, s source) error {
	setOffsets := func(data []byte) error {
		if err := wal.VerifyAndSetOffsets(*s.Extent, data); err != nil {
			return err
		}
		l.History(r.Partition).Stamp(data)
		return nil
	}
	data, err := awaitVerified(ctx, l, r, s.piece, func(piece download.Piece, data []byte) ([]byte, error) {
		if s.Size < minSharedSize {
			data = bytes.Clone(data)
			return data, setOffsets(data)
		}
		return data, piece.Prepare(func() error { return setOffsets(data) })
	})
	if err != nil {
		return err
	}
	r.addBatches(data, s.End)
	return nil
}

// loadBeforeUpload adds the batches of the first source, and of those right after it that are in the same WAL file,
// which is on the disk or in the catalog. It returns how many sources that is.
func (l *Logs) loadBeforeUpload(ctx context.Context, r *Read, sources []source) (loaded int, err error) {
	var extents []catalog.Extent
	var size int64
	for _, s := range sources {
		if s.Object != sources[0].Object || s.inMemory != nil {
			break
		}
		extents = append(extents, *s.Extent)
		size += s.Size
	}
	data := make([]byte, size)
	good, err := l.Files.Read(ctx, extents, data)
	l.History(r.Partition).Stamp(data[:good])
	r.addBatches(data[:good], extents[len(extents)-1].End)
	return len(extents), err
}
