package web

import (
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// RangeHeader returns the Range of a Get, or "" for a whole object.
func RangeHeader(offset, length int64) string {
	switch {
	case length != store.ToEnd:
		return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
	case offset > 0:
		return fmt.Sprintf("bytes=%d-", offset)
	}
	return ""
}

// A Reply is the answer to a Get. Its length is negative if it states none.
type Reply struct {
	Body          io.ReadCloser
	ContentRange  string
	ContentLength int64
	Version       string
}

// Object checks that the reply holds the range that was asked for, and closes it if not.
func (r Reply) Object(offset, length int64) (*store.Object, error) {
	length, size, err := r.check(offset, length)
	if err != nil {
		_ = r.Body.Close()
		return nil, err
	}
	object := store.NewObject(r.Body, length, size)
	object.Version = r.Version
	return object, nil
}

func (r Reply) check(offset, length int64) (int64, int64, error) {
	var first, last, size int64
	switch {
	case r.ContentRange != "":
		if _, err := fmt.Sscanf(r.ContentRange, "bytes %d-%d/%d", &first, &last, &size); err != nil {
			return 0, 0, store.Errorf(store.Corrupt, "the reply has the Content-Range %q", r.ContentRange)
		}
	case r.ContentLength >= 0:
		size = r.ContentLength
		last = size - 1
	default:
		return 0, 0, store.Errorf(store.Corrupt, "the reply does not state its length")
	}
	if whole := offset == 0 && length == store.ToEnd; !whole && offset >= size {
		return 0, 0, store.Errorf(store.OutOfRange, "the object has only %d bytes", size)
	}
	if length == store.ToEnd || length > size-offset {
		length = size - offset
	}
	if first != offset || last < offset+length-1 {
		return 0, 0, store.Errorf(store.Corrupt, "the reply holds bytes %d to %d, not %d to %d", first, last, offset, offset+length-1)
	}
	return length, size, nil
}
