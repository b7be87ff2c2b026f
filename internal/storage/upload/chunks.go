package upload

import (
	"bytes"
	"context"
	"fmt"
	"hash/crc32"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Chunks is a Source whose bytes are computed a chunk at a time, for example by compressing or encrypting.
// Its parts are buffered, within the Engine's memory budget.
type Chunks struct {
	// Count is the number of chunks.
	Count int
	// MaxSize bounds the size of all chunks together.
	MaxSize int64
	// Scratch is how many bytes of working space Make needs.
	Scratch int64
	// Make returns chunk i, which may lie in scratch. Each pass asks for the chunks in order.
	Make func(i int, scratch []byte) ([]byte, error)
}

// open reserves the memory that a pass needs to make progress alone: one part's buffer and the scratch space.
func (c Chunks) open(ctx context.Context, e *Engine) (splitter, error) {
	partSize := max(1, min(e.partSizeFor(c.MaxSize), c.MaxSize))
	if e.limiter != nil {
		// The memory is held by uploads that the rate limit delays, so this wait must not spend the deadline either.
		resume := deadline.HoldAll(ctx)
		defer resume()
	}
	release, err := e.memory.reserve(ctx, partSize+c.Scratch)
	if err != nil {
		return nil, fmt.Errorf("wait for upload memory: %w", err)
	}

	s := &chunkSplitter{
		Chunks:             c,
		memory:             e.memory,
		releaseReservation: release,
		partSize:           partSize,
		scratch:            make([]byte, c.Scratch),
		reservedBuffer:     make(chan []byte, 1),
		bufferReturned:     make(chan struct{}, 1),
	}
	s.reservedBuffer <- e.memory.buffer(partSize)
	return s, nil
}

type chunkSplitter struct {
	Chunks
	memory             *budget
	releaseReservation func()
	partSize           int64
	scratch            []byte

	offset    int64  // of the next piece
	nextChunk int    // the index to give to Make
	leftover  []byte // the end of the latest chunk, which did not fit in the last piece

	// reservedBuffer holds the buffer that open reserved, while no piece has it.
	reservedBuffer chan []byte
	// bufferReturned signals that a borrowed buffer has gone back to the budget.
	bufferReturned chan struct{}
}

func (s *chunkSplitter) next(ctx context.Context) (*piece, error) {
	buf, release, err := s.acquireBuffer(ctx)
	if err != nil {
		return nil, err
	}

	var filled int
	var crc uint32
	err = panics.Catch(func() (err error) {
		filled, crc, err = s.fill(ctx, buf)
		return err
	})
	if err != nil {
		release()
		return nil, err
	}

	part := &piece{
		data:    bytes.NewReader(buf[:filled]),
		offset:  s.offset,
		size:    int64(filled),
		crc:     crc,
		last:    len(s.leftover) == 0,
		release: release,
	}
	s.offset += part.size
	return part, nil
}

// fill makes chunks and copies them into buf. It stops only when bytes are left over or no chunk remains.
// So the caller knows whether this piece is the last, and only a first piece can be empty.
func (s *chunkSplitter) fill(ctx context.Context, buf []byte) (filled int, crc uint32, err error) {
	for {
		copied := copy(buf[filled:], s.leftover)
		// The chunk is checksummed now, while it is still in the processor's cache.
		crc = crc32.Update(crc, store.Castagnoli, buf[filled:filled+copied])
		filled += copied
		s.leftover = s.leftover[copied:]
		if len(s.leftover) > 0 {
			s.saveLeftover()
			return filled, crc, nil
		}
		if s.nextChunk == s.Count {
			return filled, crc, nil
		}
		if ctx.Err() != nil {
			return 0, 0, context.Cause(ctx)
		}

		// If there is room, the chunk is made where it belongs, so that its bytes need not be moved.
		scratch := s.scratch
		if room := buf[filled:cap(buf)]; len(room) >= len(scratch) {
			scratch = room[:len(scratch)]
		}
		s.leftover, err = s.Make(s.nextChunk, scratch)
		s.nextChunk++
		if err != nil {
			return 0, 0, err
		}
	}
}

// saveLeftover moves a leftover that may lie in a buffer's slack to the scratch space, because that buffer is about to be given away.
func (s *chunkSplitter) saveLeftover() {
	if len(s.leftover) <= min(bufferSlack, len(s.scratch)) {
		s.leftover = s.scratch[:copy(s.scratch, s.leftover)]
	}
}

// acquireBuffer returns the reserved buffer or, while that is in use, borrows one from the budget if it has room.
func (s *chunkSplitter) acquireBuffer(ctx context.Context) (buf []byte, release func(), err error) {
	for {
		if len(s.reservedBuffer) == 0 && s.memory.free.TryAcquire(s.partSize) {
			borrowed := s.memory.buffer(s.partSize)
			return borrowed, func() { s.returnBorrowed(borrowed) }, nil
		}
		select {
		case reserved := <-s.reservedBuffer:
			return reserved, func() { s.reservedBuffer <- reserved }, nil
		case <-s.bufferReturned:
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

func (s *chunkSplitter) returnBorrowed(buf []byte) {
	s.memory.recycle(buf)
	s.memory.free.Release(s.partSize)
	select {
	case s.bufferReturned <- struct{}{}:
	default:
	}
}

func (s *chunkSplitter) close() {
	select {
	case buf := <-s.reservedBuffer:
		s.memory.recycle(buf)
	default:
		// A panic kept the buffer from coming back. The garbage collector will have it.
	}
	s.releaseReservation()
}
