package segment

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Cursor walks the batches of a segment, over blocks that it shares with the cache.
// Most callers want ReadBatches, which is built on it.
type Cursor struct {
	reader   *Reader
	log      *slog.Logger
	name     Name
	position int64
	// ahead is how far past position the cursor is expected to go, so that one download can cover that.
	ahead int64

	source   *Range   // yields the bytes that follow blocks
	blocks   [][]byte // the bytes from position on that have been read already
	buffered int64    // the total length of blocks
}

// Seek returns a Cursor at or shortly before the batch that holds an offset, counted from the segment's first.
// The caller expects to read about ahead bytes from there.
func (r *Reader) Seek(ctx context.Context, log *slog.Logger, name Name, relative, ahead int64) (*Cursor, error) {
	c := &Cursor{reader: r, log: log, name: name, ahead: ahead + batch.IndexInterval}
	if relative <= 0 {
		return c, nil
	}
	index, err := r.Index(ctx, log, name, OffsetIndex)
	c.position = batch.PositionOf(index, relative)
	return c, err
}

// Position returns where the next batch begins in the log.
func (c *Cursor) Position() int64 { return c.position }

// Header returns the next batch's header, or nil at the end of the log. It does not move the cursor.
func (c *Cursor) Header(ctx context.Context) (batch.Batch, error) {
	err := c.fill(ctx, batch.HeaderSize)
	if err == io.EOF { //nolint:errorlint // A wrapped EOF is a failure.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}

	// A header that crosses blocks is copied. Clipping keeps append from writing into the cache's memory.
	header := batch.Batch(c.blocks[0])
	for i := 1; len(header) < batch.HeaderSize; i++ {
		block := c.blocks[i]
		header = append(slices.Clip(header), block[:min(len(block), batch.HeaderSize)]...)
	}

	pastEnd := c.source != nil && c.position+header.Size() > c.source.object.layout.size
	if header.Size() < batch.HeaderSize || pastEnd {
		return nil, store.Errorf(store.Corrupt, "%s has no batch at byte %d", c.name.Log(), c.position)
	}
	return header, nil
}

// Checked returns the batch whose header has just been read, in one slice, if it matches its CRC.
func (c *Cursor) Checked(ctx context.Context, header batch.Batch) (batch.Batch, error) {
	position := c.position
	parts, err := c.take(ctx, header, nil)
	if err != nil {
		return nil, err
	}
	whole := batch.Batch(parts[0])
	if len(parts) > 1 {
		whole = slices.Concat(parts...)
	}
	if err := whole.Verify(); err != nil {
		return nil, store.Errorf(store.Corrupt, "%s, byte %d: %w", c.name.Log(), position, err)
	}
	return whole, nil
}

// skip passes over the batch whose header has just been read.
func (c *Cursor) skip(header batch.Batch) { c.advance(header.Size(), nil) }

// take appends to taken the bytes of the batch whose header has just been read, without a copy.
func (c *Cursor) take(ctx context.Context, header batch.Batch, taken [][]byte) ([][]byte, error) {
	if err := c.fill(ctx, header.Size()); err != nil {
		return taken, err
	}
	return c.advance(header.Size(), taken), nil
}

// fill reads until at least n bytes are buffered. It fails with io.EOF only at the segment's very end.
func (c *Cursor) fill(ctx context.Context, n int64) error {
	for c.buffered < n {
		if c.source == nil || c.source.Len() == 0 {
			var err error
			c.source, err = c.reader.Open(ctx, c.log, c.name, c.position+c.buffered, c.position+max(n, c.ahead))
			if err != nil {
				return err
			}
		}
		block, err := c.source.Next(ctx)
		if errors.Is(err, io.EOF) && c.source.Len() == 0 && c.buffered > 0 {
			return store.Errorf(store.Corrupt, "%s ends inside a batch", c.name.Log())
		}
		if err != nil {
			return err
		}
		c.blocks = append(c.blocks, block)
		c.buffered += int64(len(block))
	}
	return nil
}

// advance moves on by n bytes, and appends to taken those of them that are buffered.
func (c *Cursor) advance(n int64, taken [][]byte) [][]byte {
	if n > c.buffered {
		// The source would go on before the new position, so fill must open another.
		c.source = nil
	}
	c.position += n
	c.buffered = max(0, c.buffered-n)

	for n > 0 && len(c.blocks) > 0 {
		length := min(n, int64(len(c.blocks[0])))
		taken = appendJoined(taken, c.blocks[0][:length])
		n -= length
		c.blocks[0] = c.blocks[0][length:]
		if len(c.blocks[0]) == 0 {
			c.blocks = c.blocks[1:]
		}
	}
	return taken
}

// appendJoined appends part to parts. If it follows the last one in memory, that one is lengthened instead,
// so that many small batches of one block make one slice.
func appendJoined(parts [][]byte, part []byte) [][]byte {
	last := len(parts) - 1
	if last < 0 || !adjoins(parts[last], part) {
		return append(parts, part)
	}
	parts[last] = parts[last][:len(parts[last])+len(part)]
	return parts
}

// adjoins reports whether b follows a in the same array.
func adjoins(a, b []byte) bool {
	if cap(a) == len(a) {
		return false
	}
	longer := a[:len(a)+1]
	return &longer[len(a)] == &b[0]
}
