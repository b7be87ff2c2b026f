package catalog

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// ErrUnreachable fails every call at once, from a Beat that has failed until one succeeds.
var ErrUnreachable = errors.New("the catalog does not answer")

// A breaker is a circuit breaker for the connections to PostgreSQL. A heartbeat that fails opens it, and one that
// succeeds closes it. No connection that was made before it opened is used again.
type breaker struct {
	mu     sync.Mutex
	period context.Context // ends when the breaker opens
	end    context.CancelCauseFunc
	beat   chan struct{} // is closed and replaced by each heartbeat that succeeds
}

func newBreaker() *breaker {
	b := &breaker{beat: make(chan struct{})}
	b.period, b.end = context.WithCancelCause(context.Background())
	return b
}

// current returns a context that ends when the breaker opens, or has ended if it is open.
func (b *breaker) current() context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.period
}

// nextBeat returns a channel that is closed when a heartbeat next succeeds.
func (b *breaker) nextBeat() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.beat
}

func (b *breaker) open(cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.end(fmt.Errorf("%w: %s", ErrUnreachable, cause.Error()))
}

func (b *breaker) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.beat)
	b.beat = make(chan struct{})
	if b.period.Err() != nil {
		b.period, b.end = context.WithCancelCause(context.Background())
	}
}
