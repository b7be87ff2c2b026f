// Package kafkaerr holds the errors that reach a Kafka client with an error code of their own.
//
// Such an error is a definite refusal: the request has had no effect. Any other error leaves the outcome
// unknown, and the client is told to retry.
package kafkaerr

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

// An Error says that a request had no effect, and why.
type Error struct {
	Code *kerr.Error
	// Why is the message for the client.
	Why string
}

// New returns an *Error with the given code, and a message that is formatted as by fmt.Sprintf.
func New(code *kerr.Error, format string, args ...any) error {
	return &Error{Code: code, Why: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Why }

// Unwrap lets errors.Is match the code.
func (e *Error) Unwrap() error { return e.Code }

// CodeOf returns the code that err carries, or nil.
func CodeOf(err error) *kerr.Error {
	code, _ := errors.AsType[*kerr.Error](err)
	return code
}
