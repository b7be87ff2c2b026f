package wal

import (
	"bytes"
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// A broker puts at most inlineRate bytes a second into the catalog, in flushes of at most maxInlineFlush.
	inlineRate     = 4 << 20
	maxInlineFlush = 1 << 20
	// Once it has more than that, all flushes go to the bucket until it has had less for spillTime.
	// Taking turns would give producers the bucket's latency anyway, since frames are committed in order.
	spillTime = 2 * time.Second
	// maxInlineBacklog bounds what one broker has in the catalog while the store takes nothing.
	maxInlineBacklog = 64 << 20

	// A file in the catalog is closed at this age or size.
	maxInlineFileAge   = time.Second
	maxInlineFileBytes = 4 << 20
	// inlineRetryPause is the time between two tries at moving a file.
	inlineRetryPause = time.Second
)

// InlineOptions configure an Inline.
type InlineOptions struct {
	// Bucket takes the flushes that the catalog is not to.
	Bucket *Bucket
	Mover  Mover
	// FileAge can close files sooner than maxInlineFileAge.
	FileAge time.Duration
	// Allowed reports whether every broker can read WAL files in the catalog.
	Allowed func(context.Context) (bool, error)
	Log     *slog.Logger
}

// Inline is a Log that writes a small flush nowhere. It returns the frame's bytes, which the commit stores in the catalog, so that
// an acknowledgement waits for one commit and no PUT. catalog/inline.go explains how they are kept.
//
// A second's frames make up a file, which then moves to the bucket. If this broker dies first, any janitor moves it.
type Inline struct {
	InlineOptions
	stop  context.CancelFunc
	moves sync.WaitGroup

	mu         condition // guards the rest, and the files; broadcast when a file may be ready to move, or has moved
	budget     *rate.Limiter
	spillUntil time.Time
	files      []*inlineFile // the oldest first; only the last may be open
}

type inlineFile struct {
	catalog.Object // Size is where its last frame ends, whether or not that has been committed
	createdAt      time.Time
	closed         bool
	// unsettled counts the frames whose commits have not ended.
	unsettled int
}

// NewInline starts moving files. The caller must call Close.
func NewInline(ctx context.Context, opts InlineOptions) *Inline {
	l := &Inline{InlineOptions: opts, budget: rate.NewLimiter(inlineRate, inlineRate)}
	ctx, l.stop = context.WithCancel(context.WithoutCancel(ctx))
	l.moves.Go(func() { l.moveLoop(ctx) })
	return l
}

// Pace implements Log. Only PUTs need to keep a distance.
func (l *Inline) Pace() (int, time.Duration) {
	maxAppends, gap := l.Bucket.Pace()
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Now().After(l.spillUntil) {
		gap = 0
	}
	return maxAppends, gap
}

// Place returns a frame with its bytes, if the flush is to go into the catalog. Otherwise the caller must Append it.
// Calls must not overlap, and the frames must be committed in their order.
func (l *Inline) Place(ctx context.Context, flush Flush) (frame catalog.Frame, placed bool, err error) {
	allowed, err := l.Allowed(ctx)
	if err != nil || !allowed || !l.admits(flush) {
		return catalog.Frame{}, false, err
	}
	frame, err = l.addFrame(ctx, flush)
	return frame, err == nil, err
}

// Append implements Log. It takes the flushes that Place has left.
func (l *Inline) Append(ctx context.Context, flush Flush) (catalog.Frame, error) {
	return l.Bucket.Append(ctx, flush)
}

