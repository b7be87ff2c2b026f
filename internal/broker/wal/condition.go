package wal

import (
	"context"
	"sync"
)

// A condition is a mutex with a condition variable, whose waits take a context. Its zero value is ready.
type condition struct {
	sync.Mutex
	// changed is closed by broadcast. It is nil while nobody waits.
	changed chan struct{}
}

// broadcast wakes every call of waitUntil. The caller holds the lock.
func (c *condition) broadcast() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// waitUntil returns once ready, which runs under the lock, is true.
func (c *condition) waitUntil(ctx context.Context, ready func() bool) error {
	for {
		c.Lock()
		if ready() {
			c.Unlock()
			return nil
		}
		if c.changed == nil {
			c.changed = make(chan struct{})
		}
		changed := c.changed
		c.Unlock()

		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
