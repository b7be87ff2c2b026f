package store

import (
	"errors"
	"fmt"
	"strings"
)

// A Class says what can be done about a failure.
type Class int

const (
	// Permanent failures will not pass by themselves. An error that is not an *Error is one.
	Permanent Class = iota
	// Transient failures are worth repeating until the deadline.
	Transient
	// Throttled is a request to slow down.
	Throttled
	// Denied is a refusal of the credentials, which may be in the middle of a rotation.
	Denied
	// Corrupt means that bytes did not match their checksum, perhaps only on the wire.
	Corrupt
	// NotFound means that the bucket exists and the object does not.
	NotFound
	// OutOfRange means that the object ends before the range begins.
	OutOfRange
	// UploadGone means that a multipart upload cannot be finished under its id.
	UploadGone
)

var classNames = [...]string{
	Permanent:  "permanent",
	Transient:  "transient",
	Throttled:  "throttled",
	Denied:     "denied",
	Corrupt:    "corrupt",
	NotFound:   "not_found",
	OutOfRange: "out_of_range",
	UploadGone: "upload_gone",
}

// String returns the class's name in metrics.
func (c Class) String() string { return classNames[c] }

// Error is the failure of one request.
type Error struct {
	Class  Class
	Status int    // HTTP status, if there was one
	Code   string // the store's name for the failure
	Err    error
	Hint   string // what the operator can do
	// Unsettled means that no final answer came, so the store may yet carry the request out.
	Unsettled bool
}

func (e *Error) Error() string {
	var words []string
	if e.Status != 0 {
		words = append(words, strings.TrimSpace(fmt.Sprintf("%d %s", e.Status, e.Code)))
	}
	if e.Err != nil {
		words = append(words, e.Err.Error())
	}
	text := strings.Join(words, ": ")
	if e.Hint != "" {
		text += " (" + e.Hint + ")"
	}
	return text
}

func (e *Error) Unwrap() error { return e.Err }

// Errorf returns an *Error of the given class.
func Errorf(class Class, format string, args ...any) *Error {
	return &Error{Class: class, Err: fmt.Errorf(format, args...)}
}

// ClassOf returns the class of the outermost *Error in err. It returns Permanent if there is none, even for a nil err.
func ClassOf(err error) Class {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Class
	}
	return Permanent
}

// Unsettled reports whether the store may yet carry out the request that failed with err.
// An error that is not an *Error tells nothing about the request, so it counts as unsettled.
func Unsettled(err error) bool {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Unsettled
	}
	return err != nil
}

// StatusOf returns the HTTP status that a request failed with, or 0 if it got none.
func StatusOf(err error) int {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Status
	}
	return 0
}
