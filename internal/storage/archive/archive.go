// Package archive reads a tiered bucket with no Kafka at hand: which segments it
// holds, which of them make up each partition's log, and their records. In a
// broker's prefix it also reads the records that are still in WAL files.
//
// Nothing here passes over offsets in silence. What is missing or damaged stays in
// a partition's Timeline, as a piece that fails when it is read.
package archive

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/segment"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// RequestsAtOnce is how many small requests are in flight.
const RequestsAtOnce = 32

// policy lets a command fail soon when the store is down.
var policy = retry.Policy{FirstIdle: 10 * time.Second, Total: 30 * time.Second}

// downloadPolicy is for objects that may be large. It cuts a try that moves no bytes, and leaves time for one that does.
var downloadPolicy = retry.Policy{FirstIdle: 10 * time.Second, Total: 5 * time.Minute}

// An Archive is the segments under a prefix of a bucket. It is safe for concurrent use.
type Archive struct {
	Bucket   store.Bucket
	Prefix   string
	Keys     segment.KeyRing
	Log      *slog.Logger
	Reader   *segment.Reader
	Progress Progress

	retrier   *retry.Retrier
	downloads *retry.Retrier
	outcomes  *outcomeCache
}

// Open returns an Archive. The caller must call Close.
func Open(bucket store.Bucket, prefix string, opts segment.ReaderOptions, log *slog.Logger) *Archive {
	return &Archive{
		Bucket: bucket, Prefix: prefix, Keys: opts.Keys, Log: log, Reader: segment.NewReader(bucket, opts),
		retrier: retry.New(policy), downloads: retry.New(downloadPolicy), outcomes: newOutcomeCache(),
	}
}

// Close ends its downloads.
func (a *Archive) Close() { a.Reader.Close() }

// Do sends a request to the store, with retries.
func (a *Archive) Do(ctx context.Context, what string, send func(context.Context) error) error {
	return a.retrier.Do(ctx, retry.Request{What: what, Log: a.Log, Send: send})
}

// Exists looks for an object.
func (a *Archive) Exists(ctx context.Context, key string) (bool, error) {
	err := a.Do(ctx, "look for "+key, func(ctx context.Context) error {
		_, err := a.Bucket.Head(ctx, key)
		return err
	})
	if store.ClassOf(err) == store.NotFound {
		return false, nil
	}
	return err == nil, err
}

// Delete removes an object.
func (a *Archive) Delete(ctx context.Context, key string) error {
	return a.Do(ctx, "delete "+key, func(ctx context.Context) error { return a.Bucket.Delete(ctx, key) })
}

// Manifest returns a manifest's bytes and their version.
func (a *Archive) Manifest(ctx context.Context, name segment.Name) (data []byte, version string, err error) {
	err = a.Do(ctx, "read "+name.Manifest(), func(ctx context.Context) error {
		object, err := a.Bucket.Get(ctx, name.Manifest(), 0, store.ToEnd)
		if err != nil {
			return err
		}
		defer object.Close()
		if object.Length <= segment.MaxManifestSize {
			data, version = make([]byte, object.Length), object.Version
			_, err = io.ReadFull(object, data)
		}
		return err
	})
	if err == nil && data == nil {
		err = store.Errorf(store.Corrupt, "%s is over the limit of %d bytes", name.Manifest(), segment.MaxManifestSize)
	}
	return data, version, err
}

// Damage reports whether err says that an object is wrong or missing, and not that the store is failing.
func Damage(err error) bool {
	return store.ClassOf(err) == store.Corrupt || store.ClassOf(err) == store.NotFound
}

// Each works on items side by side as one step of a's progress, and stops at the first error.
func Each[T any](ctx context.Context, a *Archive, step string, atOnce int, items []T, work func(context.Context, T) error) error {
	a.Progress.Begin(step, len(items))
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(atOnce, len(items)) {
		group.Go(func() error {
			for i := next.Add(1); i <= int64(len(items)); i = next.Add(1) {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				} else if err := panics.Catch(func() error { return work(ctx, items[i-1]) }); err != nil {
					return err
				}
				a.Progress.Add(1)
			}
			return nil
		})
	}
	return group.Wait()
}

// Progress says how far long work has come.
type Progress struct {
	mu          sync.Mutex
	step        string
	done, total int
}

// Begin starts a step. Its total is 0 if that is not known.
func (p *Progress) Begin(step string, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.step, p.done, p.total = step, 0, total
}

// Add counts work of the step as done.
func (p *Progress) Add(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += n
}

func (p *Progress) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.total == 0 {
		return fmt.Sprintf("%s: %d", p.step, p.done)
	}
	return fmt.Sprintf("%s: %d of %d", p.step, p.done, p.total)
}
