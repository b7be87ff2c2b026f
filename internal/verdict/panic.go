// Package verdict holds what makes every operation end in success or an error:
// panics turned into errors, and deadlines that can be paused and renewed.
package verdict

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
