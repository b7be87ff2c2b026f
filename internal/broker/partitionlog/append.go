package partitionlog

// The append pipeline
//
// A producer's batch is acknowledged only after its bytes are durable and then its offsets are.
// It gets there in four steps:
//
//  1. Check. The Produce handler validates the batch with batch.Rules.Accept, and calls Append,
//     which queues it.
//  2. WAL. writeLoop takes what has been queued, for all partitions, as one flush. It writes the
//     flush to the WAL as one frame. The bytes are now durable, but they have no offsets.
//     With --wal catalog a small frame is only encoded here, and the commit makes it durable.
//  3. Commit. commitLoop hands the frames to Catalog.Commit in the order of the queue, together with
//     those behind them that are written already. One transaction checks the producers' sequence numbers,
//     gives each record its offset, and records where in the WAL files the batches lie. See catalog/commit.go.
//  4. Acknowledge. The batches enter the tail cache, the cached offsets advance, and Request.Done
//     is closed, on which the handler answers the producer.
//
// Steps 2 and 3 have a goroutine each, so the next flush is written while the last is committed.
//
// If the broker dies between the WAL and the commit, the frame is in a WAL file, but nothing in the
// catalog points to it. Readers find bytes only through the catalog, and only a restore reads the WAL itself,
// so those records do not exist. They were not acknowledged, so the producer sends them again.
// The stray bytes go when the janitor deletes the file (janitor/garbage.go).
//
// If the broker dies between the commit and the acknowledgement, the records exist, and the producer
// sends them again too. The catalog recognizes the batch of an idempotent producer as a duplicate.
// Any other producer's records are then in the log twice, as they would be in Kafka.
//
// If the WAL or the commit fails, every append of its flushes fails. A commit that has failed may
// still have taken effect, so the cached offsets are invalidated.

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/wal"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// A flush takes whole requests until it has maxFlushBytes.
	maxFlushBytes = 16 << 20
	// Once eagerFlushBytes are queued, a flush no longer keeps the WAL's pace. Only a full flush cuts Linger short.
	eagerFlushBytes = 4 << 20
	// Flushes share a commit until it has maxSharedAppends, which bounds the time for which it holds its locks.
	maxSharedAppends = 10_000
	// maxFailedFirstBatches bounds pipeline.failedFirstBatches.
	maxFailedFirstBatches = 100_000
)

// committer is the part of Catalog that appends need.
type committer interface {
	Commit(ctx context.Context, frames ...catalog.Frame) (grown []catalog.Partition, err error)
}

// A Request is appends that share a buffer, and get their outcomes together.
type Request struct {
	Appends []*catalog.Append
	// Size is that of the buffer, which the tail cache keeps alive.
	Size int64
	done chan struct{}
}

// Done is closed once every append has its outcome.
func (r *Request) Done() <-chan struct{} { return r.done }

// A flush is requests on their way through the WAL as one frame.
type flush struct {
	requests []*Request
	wal.Flush

	// written is closed once the WAL has returned frame or writeErr.
	written  chan struct{}
	frame    catalog.Frame
	writeErr error
}

// pipeline is the part of Logs that appends use.
type pipeline struct {
	queueMu     sync.Mutex // guards queue, queuedBytes and closed
	queue       []*Request // the callers of Append bound it
	queuedBytes int64
	closed      bool

	queueChanged chan struct{}
	loops        sync.WaitGroup
	describer    *wal.Describer

	// Only commitLoop uses the rest.

	// failedFirstBatches has the producers whose first batch for a partition failed. The catalog knows
	// nothing of them, so it would accept their second batch as the first, and reorder their records.
	failedFirstBatches map[producerKey]bool
	// failing says that the last flush failed, so that an outage is logged only once.
	failing bool
}

type producerKey struct {
	producer  int64
	partition topic.Partition
}

func producerKeyOf(a *catalog.Append) producerKey {
	return producerKey{producer: a.Batch.Producer(), partition: a.Partition}
}

func (l *Logs) startPipeline(ctx context.Context) {
	l.queueChanged = make(chan struct{}, 1)
	l.failedFirstBatches = map[producerKey]bool{}
	l.describer = wal.NewDescriber()

	maxWrites, _ := l.WAL.Pace()
	flushes := make(chan *flush, maxWrites)
	l.loops.Go(func() {
		defer close(flushes)
		l.writeLoop(ctx, maxWrites, flushes)
	})
	l.loops.Go(func() { l.commitLoop(ctx, flushes) })
}

