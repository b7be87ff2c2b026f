// Package upload writes objects from sources that can be read again, so that no
// fault of the store is final while there is time left: a request is repeated,
// and a multipart upload that the store has forgotten is begun anew.
//
// It also finishes what it starts. Uploads to abort and deletes that failed are
// kept in a Journal and carried out once the store answers.
package upload

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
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
	maxParts = 10000
	// maxRestarts bounds how often one call begins an upload again. A store that
	// loses so many in a row will lose the next, and each costs the whole object.
	maxRestarts = 10
	// settleFactor times the idle limit is how long the store is taken to be
	// working on a request that it never answered: five minutes by default.
	settleFactor = 10
)

// Options configure an Engine. Zero values take the defaults.
type Options struct {
	PartSize    int64
	Concurrency int   // parts in flight, beyond one for each object
	Memory      int64 // for the buffers of all uploads together
	RateLimit   int64 // bytes a second for all uploads together; none by default
	MaxAge      time.Duration
	Retry       retry.Policy // for uploads
	DeleteRetry retry.Policy // for deletes and aborts
	// Journal outlives the process. Without one, unfinished work is kept in memory.
	Journal *Journal
	// AfterCrash says that an earlier process may have left requests in flight.
	AfterCrash bool
	Log        *slog.Logger // for work that belongs to no call
}

// An Engine writes to one bucket. It is safe for concurrent use.
type Engine struct {
	bucket  store.Bucket
	opts    Options
	writes  *retry.Retrier
	deletes *retry.Retrier
	memory  *budget
	// lanes bound the parts in flight beyond one for each upload, since a backlog could crowd reads out of the store.
	lanes   chan struct{}
	limiter *rate.Limiter // nil without a rate limit
	journal *Journal
	// crashDoubt is when requests left by a crashed process can no longer land.
	crashDoubt time.Time

	stop  context.CancelFunc
	swept sync.WaitGroup

	mu      sync.Mutex
	claims  map[string]chan struct{} // keys being written or tidied; closed on release
	flights map[*flight]struct{}
}

// New returns an Engine and starts its sweeper. The caller must call Close.
func New(bucket store.Bucket, opts Options) *Engine {
	opts.PartSize = cmp.Or(opts.PartSize, DefaultPartSize)
	opts.Concurrency = cmp.Or(opts.Concurrency, DefaultConcurrency)
	opts.MaxAge = cmp.Or(opts.MaxAge, DefaultMaxAge)
	opts.Log = cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	e := &Engine{
		bucket:  bucket,
		opts:    opts,
		writes:  retry.New(opts.Retry),
		deletes: retry.New(opts.DeleteRetry),
		memory:  newBudget(cmp.Or(opts.Memory, DefaultMemory), opts.PartSize),
		lanes:   make(chan struct{}, opts.Concurrency),
		journal: cmp.Or(opts.Journal, newJournal("", opts.Log)),
		claims:  map[string]chan struct{}{},
		flights: map[*flight]struct{}{},
	}
	if opts.RateLimit > 0 {
		e.limiter = rate.NewLimiter(rate.Limit(opts.RateLimit), max(store.MaxSend, int(opts.RateLimit/20)))
	}
	if opts.AfterCrash {
		e.crashDoubt = e.settled()
	}
	e.journal.resume(e.settled())
	ctx, stop := context.WithCancel(context.Background())
	e.stop = stop
	e.swept.Go(func() { e.sweep(ctx) })
	return e
}

// Close stops the sweeper. What it has not done stays in the Journal.
func (e *Engine) Close() {
	e.stop()
	e.swept.Wait()
}

// settled returns the time after which a request cut off now can no longer take effect.
func (e *Engine) settled() time.Time {
	return time.Now().Add(settleFactor * e.writes.Policy().Idle)
}

// Upload writes src to key and returns the object's size. It keeps trying until
// ctx ends or the store refuses for good, so ctx should have a deadline; a
// deadline.Deadline is held while the rate limit delays bytes sent for the first time.
//
// After an error the object may exist, or appear later.
func (e *Engine) Upload(ctx context.Context, log *slog.Logger, key string, src Source) (size int64, err error) {
	err = panics.Catch(func() error {
		size, err = e.upload(ctx, log, key, src)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("upload %s: %w", key, err)
	}
	return size, nil
}

func (e *Engine) upload(ctx context.Context, log *slog.Logger, key string, src Source) (int64, error) {
	f := e.takeOff(key)
	defer e.land(f)
	release, err := e.claim(ctx, key)
	if err != nil {
		return 0, err
	}
	defer release()
	if err := e.journal.cancelDeletes(key); err != nil {
		return 0, err
	}
	var chores []*chore
	defer func() { e.tidy(ctx, log, chores) }()

	// One restart for age is enough: an upload that grows old twice is slow, and
	// a third try would be as slow.
	mayAge := true
	for restarts := 0; ; restarts++ {
		a := &attempt{Engine: e, log: log, flight: f, key: key, mayAge: mayAge, chore: newChore(record{Key: key}, log)}
		chores = append(chores, a.chore)
		f.restart()
		size, err := a.run(ctx, src)
		switch {
		case err == nil, ctx.Err() != nil, store.ClassOf(err) != store.UploadGone:
			return size, err
		case restarts == maxRestarts:
			return 0, fmt.Errorf("gave up after %d restarts: %w", restarts, err)
		}
		mayAge = mayAge && !a.aged
		log.Warn("restarting the upload", "key", key, "upload", a.upload.ID, "restart", restarts+1, "cause", err)
		if err := deadline.Sleep(ctx, e.writes.Backoff(restarts)); err != nil {
			return 0, err
		}
	}
}

// claim waits until nobody else writes or tidies key.
func (e *Engine) claim(ctx context.Context, key string) (release func(), err error) {
	for {
		release, busy := e.tryClaim(key)
		if busy == nil {
			return release, nil
		}
		select {
		case <-busy:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// tryClaim claims all of keys, or returns a channel that closes when one that is taken is released.
func (e *Engine) tryClaim(keys ...string) (release func(), busy <-chan struct{}) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, key := range keys {
		if busy, ok := e.claims[key]; ok {
			return nil, busy
		}
	}
	released := make(chan struct{})
	for _, key := range keys {
		e.claims[key] = released
	}
	return func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		for _, key := range keys {
			delete(e.claims, key)
		}
		close(released)
	}, nil
}
