package stream

import (
	"context"
	"errors"
	"io"

	"github.com/yarder-project/yarder/internal/batch"
	"github.com/yarder-project/yarder/internal/catalog"
	"github.com/yarder-project/yarder/internal/segment"
	"github.com/yarder-project/yarder/internal/store"
)

// A cursor walks the batches of a segment, over blocks that it shares with the cache.
type cursor struct {
	stream   *Stream
	name     segment.Name
	position int64
	// ahead is how far past position it is expected to go, so that one download can cover that.
	ahead  int64
	span   *segment.Range
	blocks [][]byte // from position on
	held   int64
}

// seek returns a cursor at or shortly before the batch that holds offset.
func (s *Stream) seek(ctx context.Context, e catalog.Extent, offset, ahead int64) (*cursor, error) {
	c := &cursor{stream: s, name: segment.Name{Key: e.Key}, ahead: ahead + batch.IndexInterval}
	if offset <= e.Base {
		return c, nil
	}
	index, err := s.Segments.Index(ctx, s.Log, c.name, segment.OffsetIndex)
	c.position = batch.PositionOf(index, offset-e.Base)
	return c, err
}

// need makes the cursor hold at least n bytes. It fails with io.EOF only at the segment's very end.
func (c *cursor) need(ctx context.Context, n int64) error {
	for c.held < n {
		var err error
		if c.span == nil || c.span.Len() == 0 {
			if c.span, err = c.stream.Segments.Open(ctx, c.stream.Log, c.name, c.position+c.held, c.position+max(n, c.ahead)); err != nil {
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

// header returns the next batch's header, or nil at the end.
func (c *cursor) header(ctx context.Context) (batch.Batch, error) {
	if err := c.need(ctx, batch.HeaderSize); err == io.EOF { //nolint:errorlint // a wrapped EOF is a failure
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	header := batch.Batch(c.blocks[0])
	for i := 1; len(header) < batch.HeaderSize; i++ {
		header = append(header[:len(header):len(header)], c.blocks[i][:min(len(c.blocks[i]), batch.HeaderSize)]...)
	}
	if header.Size() < batch.HeaderSize {
		return nil, store.Errorf(store.Corrupt, "%s has no batch at byte %d", c.name.Log(), c.position)
	}
	return header, nil
}

// advance moves on by n bytes, and appends to taken those of them that it holds.
func (c *cursor) advance(n int64, taken [][]byte) [][]byte {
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

func (s *Stream) loadSegment(ctx context.Context, r *Read) error {
	r.Size = 0
	c, err := s.seek(ctx, r.extents[0], r.Offset, r.MaxBytes)
	for err == nil {
		var header batch.Batch
		if header, err = c.header(ctx); header == nil {
			break
		}
		if header.EndOffset() <= r.Offset {
			c.advance(header.Size(), nil)
			continue
		}
		if !r.fits(header) {
			break
		}
		c.ahead = r.MaxBytes - r.Size
		if err = c.need(ctx, header.Size()); err == nil {
			r.Data, r.Size, r.next = c.advance(header.Size(), r.Data), r.Size+header.Size(), header.EndOffset()
		}
	}
	return err
}
