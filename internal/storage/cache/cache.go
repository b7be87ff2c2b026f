// Package cache keeps values within a bound in bytes: a Cache in memory, and a Disk in files.
//
// Everyone who wants a value that a Cache lacks shares one load of it, and a load that fails is never kept.
// A Disk returns only bytes that pass their checksum.
//
// Both evict the least recently used value. Readers here go through a log in order, so each value is wanted a few times
// soon after it is loaded. A policy that admits by frequency would turn away exactly those values.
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

	// These are written once, under the cache's lock, before done is closed.
	filled bool
	value  V
	err    error

	// These are guarded by the cache's lock.
	size    int64
	element *list.Element // in the cache's recent list; nil until the value is loaded and kept
}

// Claim returns the entry for key. If it is new, the caller must Fill it.
func (c *Cache[K, V]) Claim(key K) (e *Entry[K, V], isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[key]; ok {
		if e.element != nil {
			c.recent.MoveToFront(e.element)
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
	entry := c.entries[key]
	if entry == nil || entry.element == nil {
		return value, false
	}
	c.recent.MoveToFront(entry.element)
	return entry.value, true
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

// drop removes an entry. The caller holds the lock.
func (c *Cache[K, V]) drop(e *Entry[K, V]) {
	delete(c.entries, e.key)
	if e.element != nil {
		c.recent.Remove(e.element)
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
	e.filled = true
	e.value = value
	e.err = err
	close(e.done)

	if c.entries[e.key] != e {
		// The key was forgotten during the load, so the value may be stale.
		return
	}
	if err != nil {
		c.drop(e)
		return
	}
	e.size = c.sizeOf(value) + overhead
	if e.size > c.limit {
		c.drop(e)
		return
	}

	e.element = c.recent.PushFront(e)
	c.size += e.size
	for c.size > c.limit {
		oldest := c.recent.Back().Value.(*Entry[K, V])
		c.drop(oldest)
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
