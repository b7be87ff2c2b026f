package segment

import (
	"context"
	"log/slog"

	"github.com/yarder-project/yarder/internal/kafka/batch"
)

// A BatchQuery asks for whole batches of one segment.
type BatchQuery struct {
	Name       Name
	BaseOffset int64 // the segment's first offset, from which its offset index counts

	Offset   int64 // The first batch is the one that holds this offset, or the next after it.
	End      int64 // Batches that begin at or after this offset are left out.
	MaxBytes int64
	// AtLeastOne allows a first batch that is larger than MaxBytes.
	AtLeastOne bool

	// VerifyCRC checks the CRC of each batch, including those that are passed over on the way to Offset.
	VerifyCRC bool
	// CheckHeader, if set, sees each header and its position in the log before anything else is done with the batch.
	// At the end of the log it gets a nil header. An error from it ends the read.
	CheckHeader func(header batch.Batch, position int64) error
}

// Batches is the answer to a BatchQuery.
type Batches struct {
	// Data shares its memory with the cache, and must not be changed. With VerifyCRC each slice is one batch.
	// Without it nothing is copied, so a slice may hold several batches or a part of one.
	Data [][]byte
	Size int64
	// Next is the offset after the last batch, or the query's Offset if there is none.
	Next int64
	// Full says that the read stopped at a batch that did not fit in MaxBytes.
	Full bool
}

// ReadBatches reads whole batches from an offset up to a limit. With an error, it also returns the batches before the fault.
func (r *Reader) ReadBatches(ctx context.Context, log *slog.Logger, query BatchQuery) (Batches, error) {
	found := Batches{Next: query.Offset}
	cursor, err := r.Seek(ctx, log, query.Name, query.Offset-query.BaseOffset, query.MaxBytes)
	if err != nil {
		return found, err
	}

	for {
		header, err := cursor.Header(ctx)
		if err == nil && query.CheckHeader != nil {
			err = query.CheckHeader(header, cursor.Position())
		}
		if err != nil {
			return found, err
		}

		switch {
		case header == nil, header.BaseOffset() >= query.End:
			return found, nil
		case header.EndOffset() <= query.Offset:
			// The offset index is sparse, so the cursor may begin a few batches early.
			err = query.passOver(ctx, cursor, header)
		case !query.fits(found.Size, header):
			found.Full = true
			return found, nil
		default:
			err = query.take(ctx, cursor, header, &found)
		}
		if err != nil {
			return found, err
		}
	}
}

// fits reports whether a batch may follow size bytes of others.
func (q *BatchQuery) fits(size int64, header batch.Batch) bool {
	if size == 0 && q.AtLeastOne {
		return true
	}
	return size+header.Size() <= q.MaxBytes
}

func (q *BatchQuery) passOver(ctx context.Context, cursor *Cursor, header batch.Batch) error {
	if !q.VerifyCRC {
		cursor.skip(header)
		return nil
	}
	cursor.ahead = q.MaxBytes
	_, err := cursor.Checked(ctx, header)
	return err
}

func (q *BatchQuery) take(ctx context.Context, cursor *Cursor, header batch.Batch, found *Batches) error {
	cursor.ahead = q.MaxBytes - found.Size
	if q.VerifyCRC {
		whole, err := cursor.Checked(ctx, header)
		if err != nil {
			return err
		}
		found.Data = append(found.Data, whole)
	} else {
		data, err := cursor.take(ctx, header, found.Data)
		if err != nil {
			return err
		}
		found.Data = data
	}
	found.Size += header.Size()
	found.Next = header.EndOffset()
	return nil
}
