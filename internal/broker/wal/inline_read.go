package wal

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yarder-project/yarder/internal/broker/catalog"
)

// These hold the last seconds of several brokers. Older files have moved to the bucket.
const (
	inlineCacheBytes = 32 << 20
	inlineCacheFiles = 128
)

// An inlineCache keeps what has been read of WAL files in the catalog. A file only grows,
// so each byte is asked for once, however many consumers want it.
type inlineCache struct {
	// read is catalog.Catalog's ReadInline.
	read func(ctx context.Context, id, position int64) ([]byte, error)

	mu    sync.Mutex // guards files, and the data of each
	files map[int64]*cachedFile
}

type cachedFile struct {
	// reading is held while more of the file is read.
	reading   *semaphore.Weighted
	data      []byte
	createdAt time.Time
}

// copyExtent reports false if the extent's file is no longer in the catalog.
func (c *inlineCache) copyExtent(ctx context.Context, e catalog.Extent, into []byte) (found bool, err error) {
	f := c.file(e.Object)
	if err := f.reading.Acquire(ctx, 1); err != nil {
		return false, context.Cause(ctx)
	}
	defer f.reading.Release(1)

	if int64(len(f.data)) < endPosition(e) {
		more, err := c.read(ctx, e.Object, int64(len(f.data)))
		if err != nil {
			return false, err
		}
		c.grow(f, more)
	}
	if int64(len(f.data)) < endPosition(e) {
		return false, nil
	}
	copy(into, f.data[e.Position:endPosition(e)])
	return true, nil
}

func (c *inlineCache) file(id int64) *cachedFile {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.files[id] == nil {
		c.files[id] = &cachedFile{reading: semaphore.NewWeighted(1), createdAt: time.Now()}
	}
	return c.files[id]
}

// grow adds to a file, and drops the files that were first read longest ago until the cache is within its bounds.
func (c *inlineCache) grow(f *cachedFile, more []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f.data = append(f.data, more...)

	newestFirst := func(a, b int64) int { return c.files[b].createdAt.Compare(c.files[a].createdAt) }
	size := 0
	for i, id := range slices.SortedFunc(maps.Keys(c.files), newestFirst) {
		size += cap(c.files[id].data)
		if size > inlineCacheBytes || i >= inlineCacheFiles {
			delete(c.files, id)
		}
	}
}
