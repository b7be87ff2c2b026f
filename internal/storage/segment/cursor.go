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
type Cursor struct {
	reader   *Reader
	log      *slog.Logger
	name     Name
	position int64
	// Ahead is how far past position it is expected to go, so that one download can cover that.
	Ahead  int64
	span   *Range
	blocks [][]byte // from position on
	held   int64
}

// Seek returns a Cursor at or shortly before the batch that holds an offset, counted from the segment's first.
func (r *Reader) Seek(ctx context.Context, log *slog.Logger, name Name, relative, ahead int64) (*Cursor, error) {
	c := &Cursor{reader: r, log: log, name: name, Ahead: ahead + batch.IndexInterval}
	if relative <= 0 {
		return c, nil
	}
	index, err := r.Index(ctx, log, name, OffsetIndex)
	c.position = batch.PositionOf(index, relative)
	return c, err
}

// Position returns where the next batch begins in the log.
func (c *Cursor) Position() int64 { return c.position }

// Skip passes over the batch whose header has just been read.
func (c *Cursor) Skip(header batch.Batch) { c.advance(header.Size(), nil) }

// Take appends that batch's bytes to taken, without a copy.
func (c *Cursor) Take(ctx context.Context, header batch.Batch, taken [][]byte) ([][]byte, error) {
	if err := c.need(ctx, header.Size()); err != nil {
		return taken, err
	}
	return c.advance(header.Size(), taken), nil
}

// Checked returns that batch in one piece, if it matches its CRC.
func (c *Cursor) Checked(ctx context.Context, header batch.Batch) (batch.Batch, error) {
	position := c.position
	pieces, err := c.Take(ctx, header, nil)
	if err != nil {
		return nil, err
	}
	whole := batch.Batch(pieces[0])
	if len(pieces) > 1 {
		whole = slices.Concat(pieces...)
	}
	if err := whole.Verify(); err != nil {
		return nil, store.Errorf(store.Corrupt, "%s, byte %d: %w", c.name.Log(), position, err)
	}
	return whole, nil
}

// need makes the cursor hold at least n bytes. It fails with io.EOF only at the segment's very end.
func (c *Cursor) need(ctx context.Context, n int64) error {
	for c.held < n {
		var err error
		if c.span == nil || c.span.Len() == 0 {
			if c.span, err = c.reader.Open(ctx, c.log, c.name, c.position+c.held, c.position+max(n, c.Ahead)); err != nil {
				return err
			}
		}
		block, err := c.span.Next(ctx)
		if errors.Is(err, io.EOF) && c.span.Len() == 0 && c.held > 0 {
			return store.Errorf(store.Corrupt, "%s ends inside a batch", c.name.Log())
		} else if err != nil {
			return err
		}
		c.blocks, c.held = append(c.blocks, block), c.held+int64(len(block))
	}
	return nil
}

// Header returns the next batch's header, or nil at the end.
func (c *Cursor) Header(ctx context.Context) (batch.Batch, error) {
	if err := c.need(ctx, batch.HeaderSize); err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	header := batch.Batch(c.blocks[0])
	for i := 1; len(header) < batch.HeaderSize; i++ {
		header = append(header[:len(header):len(header)], c.blocks[i][:min(len(c.blocks[i]), batch.HeaderSize)]...)
	}
	if header.Size() < batch.HeaderSize || c.span != nil && c.position+header.Size() > c.span.object.layout.size {
		return nil, store.Errorf(store.Corrupt, "%s has no batch at byte %d", c.name.Log(), c.position)
	}
	return header, nil
}

// advance moves on by n bytes, and appends to taken those of them that it holds.
func (c *Cursor) advance(n int64, taken [][]byte) [][]byte {
	if n > c.held {
		c.span = nil
	}
	c.position, c.held = c.position+n, max(0, c.held-n)
	for n > 0 && len(c.blocks) > 0 {
		piece := c.blocks[0][:min(n, int64(len(c.blocks[0])))]
		if last := len(taken) - 1; last >= 0 && adjoins(taken[last], piece) {
			taken[last] = taken[last][:len(taken[last])+len(piece)]
		} else {
			taken = append(taken, piece)
		}
		if n, c.blocks[0] = n-int64(len(piece)), c.blocks[0][len(piece):]; len(c.blocks[0]) == 0 {
			c.blocks = c.blocks[1:]
		}
	}
	return taken
}

// adjoins reports whether b follows a in the same array.
func adjoins(a, b []byte) bool { return cap(a) > len(a) && &a[:len(a)+1][len(a)] == &b[0] }
