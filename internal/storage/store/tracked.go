package store

import (
	"errors"
	"io"
)

// A TrackedReader remembers its reader's failure, so that a parser's error can be told from the network's.
type TrackedReader struct {
	Reader io.Reader
	Err    error
}

func (r *TrackedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		r.Err = err
	}
	return n, err
}

// Classify returns the reader's failure if it had one, and otherwise takes a parser's error for damage.
func (r *TrackedReader) Classify(parseErr error) error {
	if parseErr == nil || r.Err != nil {
		return r.Err
	}
	return &Error{Class: Corrupt, Err: parseErr}
}
