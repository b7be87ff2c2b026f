package upload

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// Defaults for Options.
const (
	DefaultPartSize    = 8 << 20
	DefaultConcurrency = 8
	DefaultMemory      = 96 << 20
	DefaultMaxAge      = time.Hour
)

const (
	// settleFactor times the idle limit is how long the store is assumed to keep working on a request that it
	// never answered. That is five minutes by default.
	settleFactor = 10
	// burstsPerSecond sizes the rate limiter's burst, as a fraction of one second's bytes.
	burstsPerSecond = 20
)

// Options configure an Engine. Zero values take the defaults.
type Options struct {
	// PartSize is the size of a part. An object no larger than this is sent as a single PUT.
	PartSize int64
	// Concurrency is how many parts may be in flight beyond one for each upload.
	Concurrency int
	// Memory bounds the buffers of all uploads together, in bytes.
	Memory int64
	// RateLimit bounds the bytes that all uploads together send in a second. There is no limit by default.
	RateLimit int64
	// MaxAge is the age at which a multipart upload is restarted, before the store can expire it.
	MaxAge time.Duration
	// Retry is the policy for uploads.
	Retry retry.Policy
	// DeleteRetry is the policy for deletes and aborts.
	DeleteRetry retry.Policy
	// Journal keeps unfinished work beyond the life of the process. Without one, it is kept in memory.
	Journal *Journal
	// AfterCrash says that an earlier process may have left requests in flight.
	AfterCrash bool
	// Log is for background work, which belongs to no call.
	Log *slog.Logger
}

// An Engine writes to one bucket. It is safe for concurrent use.
type Engine struct {
	bucket  store.Bucket
	opts    Options
	writes  *retry.Retrier
	deletes *retry.Retrier
	memory  *budget
	limiter *rate.Limiter // nil without a rate limit
	journal *Journal
	// sharedSlots is a semaphore for the parts in flight beyond one for each upload.
	// Without it, a backlog of uploads could crowd reads out of the store.
	sharedSlots chan struct{}
	// crashSettlesAt is when requests left by a crashed process can no longer take effect.
	crashSettlesAt time.Time

	stopCleaner context.CancelFunc
	cleaner     sync.WaitGroup

	mu sync.Mutex // guards the maps below
	// lockedKeys holds the keys that are being written or cleaned up. Each channel is closed when its key is unlocked.
	lockedKeys map[string]chan struct{}
	inFlight   map[*progress]struct{}
}

// New returns an Engine and starts its cleaner, which works through the Journal. The caller must call Close.
func New(bucket store.Bucket, opts Options) *Engine {
	opts.PartSize = cmp.Or(opts.PartSize, DefaultPartSize)
	opts.Concurrency = cmp.Or(opts.Concurrency, DefaultConcurrency)
	opts.MaxAge = cmp.Or(opts.MaxAge, DefaultMaxAge)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))

	e := &Engine{
		bucket:      bucket,
		opts:        opts,
		writes:      retry.New(opts.Retry),
		deletes:     retry.New(opts.DeleteRetry),
		memory:      newBudget(cmp.Or(opts.Memory, DefaultMemory), opts.PartSize),
		sharedSlots: make(chan struct{}, opts.Concurrency),
		journal:     cmp.Or(opts.Journal, newJournal("", opts.Log)),
		lockedKeys:  map[string]chan struct{}{},
		inFlight:    map[*progress]struct{}{},
	}
	if opts.RateLimit > 0 {
		burst := max(store.MaxSend, int(opts.RateLimit/burstsPerSecond))
		e.limiter = rate.NewLimiter(rate.Limit(opts.RateLimit), burst)
	}
	if opts.AfterCrash {
		e.crashSettlesAt = e.settleTime()
	}

	e.journal.resume(e.settleTime())
	ctx, stop := context.WithCancel(context.Background())
	e.stopCleaner = stop
	e.cleaner.Go(func() { e.runCleaner(ctx) })
	return e
}

// Close stops the cleaner. What it has not done stays in the Journal.
func (e *Engine) Close() {
	e.stopCleaner()
	e.cleaner.Wait()
}

// settleTime returns the time after which a request that is cut off now is assumed to have no more effect.
func (e *Engine) settleTime() time.Time {
	return time.Now().Add(settleFactor * e.writes.Policy().Idle)
}

// lockKey waits until nobody else writes or cleans up key, and locks it.
func (e *Engine) lockKey(ctx context.Context, key string) (unlock func(), err error) {
	for {
		unlock, busy := e.tryLockKeys(key)
		if busy == nil {
			return unlock, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryLockKeys locks all of keys or none. If one is taken, it returns a channel that is closed when that key is unlocked.
func (e *Engine) tryLockKeys(keys ...string) (unlock func(), busy <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, key := range keys {
		if busy, ok := e.lockedKeys[key]; ok {
			return nil, busy
		}
	}

	unlocked := make(chan struct{})
	for _, key := range keys {
		e.lockedKeys[key] = unlocked
	}
	unlock = func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, key := range keys {
			delete(e.lockedKeys, key)
		}
		close(unlocked)
	}
	return unlock, nil
}
