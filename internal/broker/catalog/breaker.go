package catalog

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrUnreachable fails every call at once, from the time that a Heartbeat fails until one succeeds.
var ErrUnreachable = errors.New("the catalog does not answer")

// A breaker is a circuit breaker for the connections to PostgreSQL. A heartbeat that fails opens it, and one that
// succeeds closes it. The time for which it stays closed is a period, and a connection is used in only one period.
type breaker struct {
	mu sync.Mutex
	// period ends when the breaker opens.
	period    context.Context
	endPeriod context.CancelCauseFunc
	// heartbeat is closed and replaced by each heartbeat that succeeds.
	heartbeat chan struct{}
}

func newBreaker() *breaker {
	b := &breaker{heartbeat: make(chan struct{})}
	b.period, b.endPeriod = context.WithCancelCause(context.Background())
	return b
}

// currentPeriod returns a context that ends when the breaker opens, or has ended if it is open.
func (b *breaker) currentPeriod() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.period
}

// nextHeartbeat returns a channel that is closed when a heartbeat next succeeds.
func (b *breaker) nextHeartbeat() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.heartbeat
}

// open is called after each heartbeat that fails.
func (b *breaker) open(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.endPeriod(fmt.Errorf("%w: %s", ErrUnreachable, cause.Error()))
}

// close is called after each heartbeat that succeeds.
func (b *breaker) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.heartbeat)
	b.heartbeat = make(chan struct{})
	if b.period.Err() != nil {
		b.period, b.endPeriod = context.WithCancelCause(context.Background())
	}
}
