package partitionlog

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
	// A flush takes whole requests until it has maxFlush bytes. One of eagerFlush waits for nothing.
	maxFlush   = 16 << 20
	eagerFlush = 4 << 20
	// maxUnstarted bounds pipeline.unstarted.
	maxUnstarted = 100_000
)

// A Request is appends that share a buffer, and are settled together.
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
	written  chan struct{}
	frame    catalog.Frame
	err      error
}

// The pipeline has two stages, so that one flush is synced while the one before is committed.
type pipeline struct {
	queueMu sync.Mutex
	queue   []*Request // its callers bound it
	queued  int64
	arrived chan struct{}
	closed  bool
	stages  sync.WaitGroup

	// unstarted has the producers whose first batch for a partition failed. The catalog
	// knows nothing of them, and would take their second batch for a start.
	unstarted map[producerKey]bool
	failing   bool
}

type producerKey struct {
	producer  int64
	partition topic.Partition
}

func (s *Logs) start(ctx context.Context) {
	s.arrived, s.unstarted = make(chan struct{}, 1), map[producerKey]bool{}
	depth, _ := s.WAL.Pace()
	flushes := make(chan *flush, depth)
	s.stages.Go(func() {
		defer close(flushes)
		s.writeAll(ctx, depth, flushes)
	})
	s.stages.Go(func() {
		for f := range flushes {
			<-f.written
			s.settle(ctx, f)
		}
	})
}

// Append queues a request behind all earlier ones. Its batches must have passed batch.Accept.
func (s *Logs) Append(r *Request) {
	r.done = make(chan struct{})
	s.queueMu.Lock()
	s.queue, s.queued = append(s.queue, r), s.queued+r.Size
	s.queueMu.Unlock()
	s.signal()
}

func (s *Logs) signal() {
	select {
	case s.arrived <- struct{}{}:
	default:
	}
}

// Close settles what is queued. Append must not be called again.
func (s *Logs) Close() {
	s.queueMu.Lock()
	s.closed = true
	s.queueMu.Unlock()
	s.signal()
	s.stages.Wait()
}

func (s *Logs) writeAll(ctx context.Context, depth int, flushes chan<- *flush) {
	slots := make(chan struct{}, depth)
	for last := (time.Time{}); ; last = time.Now() {
		slots <- struct{}{}
		_, gap := s.WAL.Pace()
		if len(slots) == 1 { // nothing is in flight, so nothing is gained by waiting
			gap = 0
		}
		f := s.gather(last.Add(max(gap, s.Linger)))
		if f == nil {
			return
		}
		write := func() {
			f.err = panics.Catch(func() (err error) {
				f.frame, err = s.WAL.Append(ctx, f.appends)
				return err
			})
			close(f.written)
			<-slots
		}
		if depth == 1 {
			write()
		} else {
			go write()
		}
		flushes <- f
	}
}

// gather returns the next flush, or nil once the stream is closed and empty.
func (s *Logs) gather(notBefore time.Time) *flush {
	s.queueMu.Lock()
	for len(s.queue) == 0 || s.queued < eagerFlush && time.Now().Before(notBefore) {
		var due <-chan time.Time
		if len(s.queue) > 0 {
			due = time.After(time.Until(notBefore))
		} else if s.closed {
			s.queueMu.Unlock()
			return nil
		}
		s.queueMu.Unlock()
		select {
		case <-s.arrived:
		case <-due:
		}
		s.queueMu.Lock()
	}
	f := &flush{written: make(chan struct{})}
	for size := int64(0); len(s.queue) > 0 && size < maxFlush; s.queue = s.queue[1:] {
		r := s.queue[0]
		f.requests, f.appends, s.queue[0] = append(f.requests, r), append(f.appends, r.Appends...), nil
		size, s.queued = size+r.Size, s.queued-r.Size
	}
	s.queueMu.Unlock()
	// A partition's batches lie side by side, so that they can make one extent.
	slices.SortStableFunc(f.appends, func(a, b *catalog.Append) int { return cmp.Compare(a.Partition, b.Partition) })
	return f
}

// settle commits a flush that has been written, or fails it.
func (s *Logs) settle(ctx context.Context, f *flush) {
	err := f.err
	if err != nil {
		err = kafkaerr.New(kerr.KafkaStorageError, "%v", err)
	} else if err = panics.Catch(func() error { return s.commit(ctx, f) }); err != nil {
		s.InvalidateOffsets()
	}
	if err != nil {
		s.fail(f, err)
	} else if s.failing {
		s.Log.Info("appends succeed again")
	}
	s.failing = err != nil
	for _, r := range f.requests {
		close(r.done)
	}
}

func (s *Logs) fail(f *flush, err error) {
	if !s.failing {
		s.Log.Error("appends are failing, and producers are told to retry", "cause", err)
	}
	if len(s.unstarted) > maxUnstarted {
		clear(s.unstarted)
	}
	for _, a := range f.appends {
		if a.Outcome = (catalog.Outcome{Err: err}); a.Batch.Producer() >= 0 && a.Batch.Sequence() == 0 {
			s.unstarted[producerKey{a.Batch.Producer(), a.Partition}] = true
		}
	}
}

func (s *Logs) commit(ctx context.Context, f *flush) error {
	s.mu.Lock()
	for _, a := range f.appends {
		a.MustStart = s.unstarted[producerKey{a.Batch.Producer(), a.Partition}]
		if v := s.views[a.Partition]; v != nil {
			a.KnownHighWatermark = v.state.HighWatermark
		}
	}
	s.mu.Unlock()
	grown, err := s.Catalog.Commit(ctx, f.frame)
	if err != nil {
		return err
	}
	defer s.publish(grown)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range f.requests {
		rest := r.Size // the last batch to leave the cache pays for what is not a batch
		kept := slices.DeleteFunc(slices.Clone(r.Appends), func(a *catalog.Append) bool { return a.Err != nil || a.Duplicate })
		for i, a := range kept {
			cost := a.Batch.Size()
			if i == len(kept)-1 {
				cost = max(cost, rest)
			}
			rest -= cost
			a.Batch.SetBaseOffset(a.Offset)
			s.History(a.Partition).Stamp(a.Batch)
			s.tails.add(s.view(a.Partition), a.Batch, cost, s.TailBytes)
			if a.MustStart {
				delete(s.unstarted, producerKey{a.Batch.Producer(), a.Partition})
			}
		}
	}
	return nil
}
