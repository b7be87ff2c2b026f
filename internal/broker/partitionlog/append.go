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
//  3. Commit. commitLoop hands the frames to Catalog.Commit, one at a time and in the order of the
//     queue. One transaction checks the producers' sequence numbers, gives each record its offset,
//     and records where in the WAL file the batches lie. See catalog/commit.go.
//  4. Acknowledge. The batches enter the tail cache, the cached offsets advance, and Request.Done
//     is closed, on which the handler answers the producer.
//
// Steps 2 and 3 have a goroutine each, so the next flush is written while the last is committed.
//
// If the broker dies between the WAL and the commit, the frame is in a WAL file, but nothing in the
// catalog points to it. Readers find bytes only through the catalog, and the WAL is never replayed,
// so those records do not exist. They were not acknowledged, so the producer sends them again.
// The stray bytes go when the janitor deletes the file (janitor/garbage.go).
//
// If the broker dies between the commit and the acknowledgement, the records exist, and the producer
// sends them again too. The catalog recognizes the batch of an idempotent producer as a duplicate.
// Any other producer's records are then in the log twice, as they would be in Kafka.
//
// If the WAL or the commit fails, every append of the flush fails. A commit that has failed may
// still have taken effect, so the cached offsets are invalidated.

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// A flush takes whole requests until it has maxFlushBytes.
	maxFlushBytes = 16 << 20
	// Once eagerFlushBytes are queued, a flush no longer waits for more.
	eagerFlushBytes = 4 << 20
	// maxFailedFirstBatches bounds pipeline.failedFirstBatches.
	maxFailedFirstBatches = 100_000
)

// committer is the part of Catalog that appends need.
type committer interface {
	Commit(ctx context.Context, frame catalog.Frame) (grown []catalog.Partition, err error)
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
	appends  []*catalog.Append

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
		f := l.nextFlush(lastFlush.Add(max(gap, l.Linger)))
		if f == nil {
			return
		}

		write := func() {
			f.writeErr = panics.Catch(func() (err error) {
				f.frame, err = l.WAL.Append(ctx, f.appends)
				return err
			})
			close(f.written)
			<-slots
		}
		if maxWrites == 1 {
			write()
		} else {
			go write()
		}
		flushes <- f
		lastFlush = time.Now()
	}
}

// nextFlush waits for requests, and takes them from the queue. A small flush also waits
// until notBefore. It returns nil once the Logs are closed and the queue is empty.
func (l *Logs) nextFlush(notBefore time.Time) *flush {
	l.queueMu.Lock()
	for !l.isFlushDue(notBefore) {
		if len(l.queue) == 0 && l.closed {
			l.queueMu.Unlock()
			return nil
		}
		var due <-chan time.Time
		if len(l.queue) > 0 {
			due = time.After(time.Until(notBefore))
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
	slices.SortStableFunc(f.appends, func(a, b *catalog.Append) int { return cmp.Compare(a.Partition, b.Partition) })
	return f
}

// isFlushDue reports whether the queue is to be flushed now. The caller holds queueMu.
func (l *Logs) isFlushDue(notBefore time.Time) bool {
	if len(l.queue) == 0 {
		return false
	}
	return l.queuedBytes >= eagerFlushBytes || !time.Now().Before(notBefore)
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
		f.appends = append(f.appends, r.Appends...)
		size += r.Size
	}
	return f
}

// commitLoop commits each flush once it is in the WAL, and then gives its requests their outcomes.
func (l *Logs) commitLoop(ctx context.Context, flushes <-chan *flush) {
	for f := range flushes {
		<-f.written
		err := l.commitIfWritten(ctx, f)
		switch {
		case err != nil:
			l.failFlush(f, err)
		case l.failing:
			l.Log.Info("appends succeed again")
		}
		l.failing = err != nil

		for _, r := range f.requests {
			close(r.done)
		}
	}
}

func (l *Logs) commitIfWritten(ctx context.Context, f *flush) error {
	if f.writeErr != nil {
		return kafkaerr.New(kerr.KafkaStorageError, "%v", f.writeErr)
	}
	err := panics.Catch(func() error { return l.commit(ctx, f) })
	if err != nil {
		l.InvalidateOffsets()
	}
	return err
}

// failFlush makes err the outcome of each of a flush's appends.
func (l *Logs) failFlush(f *flush, err error) {
	if !l.failing {
		l.Log.Error("appends are failing, and producers are told to retry", "cause", err)
	}
	if len(l.failedFirstBatches) > maxFailedFirstBatches {
		clear(l.failedFirstBatches)
	}
	for _, a := range f.appends {
		a.Outcome = catalog.Outcome{Err: err}
		if a.Batch.Producer() >= 0 && a.Batch.Sequence() == 0 {
			l.failedFirstBatches[producerKeyOf(a)] = true
		}
	}
}

// commit has the catalog give a flush's batches their offsets, and makes them visible to readers.
func (l *Logs) commit(ctx context.Context, f *flush) error {
	// The catalog is told what only this broker knows: whose first batch is still missing, and how far
	// each partition had got. A catalog that is behind that high watermark has lost commits.
	l.mu.Lock()
	for _, a := range f.appends {
		a.MustStart = l.failedFirstBatches[producerKeyOf(a)]
		if cached := l.partitions[a.Partition]; cached != nil {
			a.KnownHighWatermark = cached.offsets.HighWatermark
		}
	}
	l.mu.Unlock()

	grown, err := l.Catalog.Commit(ctx, f.frame)
	if err != nil {
		return err
	}

	// The offsets advance last, so that the long polls that they wake find the batches in the tail cache.
	defer l.updateOffsets(grown)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range f.requests {
		l.cacheCommitted(r)
	}
	return nil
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
