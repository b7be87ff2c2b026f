package wal

import (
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
	maxConcurrentPuts = 8
	// maxSinglePut is above the size of a full flush, unless one request is very large.
	maxSinglePut = 32 << 20
	// putTimeout is under the 30 s after which clients give a request up.
	putTimeout = 20 * time.Second
	// maxPutGap is the longest that a small frame waits in order to keep PUTs apart.
	maxPutGap = 50 * time.Millisecond

	// Keys are reserved several at a time, and are used long before the janitor would take them for abandoned.
	keysPerReservation = 64
	keyLifetime        = 10 * time.Minute

	// A hedge costs hedgeCost credits, and each successful append earns one. So one PUT in hedgeCost may be sent twice.
	hedgeCost          = 10
	initialHedgeCredit = 3 * hedgeCost
	maxHedgeCredit     = maxConcurrentPuts * hedgeCost
	// A PUT is hedged once it has taken hedgeDelayFactor times the average, and no sooner than minHedgeDelay.
	hedgeDelayFactor = 3
	minHedgeDelay    = 100 * time.Millisecond
	// firstHedgeDelay applies until there is an average.
	firstHedgeDelay = time.Second

	// Each PUT moves the average by 1/averageWeight of its distance from it.
	// So that one stall cannot spoil the average, no PUT counts for more than outlierFactor times it.
	averageWeight = 8
	outlierFactor = 4
)

// Bucket is a Log that writes each frame as one object, so the broker needs no durable disk.
//
// Each key is reserved in the catalog before its PUT is sent, so the catalog knows of every object that
// may exist. The commit of the frame makes the object stored. If the broker dies first, the key stays
// reserved and nothing refers to it, and in time the janitor deletes it as abandoned.
//
// A slow PUT is hedged: the same bytes are sent again under another key. The
// first PUT to succeed is the one that is committed, and the other's key becomes garbage.
type Bucket struct {
	catalog Catalog
	engine  *upload.Engine
	log     *slog.Logger
	puts    sync.WaitGroup

	keysMu sync.Mutex
	keys   []catalog.Object // reserved, and not yet used

	mu           sync.Mutex // guards the rest
	averagePut   time.Duration
	hedgeCredit  int
	lastErr      error // of the last append
	lastAppendAt time.Time
}

// NewBucket returns a Bucket.
func NewBucket(c Catalog, engine *upload.Engine, log *slog.Logger) *Bucket {
	return &Bucket{catalog: c, engine: engine, log: log, hedgeCredit: initialHedgeCredit}
}

// Pace implements Log. It spreads the PUTs in flight over the time that one takes, with two slots to spare.
func (b *Bucket) Pace() (int, time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maxConcurrentPuts, min(b.averagePut/(maxConcurrentPuts-2), maxPutGap)
}

// A putResult is the outcome of one PUT. Its file is zero if no key could be reserved.
type putResult struct {
	file catalog.Object
	err  error
}

// Append implements Log.
func (b *Bucket) Append(ctx context.Context, flush Flush) (catalog.Frame, error) {
	pieces, end := encodeFrame(flush, 0)
	// The slower PUT may outlast this call, and must stop reading before offsets are written into the batches.
	frame := newFrameReader(pieces)
	defer frame.revoke()
	// One PUT costs less than several parts, and is done sooner than the three rounds of requests that those take.
	data := upload.File{Data: frame, Size: end, PartSize: maxSinglePut}
	ctx, cancel := context.WithTimeoutCause(ctx, putTimeout, fmt.Errorf("the store took no WAL file within %s", putTimeout))
	defer cancel()

	started := time.Now()
	results := make(chan putResult)
	returned := make(chan struct{})
	defer close(returned)
	put := func() { b.put(ctx, data, results, returned) }

	b.puts.Go(put)
	running := 1
	hedge := time.NewTimer(b.hedgeDelay())
	defer hedge.Stop()
	for {
		select {
		case <-hedge.C:
			if b.takeHedgeCredit() {
				running++
				b.puts.Go(put)
			}
		case result := <-results:
			running--
			if result.err == nil || running == 0 {
				b.recordAppend(time.Since(started), result.err)
				return flush.frameIn(result.file, end), result.err
			}
		}
	}
}

// put uploads data under a new key, and offers the result to Append until that has returned.
func (b *Bucket) put(ctx context.Context, data upload.File, results chan<- putResult, returned <-chan struct{}) {
	var result putResult
	result.err = panics.Catch(func() (err error) {
		result.file, err = b.nextKey(ctx)
		if err != nil {
			return err
		}
		_, err = b.engine.Upload(ctx, b.log, result.file.Key, data)
		return err
	})

	won := false
	select {
	case results <- result:
		won = result.err == nil
	case <-returned:
	}
	if !won && result.file.ID != 0 {
		// If this fails, the janitor finds the key later, as an abandoned reservation.
		_ = b.catalog.Discard(context.WithoutCancel(ctx), catalog.Reserved, result.file)
	}
}

// nextKey returns a reserved WAL file that has not been used.
func (b *Bucket) nextKey(ctx context.Context) (catalog.Object, error) {
	b.keysMu.Lock()
	defer b.keysMu.Unlock()
	if len(b.keys) == 0 || b.catalog.Now().Sub(time.UnixMilli(b.keys[0].Since)) > keyLifetime {
		keys, err := b.catalog.Reserve(ctx, catalog.WAL, catalog.Reserved, keysPerReservation, newKey)
		if err != nil {
			return catalog.Object{}, err
		}
		b.keys = keys
	}
	file := b.keys[0]
	b.keys = b.keys[1:]
	return file, nil
}

func (b *Bucket) hedgeDelay() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.averagePut == 0 {
		return firstHedgeDelay
	}
	return max(hedgeDelayFactor*b.averagePut, minHedgeDelay)
}

// takeHedgeCredit pays for a hedge, and reports whether there was enough credit.
func (b *Bucket) takeHedgeCredit() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.hedgeCredit < hedgeCost {
		return false
	}
	b.hedgeCredit -= hedgeCost
	return true
}

// recordAppend keeps the outcome of an append for Status, and its duration for pacing and hedging.
func (b *Bucket) recordAppend(took time.Duration, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.lastErr = err
	b.lastAppendAt = time.Now()
	if err != nil {
		return
	}

	b.hedgeCredit = min(b.hedgeCredit+1, maxHedgeCredit)
	if b.averagePut == 0 {
		b.averagePut = min(took, time.Second)
	}
	sample := min(took, outlierFactor*b.averagePut)
	b.averagePut += (sample - b.averagePut) / averageWeight
}

// Drain implements Log. What has been appended is in the bucket already.
func (b *Bucket) Drain(context.Context) error { return nil }

// Status implements Log.
func (b *Bucket) Status() Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	if time.Since(b.lastAppendAt) > failureMemory+putTimeout {
		return Status{}
	}
	return Status{Refusing: b.lastErr}
}

// Close implements Log.
func (b *Bucket) Close() { b.puts.Wait() }
