package upload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A Source is content that can be read again from its start: a File or Chunks.
type Source interface {
	open(ctx context.Context, e *Engine) (cutter, error)
}

// A cutter makes one pass over a Source and cuts it into equal pieces, the last one no larger.
type cutter interface {
	next(ctx context.Context) (*piece, error)
	// close is called once every piece has been freed.
	close()
}

// partSize returns the size of part that fits an object of up to size bytes.
func (e *Engine) partSize(size int64) int64 {
	return max(e.opts.PartSize, (size+maxParts-1)/maxParts)
}

// A File is a Source whose bytes are sent as they are, with no buffer.
type File struct {
	Data io.ReaderAt
	Size int64
	// Summed, if set, is given the CRC32C of each run of a pass's bytes, in order.
	// No run crosses a multiple of ScanSize.
	Summed func(offset, size int64, crc uint32)
}

// Bytes returns a Source that holds data.
func Bytes(data []byte) File { return File{Data: bytes.NewReader(data), Size: int64(len(data))} }

// ScanSize is how much of a File is read at a time.
const ScanSize = 256 << 10

func (f File) open(_ context.Context, e *Engine) (cutter, error) { //nolint:unparam // it implements Source
	return &fileCutter{File: f, partSize: e.partSize(f.Size), scan: make([]byte, min(f.Size, ScanSize))}, nil
}

type fileCutter struct {
	File
	partSize, offset int64
	scan             []byte
}

func (c *fileCutter) next(ctx context.Context) (*piece, error) {
	size := min(c.partSize, c.Size-c.offset)
	p := &piece{data: io.NewSectionReader(c.Data, c.offset, size), offset: c.offset, size: size, last: c.offset+size == c.Size}
	p.file, p.position = fileUnder(p.data)
	for end := c.offset + size; c.offset < end; {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		n := min(ScanSize-c.offset%ScanSize, end-c.offset)
		if _, err := p.ReadAt(c.scan[:n], c.offset-p.offset); err != nil {
			return nil, err
		}
		crc := crc32.Checksum(c.scan[:n], store.Castagnoli)
		if p.crc = store.JoinCRC(p.crc, crc, n); c.Summed != nil {
			c.Summed(c.offset, n, crc)
		}
		c.offset += n
	}
	return p, nil
}

// fileUnder returns the file that data is a section of, if any, and where it begins.
func fileUnder(data io.ReaderAt) (file *os.File, position int64) {
	if section, ok := data.(*io.SectionReader); ok {
		outer, offset, _ := section.Outer()
		file, position = fileUnder(outer)
		return file, position + offset
	}
	file, _ = data.(*os.File)
	return file, 0
}

func (c *fileCutter) close() {}

// Chunks is a Source whose bytes are computed a chunk at a time.
type Chunks struct {
	Count   int
	MaxSize int64 // of all chunks together
	Scratch int64 // bytes of working space that Make needs
	// Make returns chunk i, which may lie in scratch. Each pass asks for the chunks in order.
	Make func(i int, scratch []byte) ([]byte, error)
}

func (s Chunks) open(ctx context.Context, e *Engine) (cutter, error) {
	partSize := max(1, min(e.partSize(s.MaxSize), s.MaxSize))
	if e.limiter != nil { // the memory is held by uploads that the rate limit delays
		defer deadline.HoldAll(ctx)()
	}
	release, err := e.memory.reserve(ctx, partSize+s.Scratch)
	if err != nil {
		return nil, fmt.Errorf("wait for upload memory: %w", err)
	}
	c := &chunkCutter{
		Chunks: s, memory: e.memory, release: release, partSize: partSize,
		scratch: make([]byte, s.Scratch), own: make(chan []byte, 1), freed: make(chan struct{}, 1),
	}
	c.own <- e.memory.buffer(partSize)
	return c, nil
}

type chunkCutter struct {
	Chunks
	memory           *budget
	release          func()
	partSize, offset int64
	scratch          []byte
	made             int    // chunks so far
	rest             []byte // of the last chunk made

	own   chan []byte   // the reserved buffer, while no piece has it
	freed chan struct{} // a borrowed buffer went back to the budget
}

func (c *chunkCutter) next(ctx context.Context) (_ *piece, err error) {
	buf, release, err := c.take(ctx)
	if err != nil {
		return nil, err
	}
	n := 0
	// The loop ends with bytes in hand or no chunk left, so no piece is empty but a first.
	err = panics.Catch(func() (err error) {
		for err == nil {
			copied := copy(buf[n:], c.rest)
			n, c.rest = n+copied, c.rest[copied:]
			if len(c.rest) > 0 || c.made == c.Count {
				return nil
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			scratch := c.scratch
			if len(buf)-n >= len(scratch) { // a chunk that is made where it belongs needs no copy
				scratch = buf[n:][:len(scratch)]
			}
			c.rest, err = c.Make(c.made, scratch)
			c.made++
		}
		return err
	})
	if err != nil {
		release()
		return nil, err
	}
	body := store.BytesBody(buf[:n])
	p := &piece{data: body.Data, offset: c.offset, size: body.Size, crc: body.CRC32C, last: len(c.rest) == 0, release: release}
	c.offset += p.size
	return p, nil
}

// take returns the reserved buffer, or else one that the budget can spare.
func (c *chunkCutter) take(ctx context.Context) ([]byte, func(), error) {
	for {
		if len(c.own) == 0 && c.memory.free.TryAcquire(c.partSize) {
			buf := c.memory.buffer(c.partSize)
			return buf, func() {
				c.memory.recycle(buf)
				c.memory.free.Release(c.partSize)
				select {
				case c.freed <- struct{}{}:
				default:
				}
			}, nil
		}
		select {
		case buf := <-c.own:
			return buf, func() { c.own <- buf }, nil
		case <-c.freed:
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
}

func (c *chunkCutter) close() {
	select {
	case buf := <-c.own:
		c.memory.recycle(buf)
	default: // a panic lost it
	}
	c.release()
}

// A piece is one part's bytes, the same at every retry. An HTTP transport reads
// a body on its own goroutine, even after the request has failed, so a piece
// refuses reads once it is freed and turns a panic into an error.
type piece struct {
	offset, size int64
	crc          uint32
	last         bool
	release      func()
	file         *os.File // nil unless it lies in one
	position     int64

	mu   sync.Mutex
	data io.ReaderAt // nil once freed
	err  error       // the source's first failure
}

func (p *piece) body() store.Body {
	return store.Body{Data: p, Size: p.size, CRC32C: p.crc, File: p.file, Position: p.position}
}

func (p *piece) ReadAt(buf []byte, off int64) (n int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.data == nil {
		return 0, errors.New("the request has ended")
	}
	err = panics.Catch(func() error {
		n, err = p.data.ReadAt(buf, off)
		return err
	})
	if n == len(buf) {
		return n, nil
	}
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("it ends early, before byte %d", p.offset+off+int64(n))
	}
	if p.err == nil {
		p.err = &store.Error{Class: store.Permanent, Err: fmt.Errorf("read the source: %w", err)}
	}
	return n, p.err
}

// blame returns the source's failure in place of err, which may be just its echo.
func (p *piece) blame(err error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return p.err
	}
	return err
}

func (p *piece) free() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.data != nil && p.release != nil {
		p.release()
	}
	p.data = nil
}
