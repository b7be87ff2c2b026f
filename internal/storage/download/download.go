// Package download fetches ranges of WAL files and packs for consumers, and keeps them for a while.
//
// Ranges that are asked for together and lie close together share one GET. A download is shared by all who want a range
// within it, and goes on when they stop waiting, so that a consumer advances however short its fetches are. Objects never
// change, so nothing here is ever stale. The package verifies nothing: its caller does, and can have bad bytes forgotten.
package download

import (
	"cmp"
	"container/list"
	"context"
	"log/slog"
	"slices"
	"sync"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// MaxGap is the most bytes that a download reads through between two ranges, rather than make another request.
	MaxGap = 64 << 10
	// MaxSize bounds a download of several ranges. Larger ones would arrive later than several small ones side by side.
	MaxSize = 4 << 20

	// overhead is what a download costs in memory beyond its bytes.
	overhead = 512
)

// A Range is some bytes of an object.
type Range struct {
	Key            string
	Position, Size int64
}

func (r Range) end() int64 { return r.Position + r.Size }

func (r Range) contains(other Range) bool {
	return r.Position <= other.Position && other.end() <= r.end()
}

// A Cache is the downloads that are under way, and the finished ones that were used last. It is safe for concurrent use.
type Cache struct {
	bucket  store.Bucket
	retrier *retry.Retrier
	log     *slog.Logger
	limit   int64

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex // guards the rest, and each download's element and isAhead
	// byObject has each object's downloads in order of position. None lies within another.
	byObject map[string][]*download
	// recent has the finished downloads, the last one used first. size is what they cost.
	recent list.List
	size   int64
	// aheadSize is the bytes that have been read ahead, and that nobody has asked for yet.
	aheadSize int64
}

// New returns a Cache that keeps up to limit bytes. The caller must call Close.
func New(bucket store.Bucket, policy retry.Policy, limit int64, log *slog.Logger) *Cache {
	c := &Cache{bucket: bucket, retrier: retry.New(policy), log: log, limit: limit, byObject: map[string][]*download{}}
	c.ctx, c.stop = context.WithCancel(context.Background())
	return c
}

// Close ends the downloads that are under way.
func (c *Cache) Close() {
	c.stop()
	c.workers.Wait()
}

// Cached returns how many bytes the cache holds, and how many it may hold.
func (c *Cache) Cached() (used, limit int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size, c.limit
}

// Limit returns how many bytes the cache may hold.
func (c *Cache) Limit() int64 { return c.limit }

// Start begins to download those of the ranges that the cache lacks, and returns a piece for each range.
// Downloads begin in the order of their first ranges.
func (c *Cache) Start(ranges ...Range) []Piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	downloads := c.plan(ranges)
	for _, d := range downloads {
		c.insert(d)
	}
	pieces := make([]Piece, len(ranges))
	for i, r := range ranges {
		d := c.find(r)
		c.markUsed(d)
		pieces[i] = Piece{Range: r, from: d}
	}
	c.run(downloads)
	return pieces
}

// ReadAhead is Start for ranges that will probably be wanted soon. It begins only as many as leave half of the cache to others.
func (c *Cache) ReadAhead(ranges ...Range) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var admitted []*download
	for _, d := range c.plan(ranges) {
		if c.aheadSize+d.Size > c.limit/2 {
			break
		}
		d.isAhead = true
		c.aheadSize += d.Size
		c.insert(d)
		admitted = append(admitted, d)
	}
	c.run(admitted)
}

// KeepAhead is ReadAhead for the ranges that follow a reader's place in one object. It does nothing
// until the reader has used up half of them, which makes for fewer and larger requests.
func (c *Cache) KeepAhead(ranges []Range) {
	if len(ranges) == 0 {
		return
	}
	c.mu.Lock()
	hasEnough := c.find(ranges[len(ranges)/2]) != nil
	c.mu.Unlock()
	if !hasEnough {
		c.ReadAhead(ranges...)
	}
}