// Append queues a request behind all earlier ones. Its batches must have passed batch.Accept.
func (l *Logs) Append(r *Request) {
	r.done = make(chan struct{})

	l.queueMu.Lock()
	l.queue = append(l.queue, r)
	l.queuedBytes += r.Size
	l.queueMu.Unlock()

	l.wakeWriteLoop()
}

func (l *Logs) wakeWriteLoop() {
	select {
	case l.queueChanged <- struct{}{}:
	default:
	}
}

// Close returns once every queued request has its outcome. Append must not be called again.
func (l *Logs) Close() {
	l.queueMu.Lock()
	l.closed = true
	l.queueMu.Unlock()

	l.wakeWriteLoop()
	l.loops.Wait()
}

// writeLoop writes flushes to the WAL, up to maxWrites at once. It passes them
// on in the order of the queue, whichever of the writes finishes first.
func (l *Logs) writeLoop(ctx context.Context, maxWrites int, flushes chan<- *flush) {
	slots := make(chan struct{}, maxWrites)
	var lastFlush time.Time
	for {
		slots <- struct{}{}
		_, gap := l.WAL.Pace()
		if len(slots) == 1 {
			// No other write is in flight, so there is none to keep a distance from.
			gap = 0
		}
		f := l.nextFlush(lastFlush, gap)
		if f == nil {
			return
		}

		write := func() {
			f.writeErr = panics.Catch(func() (err error) {
				f.frame, err = l.WAL.Append(ctx, f.Flush)
				return err
			})
			close(f.written)
			<-slots
		}
		switch {
		case l.placeInCatalog(ctx, f):
			close(f.written)
			<-slots
		case maxWrites == 1:
			write()
		default:
			go write()
		}
		flushes <- f
		lastFlush = time.Now()
	}
}

// placeInCatalog reports whether the flush needs no write, because its commit will store its bytes, or because it has failed.
func (l *Logs) placeInCatalog(ctx context.Context, f *flush) (placed bool) {
	if l.Inline == nil {
		return false
	}
	f.writeErr = panics.Catch(func() (err error) {
		f.frame, placed, err = l.Inline.Place(ctx, f.Flush)
		return err
	})
	return placed || f.writeErr != nil
}

// nextFlush waits for requests, and takes them from the queue. A small flush also keeps
// its distance from the last one. It returns nil once the Logs are closed and the queue is empty.
func (l *Logs) nextFlush(lastFlush time.Time, gap time.Duration) *flush {
	l.queueMu.Lock()
	for len(l.queue) == 0 || time.Since(lastFlush) < l.flushDistance(gap) {
		if len(l.queue) == 0 && l.closed {
			l.queueMu.Unlock()
			return nil
		}
		var due <-chan time.Time
		if len(l.queue) > 0 {
			due = time.After(l.flushDistance(gap) - time.Since(lastFlush))
		}

		l.queueMu.Unlock()
		select {
		case <-l.queueChanged:
		case <-due:
		}
		l.queueMu.Lock()
	}
	f := l.dequeueFlush()
	l.queueMu.Unlock()

	// Sorting puts a partition's batches next to each other in the frame, so that one extent can cover them.
	slices.SortStableFunc(f.Appends, func(a, b *catalog.Append) int { return cmp.Compare(a.Partition, b.Partition) })
	f.Flush = l.describer.Describe(f.Appends, l.Catalog.Now())
	return f
}

// flushDistance returns how long after the last flush the queue is to be flushed. The caller holds queueMu.
func (l *Logs) flushDistance(gap time.Duration) time.Duration {
	switch {
	case l.queuedBytes >= maxFlushBytes:
		return 0
	case l.queuedBytes >= eagerFlushBytes:
		return l.Linger
	default:
		return max(gap, l.Linger)
	}
}

// dequeueFlush makes a flush of the oldest requests. The caller holds queueMu.
func (l *Logs) dequeueFlush() *flush {
	f := &flush{written: make(chan struct{})}
	var size int64
	for len(l.queue) > 0 && size < maxFlushBytes {
		r := l.queue[0]
		l.queue[0] = nil // The queue's array must not keep the request's buffer alive.
		l.queue = l.queue[1:]
		l.queuedBytes -= r.Size

		f.requests = append(f.requests, r)
		f.Appends = append(f.Appends, r.Appends...)
		size += r.Size
	}
	return f
}

// commitLoop commits each flush once it is in the WAL, and then gives its requests their outcomes.
func (l *Logs) commitLoop(ctx context.Context, flushes <-chan *flush) {
	var next *flush
	for {
		if next == nil {
			next = <-flushes
		}
		if next == nil {
			return
		}
		<-next.written

		var ready []*flush
		ready, next = takeWritten(next, flushes)
		l.finish(ready, l.commitIfWritten(ctx, ready))
	}
}

