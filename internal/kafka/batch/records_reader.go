package batch

import (
	"encoding/binary"
	"errors"
	"io"
)

// The most bytes that the varint of a 32-bit and of a 64-bit number may have.
const (
	maxVarint  = 5
	maxVarlong = 10
)

var errMalformed = errors.New("missing or malformed")

// A recordReader reads the fields of records, from memory or from a stream. After an error it returns zeros.
type recordReader struct {
	window []byte // the bytes that are in memory, and have not been read
	left   int64  // how much of the current record has not been read
	err    error

	// Only for a stream.
	source    io.Reader // nil once it has ended
	buffer    []byte    // window is a part of it
	allowance int64     // how much more may be taken from source
}

// fail keeps the first error, and leaves nothing more to read.
func (r *recordReader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.window = nil
	r.source = nil
	r.left = 0
}

// fill reads until the window has n bytes or the stream ends. It overwrites what earlier reads returned.
// The buffer grows only as bytes arrive, so a length that is merely claimed costs nothing.
func (r *recordReader) fill(n int64) {
	if int64(len(r.window)) >= n || r.source == nil {
		return
	}
	filled := copy(r.buffer, r.window)
	for int64(filled) < n && r.source != nil {
		if filled == len(r.buffer) {
			larger := make([]byte, min(n, 2*int64(filled)))
			copy(larger, r.buffer)
			r.buffer = larger
		}
		read, err := r.source.Read(r.buffer[filled:])
		filled += read
		r.allowance -= int64(read)
		switch {
		case r.allowance < 0:
			r.fail(ErrTooLarge)
			return
		case errors.Is(err, io.EOF):
			r.source = nil
		case err != nil:
			r.fail(decompressError(err))
			return
		}
	}
	r.window = r.buffer[:filled]
}

// beginRecord reads a record's length. If that is at most maxContents, it brings all of the record into the window.
func (r *recordReader) beginRecord(maxContents int64) {
	// Until the length is known, only the length itself may be read.
	r.left = maxVarint
	length := r.varint(maxVarint)
	switch {
	case length < 0:
		r.fail(errMalformed)
	case r.source != nil && length > int64(len(r.window))+r.allowance:
		r.fail(ErrTooLarge)
	case length <= maxContents:
		r.left = length
		r.fill(length)
	default:
		r.left = length
	}
}

// rest returns as much of the current record as is in the window.
func (r *recordReader) rest() []byte {
	return r.window[:min(r.left, int64(len(r.window)))]
}

func (r *recordReader) varint(maxBytes int) int64 {
	if len(r.window) < maxBytes {
		r.fill(min(r.left, int64(maxBytes)))
	}
	value, n := binary.Varint(r.window)
	if n <= 0 || n > maxBytes || int64(n) > r.left {
		r.fail(errMalformed)
		return 0
	}
	r.window = r.window[n:]
	r.left -= int64(n)
	return value
}

// take passes over n bytes. It returns them if they were in the window, and otherwise a part of them.
func (r *recordReader) take(n int64) []byte {
	if n < 0 || n > r.left {
		r.fail(errMalformed)
		return nil
	}
	r.left -= n
	for n > int64(len(r.window)) {
		if r.source == nil {
			r.fail(errMalformed)
			return nil
		}
		n -= int64(len(r.window))
		r.window = nil
		r.fill(1)
	}
	taken := r.window[:n]
	r.window = r.window[n:]
	return taken
}

// nullable reads a length and takes that many bytes. It returns nil for null.
func (r *recordReader) nullable() []byte {
	n := r.varint(maxVarint)
	if n == -1 {
		return nil
	}
	return r.take(n)
}

// record reads the next record, whose offset and timestamp are relative to the batch's.
// If it has more than maxContents bytes, its key and its value only tell whether they are null,
// and memory does not depend on its size.
func (r *recordReader) record(maxContents int64) (record Record) {
	r.beginRecord(maxContents)
	if r.left > maxContents {
		record.Omitted = r.left
	}
	r.take(1) // attributes
	record.Timestamp = r.varint(maxVarlong)
	record.Offset = r.varint(maxVarint)
	record.Key = r.nullable()
	record.Value = r.nullable()
	headers := r.varint(maxVarint)
	record.headers = r.rest()
	for ; headers > 0 && r.err == nil; headers-- {
		r.take(r.varint(maxVarint)) // a key, which is never null
		r.nullable()
	}
	if headers < 0 || r.left > 0 {
		r.fail(errMalformed)
	}
	return record
}

// finish fails unless everything has been read. That is also when a codec checks its checksum.
func (r *recordReader) finish() error {
	r.fill(1)
	if len(r.window) > 0 {
		return errors.New("bytes follow the last record")
	}
	return r.err
}
