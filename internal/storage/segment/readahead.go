package segment

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Read-ahead keeps downloads running in front of sequential readers.
//
// Kafka opens a segment anew for every fetch and never says who is reading, so readers are told apart by their places:
// a read that begins near the end of an earlier one is taken to be the same consumer's. Once a consumer has read
// sequentialFrom bytes, it gets a window of downloads in front of it, which grows with the distance read and reaches
// into the next segments. All windows together take under half of the cache, so that nothing is evicted unread.
//
// This only warms the cache. A wrong guess or a failed download costs a request, and never fails a read.

const (
	// onDemandBytes is the most that a read downloads for itself: one fetch of Kafka's, and what the socket holds beyond it.
	onDemandBytes = 1536 << 10

	// A consumer that has read sequentialFrom bytes has a window of windowGrowth times the distance, up to maxWindow.
	sequentialFrom = 2 << 20
	windowGrowth   = 4
	maxWindow      = 48 << 20
	// getsPerWindow is how many GETs a window is split into, unless they would be larger than maxGetBytes.
	getsPerWindow = 4
	// maxSegmentsAhead bounds how many segments one window reaches into.
	maxSegmentsAhead = 16

	// A fetch may begin this far before or after where the last one ended, and still follow it.
	lookBack  = 4 << 20
	lookAhead = 1 << 20

	// A consumer that reads nothing gives up its share of the cache after consumerIdle, and is forgotten after consumerExpiry.
	consumerIdle   = 5 * time.Second
	consumerExpiry = 30 * time.Second
	maxConsumers   = 1024

	// deniedPause is how long there is no listing after one was refused.
	deniedPause = 10 * time.Minute
)

type readAhead struct {
	mu        sync.Mutex // guards deniedAt, consumers and their fields
	consumers []*consumer
	deniedAt  time.Time

	successors *cache.Cache[Name, Name]
}

// A consumer is a series of reads that follow each other.
type consumer struct {
	layout   *layout // of the segment that it is in
	position int64   // the furthest so far
	distance int64   // the bytes that it has read, in all segments
	seenAt   time.Time

	prefetchedTo int64 // how far downloads have been begun; past the segment's size, in those that follow
	findingNext  bool  // A search for the segments that follow is under way.
	inLast       bool  // No segment follows, as far as is known.
}

// continuesAt reports whether a read at a position of l is likely to be this consumer's.
func (c *consumer) continuesAt(l *layout, position int64) bool {
	if c.layout.fingerprint == l.fingerprint {
		// c.position is the end of a block, which is further from the end of the fetch if blocks are large.
		slack := max(0, l.blockSize-preferredBlockSize)
		return c.position-lookBack-slack <= position && position <= c.position+lookAhead
	}
	atBoundary := position <= lookAhead && c.position >= c.layout.size-lookAhead
	return atBoundary && c.layout.endOffset+1 == l.startOffset && c.layout.name.folder() == l.name.folder()
}

// hasWindow reports whether the consumer takes a share of the cache.
func (c *consumer) hasWindow(now time.Time) bool {
	finished := c.inLast && c.position >= c.layout.size
	return c.distance >= sequentialFrom && now.Sub(c.seenAt) < consumerIdle && !finished
}

// track notes a read, and returns its consumer and how many others have a window. The caller holds mu.
func (a *readAhead) track(l *layout, position, end int64, now time.Time) (c *consumer, otherWindows int64) {
	a.consumers = slices.DeleteFunc(a.consumers, func(c *consumer) bool { return now.Sub(c.seenAt) > consumerExpiry })
	for _, other := range a.consumers {
		if c == nil && other.continuesAt(l, position) {
			c = other
		} else if other.hasWindow(now) {
			otherWindows++
		}
	}

	switch {
	case c == nil:
		c = &consumer{layout: l, position: end}
		if len(a.consumers) == maxConsumers {
			a.consumers = a.consumers[1:]
		}
		a.consumers = append(a.consumers, c)
	case c.layout.fingerprint != l.fingerprint: // It has gone on into the next segment.
		c.layout = l
		c.position = 0
		c.prefetchedTo = 0
		c.inLast = false
	}
	c.distance += max(0, end-c.position)
	c.position = max(c.position, end)
	c.seenAt = now
	return c, otherWindows
}