// takeWritten returns first, whose write has ended, and the flushes behind it that can share its commit without a wait.
// If it has received one that cannot, it returns that as next. A flush whose write has failed shares with none.
func takeWritten(first *flush, flushes <-chan *flush) (ready []*flush, next *flush) {
	ready = []*flush{first}
	appends := len(first.Appends)
	// Only commitLoop receives from flushes, so one that is in the channel stays there.
	for first.writeErr == nil && appends < maxSharedAppends && len(flushes) > 0 {
		f := <-flushes
		if !f.isDurable() {
			return ready, f
		}
		ready = append(ready, f)
		appends += len(f.Appends)
	}
	return ready, nil
}

// isDurable reports whether the flush is in the WAL by now.
func (f *flush) isDurable() bool {
	select {
	case <-f.written:
		return f.writeErr == nil
	default:
		return false
	}
}

func (l *Logs) commitIfWritten(ctx context.Context, flushes []*flush) error {
	if err := flushes[0].writeErr; err != nil {
		return kafkaerr.New(kerr.KafkaStorageError, "%v", err)
	}
	err := panics.Catch(func() error { return l.commit(ctx, flushes) })
	if err != nil {
		l.InvalidateOffsets()
	}
	return err
}

// finish answers the requests of flushes that have been committed, or have failed with err.
func (l *Logs) finish(flushes []*flush, err error) {
	switch {
	case err != nil && !l.failing:
		l.Log.Error("appends are failing, and producers are told to retry", "cause", err)
	case err == nil && l.failing:
		l.Log.Info("appends succeed again")
	}
	l.failing = err != nil

	for _, f := range flushes {
		key := f.frame.File.Key
		if err != nil {
			key = ""
			l.failFlush(f, err)
		}
		l.describer.Settle(f.Description, key)
		if f.frame.Data != nil {
			l.Inline.Settle(f.frame, err == nil)
		}
		for _, r := range f.requests {
			close(r.done)
		}
	}
}

// failFlush makes err the outcome of each of a flush's appends.
func (l *Logs) failFlush(f *flush, err error) {
	if len(l.failedFirstBatches) > maxFailedFirstBatches {
		clear(l.failedFirstBatches)
	}
	for _, a := range f.Appends {
		a.Outcome = catalog.Outcome{Err: err}
		if a.Batch.Producer() >= 0 && a.Batch.Sequence() == 0 {
			l.failedFirstBatches[producerKeyOf(a)] = true
		}
	}
}

// commit has the catalog give the batches of flushes their offsets, and makes them visible to readers.
func (l *Logs) commit(ctx context.Context, flushes []*flush) error {
	frames := make([]catalog.Frame, len(flushes))
	for i, f := range flushes {
		l.annotate(f.Appends)
		frames[i] = f.frame
	}
	grown, err := l.Catalog.Commit(ctx, frames...)
	if err != nil {
		return err
	}

	// The offsets advance last, so that the long polls that they wake find the batches in the tail cache.
	defer l.updateOffsets(grown)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range flushes {
		for _, r := range f.requests {
			l.cacheCommitted(r)
		}
	}
	return nil
}

// annotate tells the catalog what only this broker knows: whose first batch is still missing, and how far
// each partition had got. A catalog that is behind that high watermark has lost commits.
func (l *Logs) annotate(appends []*catalog.Append) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range appends {
		a.MustStart = l.failedFirstBatches[producerKeyOf(a)]
		if cached := l.partitions[a.Partition]; cached != nil {
			a.KnownHighWatermark = cached.offsets.HighWatermark
		}
	}
}

// cacheCommitted puts those of a request's batches that got new offsets into the tail cache. The caller holds mu.
func (l *Logs) cacheCommitted(r *Request) {
	committed := slices.DeleteFunc(slices.Clone(r.Appends), func(a *catalog.Append) bool { return a.Err != nil || a.Duplicate })

	// The request's whole buffer stays in memory until its last batch is evicted,
	// so that batch is charged for all that the others have not paid for.
	uncharged := r.Size
	for i, a := range committed {
		cost := a.Batch.Size()
		if i == len(committed)-1 {
			cost = max(cost, uncharged)
		}
		uncharged -= cost

		a.Batch.SetBaseOffset(a.Offset)
		l.History(a.Partition).Stamp(a.Batch)
		l.tailCache.add(l.cacheEntry(a.Partition), a.Batch, cost, l.TailBytes)
		if a.MustStart {
			delete(l.failedFirstBatches, producerKeyOf(a))
		}
	}
}