// Forget drops the download that a piece is of, because its bytes have turned out to be wrong.
func (c *Cache) Forget(p Piece) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.remove(p.from)
}

// plan returns new downloads for the ranges that the cache lacks. The caller holds mu.
func (c *Cache) plan(ranges []Range) (downloads []*download) {
	var missing []int
	for i, r := range ranges {
		if c.find(r) == nil {
			missing = append(missing, i)
		}
	}
	slices.SortFunc(missing, func(a, b int) int {
		return cmp.Or(cmp.Compare(ranges[a].Key, ranges[b].Key), cmp.Compare(ranges[a].Position, ranges[b].Position))
	})

	var last *download
	for _, i := range missing {
		r := ranges[i]
		if last == nil || !last.canTake(r) {
			last = &download{Range: r, order: i, done: make(chan struct{})}
			downloads = append(downloads, last)
		}
		last.Size = max(last.end(), r.end()) - last.Position
		last.order = min(last.order, i)
	}
	slices.SortFunc(downloads, func(a, b *download) int { return cmp.Compare(a.order, b.order) })
	return downloads
}

// canTake reports whether a download that has not begun should grow to include a range, which does not begin before it.
func (d *download) canTake(r Range) bool {
	switch {
	case r.Key != d.Key:
		return false
	case r.Position < d.end():
		return true
	default:
		return r.Position-d.end() <= MaxGap && r.end()-d.Position <= MaxSize
	}
}

// find returns the download that contains a range, or nil. The caller holds mu.
func (c *Cache) find(r Range) *download {
	downloads := c.byObject[r.Key]
	after := searchPosition(downloads, r.Position+1)
	if after > 0 && downloads[after-1].contains(r) {
		return downloads[after-1]
	}
	return nil
}

// searchPosition returns the index of the first download that begins at or after position.
func searchPosition(downloads []*download, position int64) int {
	i, _ := slices.BinarySearchFunc(downloads, position, func(d *download, position int64) int { return cmp.Compare(d.Position, position) })
	return i
}

// insert adds a download in the place of those that lie within it. The caller holds mu.
func (c *Cache) insert(d *download) {
	i := searchPosition(c.byObject[d.Key], d.Position)
	for i < len(c.byObject[d.Key]) && d.contains(c.byObject[d.Key][i].Range) {
		c.remove(c.byObject[d.Key][i])
	}
	c.byObject[d.Key] = slices.Insert(c.byObject[d.Key], i, d)
	d.isListed = true
}

// remove drops a download. Those who have a piece of it can still use that. The caller holds mu.
func (c *Cache) remove(d *download) {
	if !d.isListed {
		return
	}
	d.isListed = false
	c.markUsed(d)
	if d.element != nil {
		c.recent.Remove(d.element)
		d.element = nil
		c.size -= d.Size + overhead
	}
	i := searchPosition(c.byObject[d.Key], d.Position)
	c.byObject[d.Key] = slices.Delete(c.byObject[d.Key], i, i+1)
	if len(c.byObject[d.Key]) == 0 {
		delete(c.byObject, d.Key)
	}
}

// markUsed makes a download the last to be evicted. The caller holds mu.
func (c *Cache) markUsed(d *download) {
	if d.isAhead {
		d.isAhead = false
		c.aheadSize -= d.Size
	}
	if d.element != nil {
		c.recent.MoveToFront(d.element)
	}
}

// keep takes in a download that has ended. One that has failed, or has found less than was asked for, is not kept.
func (c *Cache) keep(d *download) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !d.isListed || d.err != nil || int64(len(d.data)) < d.Size {
		c.remove(d)
		return
	}
	d.element = c.recent.PushFront(d)
	c.size += d.Size + overhead
	for c.size > c.limit {
		c.remove(c.recent.Back().Value.(*download))
	}
}
