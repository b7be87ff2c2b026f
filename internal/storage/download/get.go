package download

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// maxConcurrentGets bounds the downloads of one Start or ReadAhead that run at the same time.
	// There is no bound on all together, so that an object which hangs holds up only those who want it.
	maxConcurrentGets = 64
	// idleLimit ends a download that makes no progress. It is less than a fetch waits, so that the fetch learns the cause.
	idleLimit = 9 * time.Second
)

var errIdle = fmt.Errorf("no progress within %s", idleLimit)

// A download is one range of an object, which is read into one buffer.
type download struct {
	Range
	// order is its place among those that were planned with it.
	order int

	// data and err are set before done is closed. Beside an error, and where the object ends early, data is short.
	done chan struct{}
	data []byte
	err  error

	// The Cache's lock guards these. element is its place in recent, once it has one.
	isListed bool
	isAhead  bool
	element  *list.Element

	preparedMu sync.Mutex
	// prepared has the ranges that have passed Piece.Prepare, by position and size.
	prepared map[[2]int64]bool
}

// run carries downloads out in the background, in order.
func (c *Cache) run(downloads []*download) {
	queue := make(chan *download, len(downloads))
	for _, d := range downloads {
		queue <- d
	}
	close(queue)
	for range min(len(downloads), maxConcurrentGets) {
		c.workers.Go(func() {
			for d := range queue {
				d.err = panics.Catch(func() error { return c.get(d) })
				c.keep(d)
				close(d.done)
			}
		})
	}
}

// get fills a download. A retry goes on from the first byte that is missing.
func (c *Cache) get(d *download) error {
	ctx, timeLimit := deadline.With(c.ctx, idleLimit, errIdle)
	defer timeLimit.Stop()

	send := func(ctx context.Context) error {
		have := int64(len(d.data))
		object, err := c.bucket.Get(ctx, d.Key, d.Position+have, d.Size-have)
		if store.ClassOf(err) == store.OutOfRange {
			return nil
		}
		if err != nil {
			return err
		}
		defer object.Close()

		if d.data == nil {
			d.data = make([]byte, 0, d.Size)
		}
		end := int(min(have+object.Length, d.Size))
		for len(d.data) < end {
			n, err := object.Read(d.data[len(d.data):end])
			d.data = d.data[:len(d.data)+n]
			if n > 0 {
				timeLimit.Renew()
			}
			if errors.Is(err, io.EOF) && len(d.data) < end {
				return &store.Error{Class: store.Transient, Err: io.ErrUnexpectedEOF}
			}
			if err != nil && len(d.data) < end {
				return err
			}
		}
		return nil
	}
	return c.retrier.Do(ctx, retry.Request{What: "read " + d.Key, Log: c.log, Send: send})
}

// A Piece is a range within a download.
type Piece struct {
	Range
	from *download
}

// Done is closed once Wait would not wait.
func (p Piece) Done() <-chan struct{} { return p.from.done }

// IsDone reports whether Wait would not wait.
func (p Piece) IsDone() bool {
	select {
	case <-p.from.done:
		return true
	default:
		return false
	}
}

// Part returns the piece for a range that lies within p.
func (p Piece) Part(r Range) Piece { return Piece{Range: r, from: p.from} }

// Wait returns the piece's bytes, which are shared. If ctx ends first, the download goes on.
func (p Piece) Wait(ctx context.Context) ([]byte, error) {
	d := p.from
	select {
	case <-d.done:
	case <-ctx.Done():
		return nil, fmt.Errorf("read %s: %w", p.Key, context.Cause(ctx))
	}
	from := p.Position - d.Position
	to := from + p.Size
	switch {
	case to <= int64(len(d.data)):
		return d.data[from:to:to], nil
	case d.err != nil:
		return nil, d.err
	default:
		return nil, store.Errorf(store.Corrupt, "%s is damaged in the %d bytes at %d: it ends before them", p.Key, p.Size, p.Position)
	}
}

// Prepare calls prepare, unless a call for the same bytes has succeeded before. It is how the bytes that Wait has returned are
// verified just once. prepare may also change them, if everybody who reads that range of the object calls Prepare first.
func (p Piece) Prepare(prepare func() error) error {
	d := p.from
	key := [2]int64{p.Position, p.Size}
	d.preparedMu.Lock()
	defer d.preparedMu.Unlock()
	if d.prepared[key] {
		return nil
	}
	if err := prepare(); err != nil {
		return err
	}
	if d.prepared == nil {
		d.prepared = map[[2]int64]bool{}
	}
	d.prepared[key] = true
	return nil
}
