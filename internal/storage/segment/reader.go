package segment

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/yarder-project/yarder/internal/storage/cache"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Defaults for ReaderOptions.
const (
	DefaultLogCache     = 128 << 20
	DefaultIndexCache   = 16 << 20
	DefaultFetchTimeout = 10 * time.Second
)

const (
	manifestCache  = 16 << 20
	successorCache = 1 << 20
	// downloadMemory bounds the buffers of all downloads together.
	downloadMemory = 64 << 20
)

// ErrNoIndex means that a segment's manifest says that it has no transaction index.
var ErrNoIndex = errors.New("the segment has no transaction index")

// ReaderOptions configure a Reader. Zero values take the defaults.
type ReaderOptions struct {
	Keys       KeyRing
	LogCache   int64       // bytes
	IndexCache int64       // bytes
	Disk       *cache.Disk // behind both, if it is set
	// Timeout ends a download that has gone so long without a byte.
	Timeout time.Duration
	Retry   retry.Policy
}

// A Reader reads segments through caches. Everyone who wants the same bytes
// shares one download, which goes on when they give up, so that the next try
// finds them. It is safe for concurrent use.
type Reader struct {
	bucket  store.Bucket
	opts    ReaderOptions
	retrier *retry.Retrier
	memory  *semaphore.Weighted

	layouts         *cache.Cache[Name, *layout]
	blocks, indexes *cache.Cache[unitKey, []byte]
	ahead           readAhead

	ctx       context.Context // of the downloads
	stop      context.CancelCauseFunc
	downloads sync.WaitGroup
}

// NewReader returns a Reader. The caller must call Close.
func NewReader(bucket store.Bucket, opts ReaderOptions) *Reader {
	opts.LogCache = cmp.Or(opts.LogCache, DefaultLogCache)
	opts.IndexCache = cmp.Or(opts.IndexCache, DefaultIndexCache)
	opts.Timeout = cmp.Or(opts.Timeout, DefaultFetchTimeout)
	capacity := func(data []byte) int64 { return int64(cap(data)) }
	r := &Reader{
		bucket:  bucket,
		opts:    opts,
		retrier: retry.New(opts.Retry),
		memory:  semaphore.NewWeighted(downloadMemory),
		layouts: cache.New[Name](manifestCache, (*layout).footprint),
		blocks:  cache.New[unitKey](opts.LogCache, capacity),
		indexes: cache.New[unitKey](opts.IndexCache, capacity),
	}
	r.ahead.successors = cache.New[Name](successorCache, func(n Name) int64 { return 2 * int64(len(n.String())) })
	r.ctx, r.stop = context.WithCancelCause(context.Background())
	return r
}

// Close ends all downloads. No read may be under way.
func (r *Reader) Close() {
	r.stop(errors.New("the reader is closed"))
	r.downloads.Wait()
}

// Forget drops what is cached of a segment that has been deleted or written again.
// Its blocks are keyed by its manifest, so they can no longer be reached.
func (r *Reader) Forget(name Name) { r.layouts.Forget(name) }

// Cached returns the bytes of logs in memory, and how many there is room for.
func (r *Reader) Cached() (used, room int64) { return r.blocks.Size(), r.opts.LogCache }

// Index returns one of a segment's indexes, which the caller must not change.
// A missing object fails with the class store.NotFound.
func (r *Reader) Index(ctx context.Context, log *slog.Logger, name Name, index Index) ([]byte, error) {
	l, err := r.layout(ctx, log, name)
	switch {
	case err != nil:
		return nil, err
	case l.indexes[index] == nil:
		return nil, ErrNoIndex
	case l.indexes[index].Size == 0:
		return nil, nil
	}
	o := l.indexObject()
	return r.unit(ctx, log, o, int64(index), o.units-1, maxGetBytes)
}

// A Range is a run of a log's bytes, read from its start to its end.
type Range struct {
	reader       *Reader
	log          *slog.Logger
	object       object
	position, to int64
	slice        []byte
}

// Open returns the bytes of a log from start up to, and without, end. It stops
// at the log's own end if that is sooner.
func (r *Reader) Open(ctx context.Context, log *slog.Logger, name Name, start, end int64) (*Range, error) {
	if start < 0 || end < start {
		return nil, fmt.Errorf("bytes %d to %d are not a range", start, end-1)
	}
	l, err := r.layout(ctx, log, name)
	if err != nil {
		return nil, err
	}
	if start > l.size {
		return nil, fmt.Errorf("read %s: position %d is past the end of the segment's %d bytes", name.Log(), start, l.size)
	}
	return &Range{reader: r, log: log, object: l.logObject(), position: start, to: min(end, l.size)}, nil
}

// Len returns how many bytes are left.
func (r *Range) Len() int64 { return r.to - r.position }

// Next returns the next bytes, which the caller must not change, or io.EOF.
func (r *Range) Next(ctx context.Context) ([]byte, error) { return r.next(ctx, r.Len()) }

// Slice is Next for a caller that may be slow to use the bytes. They are good until
// its next call, and keep no large block in memory that the cache has let go.
func (r *Range) Slice(ctx context.Context) ([]byte, error) {
	data, err := r.next(ctx, min(r.Len(), preferredBlockSize))
	if r.object.layout.blockSize <= preferredBlockSize {
		return data, err
	}
	r.slice = append(r.slice[:0], data...)
	return r.slice, err
}

func (r *Range) next(ctx context.Context, most int64) ([]byte, error) {
	if r.Len() == 0 {
		return nil, io.EOF
	}
	blockSize := r.object.layout.blockSize
	block := r.position / blockSize
	r.reader.readAheadOf(r.log, r.object.layout, r.position, min((block+1)*blockSize, r.object.layout.size))
	data, err := r.reader.unit(ctx, r.log, r.object, block, (r.to-1)/blockSize, onDemandBytes)
	if err != nil {
		return nil, err
	}
	data = data[r.position%blockSize:]
	data = data[:min(int64(len(data)), most)]
	r.position += int64(len(data))
	return data, nil
}

func (r *Reader) layout(ctx context.Context, log *slog.Logger, name Name) (*layout, error) {
	l, err := getOrLoad(ctx, r.layouts, name, func(entry *cache.Entry[Name, *layout]) {
		r.start(func(d *download) error {
			l, err := d.manifest(log, name)
			entry.Fill(l, err)
			return err
		}, func(err error) { entry.Fill(nil, err) })
	})
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name.Manifest(), err)
	}
	return l, nil
}

// getOrLoad returns key's value, calling load if nobody has. If someone else's load fails,
// it tries once more, since that load began earlier and its trouble may be over.
func getOrLoad[K comparable, V any](ctx context.Context, c *cache.Cache[K, V], key K, load func(*cache.Entry[K, V])) (V, error) {
	var earlier error
	for {
		entry, isNew := c.Claim(key)
		if isNew {
			load(entry)
		}
		value, err := entry.Wait(ctx)
		switch {
		case err != nil && ctx.Err() != nil && earlier != nil:
			return value, fmt.Errorf("%w; an earlier download met: %s", err, earlier.Error())
		case err == nil, isNew, ctx.Err() != nil, earlier != nil:
			return value, err
		}
		earlier = err
	}
}