// readAheadOf notes that someone wants the bytes from position up to end, and begins to download what they will want next.
func (r *Reader) readAheadOf(log *slog.Logger, l *layout, position, end int64) {
	r.ahead.mu.Lock()
	defer r.ahead.mu.Unlock()
	now := time.Now()
	c, otherWindows := r.ahead.track(l, position, end, now)
	if c.distance < sequentialFrom {
		return
	}

	roomForWindows := r.opts.LogCache * 3 / 8
	window := min(windowGrowth*c.distance, maxWindow, roomForWindows/(otherWindows+1))
	getSize := max(l.blockSize, roundDown(min(maxGetBytes, window/getsPerWindow), l.blockSize))
	from := max(c.prefetchedTo, c.position)
	to := roundDown(c.position+window, getSize)
	if to <= from {
		return
	}
	c.prefetchedTo = to
	r.prefetch(log, l, from, to, getSize)

	// The next segment is looked for a window early, since that takes two requests.
	nearEnd := to+window > l.size
	mayList := now.Sub(r.ahead.deniedAt) > deniedPause
	if nearEnd && mayList && !c.findingNext && !c.inLast {
		r.startNextSegments(log, c, to-l.size, getSize)
	}
}

func roundDown(n, multiple int64) int64 { return n / multiple * multiple }

// startNextSegments runs prefetchNextSegments for a consumer in the background. The caller holds r.ahead.mu.
func (r *Reader) startNextSegments(log *slog.Logger, c *consumer, bytes, getSize int64) {
	c.findingNext = true
	l := c.layout
	work := func(d *download) error {
		err := d.prefetchNextSegments(log, l, bytes, getSize)

		r.ahead.mu.Lock()
		defer r.ahead.mu.Unlock()
		c.findingNext = false
		c.inLast = err != nil && c.layout == l
		if store.ClassOf(err) == store.Denied {
			r.ahead.deniedAt = time.Now()
		}
		return nil
	}
	r.start(work, func(err error) { log.Warn("cannot read ahead", "cause", err) })
}

// prefetch begins downloads of those blocks of a range that nobody has asked for, getSize bytes to each.
func (r *Reader) prefetch(log *slog.Logger, l *layout, from, to, getSize int64) {
	o := l.logObject()
	end := ceilDiv(min(to, l.size), l.blockSize)
	for block := ceilDiv(from, l.blockSize); block < end; block++ {
		if entry, isNew := r.blocks.Claim(o.cacheKey(block)); isNew {
			r.load(log, o, entry, block, end-1, getSize)
		}
	}
}

// prefetchNextSegments prefetches so many bytes of the segments after l, with their manifests and indexes.
// If bytes is not positive, it prefetches only the next segment's manifest and indexes.
func (d *download) prefetchNextSegments(log *slog.Logger, l *layout, bytes, getSize int64) error {
	for range maxSegmentsAhead {
		next, err := getOrLoad(d.ctx, d.ahead.successors, l.name, func(entry *cache.Entry[Name, Name]) { entry.Fill(d.successor(l)) })
		if err != nil {
			return err
		}
		l, err = d.layout(d.ctx, log, next)
		if err != nil {
			return err
		}
		d.timeLimit.Renew()

		d.prefetchIndexes(log, l)
		d.prefetch(log, l, 0, bytes, getSize)
		bytes -= l.size
		if bytes <= 0 {
			break
		}
	}
	return nil
}

func (r *Reader) prefetchIndexes(log *slog.Logger, l *layout) {
	first := int64(slices.IndexFunc(l.indexes[:], func(s *span) bool { return s != nil && s.Size > 0 }))
	if first < 0 {
		return
	}
	o := l.indexObject()
	if entry, isNew := r.indexes.Claim(o.cacheKey(first)); isNew {
		r.load(log, o, entry, first, o.units-1, maxGetBytes)
	}
}

var errLastSegment = errors.New("no segment follows")

// successor lists the segments that begin where l ends. It is only a hint: Kafka may know of another copy.
func (d *download) successor(l *layout) (Name, error) {
	next, err := d.lastUnder(d.ctx, l.name.Prefix, fmt.Sprintf("%s%020d-", l.name.folder(), l.endOffset+1))
	if err == nil && next.Key == "" {
		err = errLastSegment
	}
	return next, err
}
