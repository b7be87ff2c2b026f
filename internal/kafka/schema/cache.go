package schema

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// cacheBytes bounds a Cache, by the estimate of cacheEntry.bytes.
	cacheBytes = 128 << 20
	// parsedBytesPerTextByte is about how much memory a parsed schema takes for each byte of its text.
	parsedBytesPerTextByte = 48
	entryOverheadBytes     = 512

	// idLifetime is how long an id's schema is used before the source is asked again.
	// An id changes its meaning only if it is deleted for good and then imported.
	idLifetime      = 5 * time.Minute
	latestLifetime  = 3 * time.Second
	failureLifetime = time.Second

	// loadTimeout bounds one load, which goes on for other callers when the one who began it has left.
	loadTimeout = 30 * time.Second
)

// A Cache keeps the schemas of a Source, parsed. It is safe for concurrent use, and all who want one schema share one load of it.
// It evicts the least recently used.
type Cache struct {
	source Source

	mu      sync.Mutex
	entries map[cacheKey]*cacheEntry
	loads   map[cacheKey]*cacheEntry // under way
	byUse   list.List                // of *cacheEntry, the most recent first
	bytes   int
}

// A cacheKey is an id, or else a subject whose latest version is meant.
type cacheKey struct {
	id      int
	subject string
	latest  bool
}

// A cacheEntry is the outcome of one load. Its fields are set before loaded is closed.
type cacheEntry struct {
	key     cacheKey
	loaded  chan struct{}
	id      int
	schema  *Schema
	err     error
	expires time.Time
	element *list.Element
}

// NewCache returns an empty cache.
func NewCache(source Source) *Cache {
	return &Cache{source: source, entries: map[cacheKey]*cacheEntry{}, loads: map[cacheKey]*cacheEntry{}}
}

// ByID returns the schema with an id. The error is ErrNotFound, an *InvalidError, or else a passing fault.
// The first two are remembered for a second.
func (c *Cache) ByID(ctx context.Context, id int) (*Schema, error) {
	_, s, err := c.get(ctx, cacheKey{id: id})
	if err != nil {
		return nil, fmt.Errorf("schema %d: %w", id, err)
	}
	return s, nil
}

// Latest returns a subject's newest schema, as of a few seconds ago at most. Its errors are those of ByID.
func (c *Cache) Latest(ctx context.Context, subject string) (id int, s *Schema, err error) {
	id, s, err = c.get(ctx, cacheKey{subject: subject, latest: true})
	if err != nil {
		return 0, nil, fmt.Errorf("the latest schema of subject %q: %w", subject, err)
	}
	return id, s, nil
}

func (c *Cache) get(ctx context.Context, key cacheKey) (int, *Schema, error) {
	c.mu.Lock()
	old := c.entries[key]
	if old != nil && time.Now().Before(old.expires) {
		c.byUse.MoveToFront(old.element)
		c.mu.Unlock()
		return old.id, old.schema, old.err
	}
	e := c.loads[key]
	if e == nil && ctx.Err() == nil {
		e = &cacheEntry{key: key, loaded: make(chan struct{})}
		c.loads[key] = e
		go c.load(context.WithoutCancel(ctx), e, old)
	}
	c.mu.Unlock()
	if e == nil {
		return 0, nil, ctx.Err()
	}

	select {
	case <-e.loaded:
		return e.id, e.schema, e.err
	case <-ctx.Done():
		return 0, nil, ctx.Err()
	}
}

// load fills e, and puts it in the place of old, which has expired or is nil.
func (c *Cache) load(ctx context.Context, e, old *cacheEntry) {
	defer close(e.loaded)
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()

	var known *Schema
	if old != nil {
		known = old.schema
	}
	e.err = panics.Catch(func() (err error) {
		e.id, e.schema, err = c.read(ctx, e.key, known)
		return err
	})
	if isPassing(e.err) && known != nil && !e.key.latest {
		// A registry that is down does not stop the reading of records whose schemas are known.
		e.id, e.schema, e.err = old.id, known, nil
	}
	e.expires = time.Now().Add(e.lifetime())

	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.loads, e.key)
	if !isPassing(e.err) {
		c.keep(e)
	}
}

// read asks the source. It returns known itself if that is still the answer, since callers key their own work by the pointer.
func (c *Cache) read(ctx context.Context, key cacheKey, known *Schema) (id int, s *Schema, err error) {
	var d Definition
	if key.latest {
		id, d, err = c.source.BySubject(ctx, key.subject, Latest)
	} else {
		id = key.id
		d, err = c.source.ByID(ctx, id)
	}
	if err != nil {
		return 0, nil, err
	}
	if known != nil && known.Text == d.Text && slices.Equal(known.References, d.References) {
		return id, known, nil
	}
	s, err = parse(ctx, d, c.source, true)
	return id, s, err
}

// keep adds an entry and evicts others to make room. The caller holds mu.
func (c *Cache) keep(e *cacheEntry) {
	if old := c.entries[e.key]; old != nil {
		c.remove(old)
	}
	for c.bytes+e.bytes() > cacheBytes && c.byUse.Len() > 0 {
		c.remove(c.byUse.Back().Value.(*cacheEntry))
	}
	c.entries[e.key] = e
	c.bytes += e.bytes()
	e.element = c.byUse.PushFront(e)
}

func (c *Cache) remove(e *cacheEntry) {
	delete(c.entries, e.key)
	c.bytes -= e.bytes()
	c.byUse.Remove(e.element)
}

func (e *cacheEntry) bytes() int {
	size := entryOverheadBytes + len(e.key.subject)
	if e.schema != nil {
		size += parsedBytesPerTextByte * e.schema.textBytes
	}
	return size
}

func (e *cacheEntry) lifetime() time.Duration {
	switch {
	case e.err != nil:
		return failureLifetime
	case e.key.latest:
		return latestLifetime
	default:
		return idLifetime
	}
}

// isPassing reports whether err is a fault after which another try may succeed.
func isPassing(err error) bool {
	if err == nil || errors.Is(err, ErrNotFound) {
		return false
	}
	_, invalid := errors.AsType[*InvalidError](err)
	return !invalid
}
