package wal

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const (
	putsInFlight = 8
	// putTimeout is under the 30 s after which clients give a request up.
	putTimeout = 20 * time.Second
	// Keys are reserved some at a time, and used long before the janitor would abandon them.
	keysAtOnce = 64
	keyLife    = 10 * time.Minute
	// One PUT in hedgeCost may be sent twice, and no sooner than minHedgeDelay.
	hedgeCost     = 10
	minHedgeDelay = 100 * time.Millisecond
)

// Bucket is a Log that writes each frame as one object.
type Bucket struct {
	catalog *catalog.Catalog
	engine  *upload.Engine
	log     *slog.Logger
	puts    sync.WaitGroup

	reserving sync.Mutex
	keys      []catalog.Object

	mu        sync.Mutex
	usual     time.Duration // a moving average of the time of a PUT
	credit    int           // for hedges
	refusing  error
	refusedAt time.Time
}

// NewBucket returns a Bucket.
func NewBucket(c *catalog.Catalog, engine *upload.Engine, log *slog.Logger) *Bucket {
	return &Bucket{catalog: c, engine: engine, log: log, credit: 3 * hedgeCost}
}

// Pace implements Log. It spreads the PUTs in flight over the time that one takes.
func (b *Bucket) Pace() (int, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return putsInFlight, min(b.usual/(putsInFlight-2), 50*time.Millisecond)
}

// Append implements Log. A slow PUT is raced by another, under another key.
func (b *Bucket) Append(ctx context.Context, appends []*catalog.Append) (catalog.Frame, error) {
	pieces, end := encode(appends, 0)
	data := bytes.Join(pieces, nil) // the loser may still be reading when the batches get their offsets
	ctx, cancel := context.WithTimeoutCause(ctx, putTimeout, fmt.Errorf("the store took no WAL file within %s", putTimeout))
	defer cancel()

	type result struct {
		file catalog.Object
		err  error
	}
	results, started := make(chan result), time.Now()
	over := make(chan struct{})
	defer close(over)
	put := func() {
		var r result
		r.err = panics.Catch(func() (err error) {
			if r.file, err = b.reserve(ctx); err == nil {
				_, err = b.engine.Upload(ctx, b.log, r.file.Key, upload.Bytes(data))
			}
			return err
		})
		taken := false
		select {
		case results <- r:
			taken = r.err == nil
		case <-over:
		}
		if !taken && r.file.ID != 0 {
			_ = b.catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, r.file) // or the janitor abandons it later
		}
	}
	b.puts.Go(put)
	hedge := time.NewTimer(b.hedgeDelay())
	defer hedge.Stop()
	for running := 1; ; {
		select {
		case <-hedge.C:
			if b.mayHedge() {
				running++
				b.puts.Go(put)
			}
		case r := <-results:
			if running--; r.err == nil || running == 0 {
				b.note(time.Since(started), r.err)
				return catalog.Frame{File: r.file, End: end, Appends: appends}, r.err
			}
		}
	}
}

func (b *Bucket) reserve(ctx context.Context) (file catalog.Object, err error) {
	b.reserving.Lock()
	defer b.reserving.Unlock()
	if len(b.keys) == 0 || b.catalog.Now().Sub(time.UnixMilli(b.keys[0].Since)) > keyLife {
		keys, err := b.catalog.Reserve(ctx, catalog.WAL, catalog.Reserved, keysAtOnce, newKey)
		if err != nil {
			return file, err
		}
		b.keys = keys
	}
	file, b.keys = b.keys[0], b.keys[1:]
	return file, nil
}

func (b *Bucket) hedgeDelay() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.usual == 0 {
		return time.Second
	}
	return max(3*b.usual, minHedgeDelay)
}

func (b *Bucket) mayHedge() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.credit < hedgeCost {
		return false
	}
	b.credit -= hedgeCost
	return true
}

func (b *Bucket) note(took time.Duration, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refusing, b.refusedAt = err, time.Now(); err != nil {
		return
	}
	if b.credit = min(b.credit+1, putsInFlight*hedgeCost); b.usual == 0 {
		b.usual = min(took, time.Second)
	}
	b.usual += (min(took, 4*b.usual) - b.usual) / 8
}

// Drain implements Log. Nothing ever waits.
func (b *Bucket) Drain(context.Context) error { return nil }

// Status implements Log.
func (b *Bucket) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.refusedAt) > refusalMemory+putTimeout {
		return Status{}
	}
	return Status{Refusing: b.refusing}
}

// Close implements Log.
func (b *Bucket) Close() { b.puts.Wait() }
