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

const (
	// firstRun is what a read that follows no other downloads: one fetch of Kafka's, and what the socket holds beyond it.
	firstRun = 3 << 19
	// A reader that has come so far is sequential. Its window is then growth times the distance, up to maxWindow.
	sequentialFrom = 2 << 20
	growth         = 4
	maxWindow      = 48 << 20
	// A fetch may begin this far before or after where the last one ended, and still follow it.
	lookBack, lookAhead = 4 << 20, 1 << 20

	trailLife = 30 * time.Second
	maxTrails = 1024
	// maxHops bounds how many segments one window reaches into.
	maxHops = 16
	// deniedPause is how long there is no listing after one was refused.
	deniedPause = 10 * time.Minute
)

// A trail is where one reader has been. Kafka opens a segment anew for every
// fetch and never says who is reading, so readers are told apart by their places.
type trail struct {
	layout   *layout
	position int64 // the furthest so far
	distance int64
	asked    int64 // how far downloads have been begun; past the segment's size, in those that follow
	crossing bool  // a search for those is under way
	lastOne  bool  // none follows, as far as was known
	seenAt   time.Time
}

// readAhead keeps downloads running in front of sequential readers. All their
// windows together take under half of the cache, so that nothing is evicted unread.
type readAhead struct {
	mu         sync.Mutex
	trails     []*trail
	deniedAt   time.Time
	successors *cache.Cache[Name, Name]
}

func (t *trail) leadsTo(l *layout, position int64) bool {
	if t.layout.fingerprint == l.fingerprint {
		slack := max(0, l.blockSize-preferredBlockSize)
		return t.position-lookBack-slack <= position && position <= t.position+lookAhead
	}
	return position <= lookAhead && t.position >= t.layout.size-lookAhead && t.layout.endOffset+1 == l.startOffset &&
		t.layout.name.folder() == l.name.folder()
}

func (t *trail) hasWindow(now time.Time) bool {
	return t.distance >= sequentialFrom && now.Sub(t.seenAt) < trailLife/6 && (!t.lastOne || t.position < t.layout.size)
}

// follow notes that someone wants the bytes from position up to end, and begins what they will want next.
func (r *Reader) follow(log *slog.Logger, l *layout, position, end int64) {
	a := &r.ahead
	a.mu.Lock()
	defer a.mu.Unlock()
	now, sequential := time.Now(), int64(0)
	a.trails = slices.DeleteFunc(a.trails, func(t *trail) bool { return now.Sub(t.seenAt) > trailLife })
	var t *trail
	for _, other := range a.trails {
		if t == nil && other.leadsTo(l, position) {
			t = other
		} else if other.hasWindow(now) {
			sequential++
		}
	}
	if t == nil {
		t = &trail{layout: l, position: end}
		a.trails = append(a.trails[max(0, len(a.trails)-maxTrails+1):], t)
	} else if t.layout.fingerprint != l.fingerprint {
		t.layout, t.position, t.asked, t.lastOne = l, 0, 0, false
	}
	t.distance, t.position, t.seenAt = t.distance+max(0, end-t.position), max(t.position, end), now
	if t.distance < sequentialFrom {
		return
	}
	window := min(growth*t.distance, maxWindow, r.opts.LogCache*3/8/(sequential+1))
	step := max(l.blockSize, min(maxRun, window/4)/l.blockSize*l.blockSize)
	from, to := max(t.asked, t.position), (t.position+window)/step*step
	if to <= from {
		return
	}
	t.asked = to
	r.prefetch(log, l, from, to, step)
	// The next segment is looked for a window early, since that takes two requests.
	if to+window > l.size && !t.crossing && !t.lastOne && now.Sub(a.deniedAt) > deniedPause {
		t.crossing = true
		r.start(func(d *download) error {
			err := d.cross(log, l, to-l.size, step)
			a.mu.Lock()
			defer a.mu.Unlock()
			if t.crossing, t.lastOne = false, err != nil && t.layout == l; store.ClassOf(err) == store.Denied {
				a.deniedAt = time.Now()
			}
			return nil
		}, func(err error) { log.Warn("cannot read ahead", "cause", err) })
	}
}

// prefetch begins downloads of those blocks of a range that nobody has asked for, step bytes to each.
func (r *Reader) prefetch(log *slog.Logger, l *layout, from, to, step int64) {
	o := l.logObject()
	for block, end := ceilDiv(from, l.blockSize), ceilDiv(min(to, l.size), l.blockSize); block < end; block++ {
		if entry, isNew := r.blocks.Claim(unitKey{l.fingerprint, block}); isNew {
			r.load(log, o, entry, block, end-1, step)
		}
	}
}

// cross prefetches so many bytes of the segments after l, which may be none, with their manifests and indexes.
func (d *download) cross(log *slog.Logger, l *layout, bytes, step int64) error {
	for hop := 0; hop == 0 || hop < maxHops && bytes > 0; hop++ {
		next, err := shared(d.ctx, d.ahead.successors, l.name, func(entry *cache.Entry[Name, Name]) { entry.Fill(d.successor(l)) })
		if err == nil {
			l, err = d.layout(d.ctx, log, next)
		}
		if err != nil {
			return err
		}
		d.timeLimit.Renew()
		indexes := l.indexObject()
		if first := slices.IndexFunc(l.indexes[:], func(s *span) bool { return s != nil && s.Size > 0 }); first >= 0 {
			if entry, isNew := d.indexes.Claim(unitKey{l.fingerprint, int64(first)}); isNew {
				d.load(log, indexes, entry, int64(first), indexes.units-1, maxRun)
			}
		}
		d.prefetch(log, l, 0, bytes, step)
		bytes -= l.size
	}
	return nil
}

var errLastSegment = errors.New("no segment follows")

// successor lists the segments that begin where l ends. It is only a hint: Kafka may know of another copy.
func (d *download) successor(l *layout) (next Name, err error) {
	next, err = d.lastUnder(d.ctx, l.name.Prefix, fmt.Sprintf("%s%020d-", l.name.folder(), l.endOffset+1))
	if err == nil && next.Key == "" {
		err = errLastSegment
	}
	return next, err
}
