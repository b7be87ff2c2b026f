package upload

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A piece is the bytes of one part, or of a whole small object. They are the same at every try.
//
// An HTTP transport reads a body on its own goroutine, even after the request has failed. Therefore a piece refuses
// reads once it is freed, when its buffer may belong to another upload, and it turns a panic into an error.
type piece struct {
	offset  int64 // in the object
	size    int64
	crc     uint32
	last    bool
	release func() // gives back the piece's buffer; nil if it has none

	file         *os.File // nil unless the bytes lie in a file
	filePosition int64

	mu        sync.Mutex  // guards the fields below
	data      io.ReaderAt // nil once the piece is freed
	sourceErr error       // the first failure to read data
}

func (p *piece) body() store.Body {
	return store.Body{Data: p, Size: p.size, CRC32C: p.crc, File: p.file, Position: p.filePosition}
}

// ReadAt fills buf, or fails with a Permanent error: repeating a request does not mend its source.
func (p *piece) ReadAt(buf []byte, offset int64) (n int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.data == nil {
		return 0, errors.New("the request has ended")
	}

	err = panics.Catch(func() error {
		n, err = p.data.ReadAt(buf, offset)
		return err
	})
	if n == len(buf) {
		return n, nil
	}

	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("it ends early, before byte %d", p.offset+offset+int64(n))
	}
	if p.sourceErr == nil {
		p.sourceErr = &store.Error{Class: store.Permanent, Err: fmt.Errorf("read the source: %w", err)}
	}
	return n, p.sourceErr
}

// sourceErrorOr returns the source's failure if there was one, and otherwise requestErr.
// A transport reports a body that it cannot read as a broken request, which would be retried in vain.
func (p *piece) sourceErrorOr(requestErr error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sourceErr != nil {
		return p.sourceErr
	}
	return requestErr
}

// free gives back the piece's buffer. It may be called more than once.
func (p *piece) free() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.data != nil && p.release != nil {
		p.release()
	}
	p.data = nil
}
