// Package cache keeps values in memory within a bound in bytes, and makes
// everyone who wants a missing value share one load of it.
//
// It evicts the least recently used value. Readers here stream: each value is
// wanted a few times soon after it is loaded, and a policy that admits by
// frequency would turn away exactly those.
package cache

import (
	"container/list"
	"context"
	"sync"
)

// overhead is charged for each value beside its own size.
const overhead = 256

// A Cache is safe for concurrent use. Its values are shared and must not be changed.
type Cache[K comparable, V any] struct {
	limit  int64
	sizeOf func(V) int64

	mu      sync.Mutex
	entries map[K]*Entry[K, V] // loaded or being loaded
	recent  list.List          // of the loaded ones, the most recent first
	size    int64
}

// New returns a cache that holds up to limit bytes, as sizeOf counts them.
func New[K comparable, V any](limit int64, sizeOf func(V) int64) *Cache[K, V] {
	return &Cache[K, V]{limit: limit, sizeOf: sizeOf, entries: map[K]*Entry[K, V]{}}
}

// An Entry is a value, or the promise of one.
type Entry[K comparable, V any] struct {
	cache *Cache[K, V]
	key   K
	done  chan struct{}

	// Written under the cache's lock, before done is closed.
	filled bool
	value  V
	err    error
	size   int64
	place  *list.Element
}

// Claim returns the entry for key. If it is new, the caller must Fill it.
func (c *Cache[K, V]) Claim(key K) (e *Entry[K, V], isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[key]; ok {
		if e.place != nil {
			c.recent.MoveToFront(e.place)
		}
		return e, false
	}
	e = &Entry[K, V]{cache: c, key: key, done: make(chan struct{})}
	c.entries[key] = e
	return e, true
}

// Get returns key's value if it has been loaded.
func (c *Cache[K, V]) Get(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[key]; e != nil && e.place != nil {
		c.recent.MoveToFront(e.place)
		return e.value, true
	}
	return value, false
}

// Forget drops key. A load under way still answers those who wait for it.
func (c *Cache[K, V]) Forget(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[key]; ok {
		c.drop(e)
	}
}

// Size returns the bytes in use.
func (c *Cache[K, V]) Size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size
}

func (c *Cache[K, V]) drop(e *Entry[K, V]) {
	delete(c.entries, e.key)
	if e.place != nil {
		c.recent.Remove(e.place)
		c.size -= e.size
	}
}

// Fill gives the outcome of a load to all who wait. A failure is not kept. Only
// the first Fill counts, so a loader may fail all its entries as it leaves.
func (e *Entry[K, V]) Fill(value V, err error) {
	c := e.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.filled {
		return
	}
	e.filled, e.value, e.err = true, value, err
	close(e.done)
	if c.entries[e.key] != e {
		return
	}
	if err == nil {
		e.size = c.sizeOf(value) + overhead
	}
	if err != nil || e.size > c.limit {
		c.drop(e)
		return
	}
	e.place = c.recent.PushFront(e)
	for c.size += e.size; c.size > c.limit; {
		c.drop(c.recent.Back().Value.(*Entry[K, V]))
	}
}

// Wait returns the entry's value. If ctx ends first, the load goes on for others.
func (e *Entry[K, V]) Wait(ctx context.Context) (value V, err error) {
	select {
	case <-e.done:
		return e.value, e.err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}