// admits decides whether a flush goes into the catalog.
func (l *Inline) admits(flush Flush) bool {
	size := 0
	for _, a := range flush.Appends {
		size += len(a.Batch)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	// Flushes that spill are counted too, so the budget tells when the load has fallen.
	if !l.budget.AllowN(now, size) {
		l.spillUntil = now.Add(spillTime)
	}
	return now.After(l.spillUntil) && size <= maxInlineFlush && l.status().Bytes < maxInlineBacklog
}

// addFrame makes a flush the next frame of the open file.
func (l *Inline) addFrame(ctx context.Context, flush Flush) (catalog.Frame, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.openFile()
	if f == nil {
		// The catalog may have to be asked for a key. Only this goroutine opens files, so there is still none afterwards.
		l.mu.Unlock()
		reserved, err := l.Bucket.nextKey(ctx)
		l.mu.Lock()
		if err != nil {
			return catalog.Frame{}, err
		}
		f = l.addFile(reserved)
	}

	pieces, end := encodeFrame(flush, f.Size)
	frame := flush.frameIn(f.Object, end)
	frame.Data = bytes.Join(pieces, nil)
	f.Size = end
	f.unsettled++
	if end >= maxInlineFileBytes {
		f.closed = true
	}
	return frame, nil
}

// openFile returns the file that takes frames, or nil. The caller holds mu.
func (l *Inline) openFile() *inlineFile {
	if len(l.files) == 0 || l.files[len(l.files)-1].closed {
		return nil
	}
	return l.files[len(l.files)-1]
}

// addFile opens a file. The caller holds mu.
func (l *Inline) addFile(reserved catalog.Object) *inlineFile {
	f := &inlineFile{Object: reserved, createdAt: time.Now()}
	l.files = append(l.files, f)
	time.AfterFunc(min(l.FileAge, maxInlineFileAge), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		f.closed = true
		l.mu.broadcast()
	})
	return f
}

// Settle must be told of each frame that Place has returned, once its commit has ended.
// After a failure it is not known where the file ends, so it takes no more frames.
func (l *Inline) Settle(frame catalog.Frame, committed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()

	f := l.files[slices.IndexFunc(l.files, func(f *inlineFile) bool { return f.ID == frame.File.ID })]
	f.unsettled--
	if !committed {
		f.closed = true
	}
	if f.closed {
		l.mu.broadcast()
	}
}

// moveLoop moves the files to the bucket, one at a time, until ctx ends.
func (l *Inline) moveLoop(ctx context.Context) {
	failing := false
	for {
		var file catalog.Object
		err := l.mu.waitUntil(ctx, func() bool {
			if len(l.files) == 0 {
				return false
			}
			file = l.files[0].Object
			return l.files[0].closed && l.files[0].unsettled == 0
		})
		if err != nil || ctx.Err() != nil {
			return
		}

		err = panics.Catch(func() error { return l.Mover.Move(ctx, file) })
		if err != nil && !failing && ctx.Err() == nil {
			l.Log.Error("cannot move a WAL file from the catalog to the bucket; it will be tried again", "file", file.Key, "cause", err)
		}
		failing = err != nil
		if failing {
			_ = deadline.Sleep(ctx, inlineRetryPause)
			continue
		}

		l.mu.Lock()
		l.files = l.files[1:]
		l.mu.broadcast()
		l.mu.Unlock()
	}
}

// Drain implements Log.
func (l *Inline) Drain(ctx context.Context) error {
	l.mu.Lock()
	if len(l.files) == 0 {
		l.mu.Unlock()
		return nil
	}
	newest := l.files[len(l.files)-1]
	newest.closed = true
	l.mu.broadcast()
	l.mu.Unlock()

	return l.mu.waitUntil(ctx, func() bool { return !slices.Contains(l.files, newest) })
}

// Status implements Log.
func (l *Inline) Status() Status {
	l.mu.Lock()
	status := l.status()
	l.mu.Unlock()
	status.Refusing = l.Bucket.Status().Refusing
	return status
}

// status describes the files. The caller holds mu.
func (l *Inline) status() Status {
	status := Status{Files: len(l.files)}
	for _, f := range l.files {
		status.Bytes += f.Size
	}
	if len(l.files) > 0 {
		status.Oldest = l.files[0].createdAt
	}
	return status
}

// Close implements Log. Files that have not been moved stay for a janitor.
func (l *Inline) Close() {
	l.stop()
	l.moves.Wait()
}
