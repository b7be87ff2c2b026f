// Package kafkaerr holds the errors that a Kafka client is told by their code.
// Any other error leaves the outcome open, and is reported as one to retry.
package kafkaerr

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// An Error says that a request had no effect, and why.
type Error struct {
	Code *kerr.Error
	Why  string
}

// New returns an *Error.
func New(code *kerr.Error, format string, args ...any) error {
	return &Error{code, fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Why }

// Unwrap lets errors.Is match the code.
func (e *Error) Unwrap() error { return e.Code }

// CodeOf returns the code that err carries, or nil.
func CodeOf(err error) *kerr.Error {
	code, _ := errors.AsType[*kerr.Error](err)
	return code
}
