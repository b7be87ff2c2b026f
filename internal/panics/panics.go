// Package panics turns a panic into an error, so that a bug fails one operation and does not end the process.
package panics

import (
	"fmt"
	"runtime/debug"
)

// PanicError is a panic that was caught.
type PanicError struct {
	Value any
	Stack []byte
}

func (p *PanicError) Error() string {
	return fmt.Sprintf("internal error (please report it): panic: %v\n%s", p.Value, p.Stack)
}

// Catch runs fn and returns its error, or a *PanicError if it panics.
// Every goroutine that Yarder starts does its work inside Catch.
func Catch(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = &PanicError{Value: v, Stack: debug.Stack()}
		}
	}()
	return fn()
}
