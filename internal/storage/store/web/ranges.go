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

// UnknownLength is the ContentLength of a Reply that states none, as in net/http.
const UnknownLength int64 = -1

// A Reply is the answer to a Get.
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

// check returns the length of the range, cut to the object's end, and the size of the whole object.
func (r Reply) check(offset, length int64) (rangeLength, size int64, err error) {
	first, last, size, err := r.contents()
	if err != nil {
		return 0, 0, err
	}
	length, err = store.ClampRange(offset, length, size)
	if err != nil {
		return 0, 0, err
	}

	wantedLast := offset + length - 1
	if first != offset || last < wantedLast {
		return 0, 0, store.Errorf(store.Corrupt, "the reply holds bytes %d to %d, not %d to %d", first, last, offset, wantedLast)
	}
	return length, size, nil
}

// contents returns the positions of the first and the last byte that the reply holds, and the size of the whole object.
func (r Reply) contents() (first, last, size int64, err error) {
	switch {
	case r.ContentRange != "":
		if _, err := fmt.Sscanf(r.ContentRange, "bytes %d-%d/%d", &first, &last, &size); err != nil {
			return 0, 0, 0, store.Errorf(store.Corrupt, "the reply has the Content-Range %q", r.ContentRange)
		}
		return first, last, size, nil
	case r.ContentLength >= 0:
		return 0, r.ContentLength - 1, r.ContentLength, nil
	default:
		return 0, 0, 0, store.Errorf(store.Corrupt, "the reply does not state its length")
	}
}
