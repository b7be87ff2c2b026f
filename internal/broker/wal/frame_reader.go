package wal

import (
	"errors"
	"io"
	"slices"
	"sync"
)

var errFrameRevoked = errors.New("the frame's append has ended")

// A frameReader reads the pieces of a frame where they lie, in the buffers of their requests.
type frameReader struct {
	// ends has where each piece ends in the frame.
	ends []int64

	mu sync.RWMutex
	// pieces is nil once the reader has been revoked.
	pieces [][]byte
}

func newFrameReader(pieces [][]byte) *frameReader {
	r := &frameReader{pieces: pieces, ends: make([]int64, len(pieces))}
	var end int64
	for i, piece := range pieces {
		end += int64(len(piece))
		r.ends[i] = end
	}
	return r
}

// ReadAt implements io.ReaderAt.
func (r *frameReader) ReadAt(buffer []byte, offset int64) (n int, err error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if r.pieces == nil {
		return 0, errFrameRevoked
	}

	first, _ := slices.BinarySearch(r.ends, offset+1)
	for i := first; i < len(r.pieces) && n < len(buffer); i++ {
		start := r.ends[i] - int64(len(r.pieces[i]))
		n += copy(buffer[n:], r.pieces[i][offset+int64(n)-start:])
	}
	if n < len(buffer) {
		return n, io.EOF
	}
	return n, nil
}

// revoke waits for the reads under way, and fails all later ones. After it the pieces may be changed.
func (r *frameReader) revoke() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pieces = nil
}
