package protocol

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// A budget bounds the bytes that connections hold for one purpose. Each holder has a reservation in it.
//
// It differs from a semaphore in that it takes memory back. A holder that waits for its client says how long that
// should take, and is overdue afterwards. While somebody is short of memory and overdue holders have a quarter of the
// budget, the largest of them is told to give its memory up.
//
// A demand is granted as soon as any memory is free for it, so that a large one cannot be passed over for ever.
// The budget can therefore be overdrawn by one demand.
type budget struct {
	capacity int64

	// mu guards the fields below, and those of every reservation.
	mu   sync.Mutex
	used int64
	// waiting is a queue of *waiter, the oldest first.
	waiting list.List
	overdue map[*reservation]struct{}
	// victim has been told to give its memory up, and has not done so yet.
	victim *reservation
}

// A demand asks for between least and most bytes.
// It waits until more than headroom bytes are free, which keeps those for demands with less headroom.
type demand struct {
	least    int64
	most     int64
	headroom int64
}

func exactly(size int64) demand { return demand{least: size, most: size} }

// A reservation is what one holder has of a budget. It is safe for concurrent use.
type reservation struct {
	budget *budget
	size   int64
	// expectedSize is the size that it is going to grow to, if that is known. It is set before the first use.
	expectedSize int64

	// These are set by startClientTimer. due is zero unless the holder is waiting for its client.
	due     time.Time
	timer   *time.Timer
	reclaim func()
}

// A waiter is a demand in the queue.
type waiter struct {
	demand
	reservation *reservation
	element     *list.Element
	granted     chan struct{}
}

func newBudget(capacity int64) *budget {
	return &budget{capacity: capacity, overdue: map[*reservation]struct{}{}}
}

func (b *budget) newReservation() *reservation { return &reservation{budget: b} }

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// grantLocked meets a demand if it can.
// Beyond the least that is demanded, it leaves an equal share for each waiter, and for the next to come.
func (b *budget) grantLocked(r *reservation, d demand) bool {
	free := b.capacity - b.used - d.headroom
	if free <= 0 {
		return false
	}

	share := free / int64(2+b.waiting.Len())
	size := max(d.least, min(d.most, share))
	r.size += size
	b.used += size
	if size < d.most {
		b.reclaimOneLocked()
	}
	return true
}

// serveWaitersLocked follows every change. It grants what it can, and reclaims memory if that is not enough.
func (b *budget) serveWaitersLocked() {
	next := b.waiting.Front()
	for next != nil && b.used < b.capacity {
		w := next.Value.(*waiter)
		next = next.Next()
		granted := b.grantLocked(w.reservation, w.demand)
		if granted {
			b.waiting.Remove(w.element)
			close(w.granted)
		}
	}

	if b.waiting.Len() > 0 || b.used > b.capacity {
		b.reclaimOneLocked()
	}
}

// reclaimOneLocked tells one overdue holder to give its memory up.
// The release calls serveWaitersLocked, which goes on to the next holder if that was not enough.
func (b *budget) reclaimOneLocked() {
	if b.victim != nil {
		return
	}

	var largest *reservation
	var total int64
	for r := range b.overdue {
		total += r.size
		if largest == nil || r.weightLocked() > largest.weightLocked() {
			largest = r
		}
	}
	if total == 0 || total < b.capacity/4 {
		// Slow clients are not the reason why memory is short.
		return
	}

	delete(b.overdue, largest)
	b.victim = largest
	go largest.reclaim()
}

// weightLocked ranks overdue holders. It counts the expected size, so that a small request that is nearly whole
// is not evicted before a huge one that has just begun.
func (r *reservation) weightLocked() int64 {
	if r.size == 0 {
		return 0
	}
	return max(r.size, r.expectedSize)
}

// tryAcquire adds to the reservation if the demand can be met at once.
func (r *reservation) tryAcquire(d demand) bool {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.budget.grantLocked(r, d)
}

// acquire waits until the demand has been added to the reservation. It adds nothing if it fails.
func (r *reservation) acquire(ctx context.Context, d demand) error {
	if r.tryAcquire(d) {
		return nil
	}

	w := r.enqueue(d)
	select {
	case <-w.granted:
	case <-ctx.Done():
		granted := w.withdraw()
		if !granted {
			return context.Cause(ctx)
		}
	}
	return nil
}

// enqueue puts a demand in the queue. The caller must call withdraw unless it has seen the demand granted.
func (r *reservation) enqueue(d demand) *waiter {
	b := r.budget
	b.mu.Lock()
	defer b.mu.Unlock()

	w := &waiter{demand: d, reservation: r, granted: make(chan struct{})}
	w.element = b.waiting.PushBack(w)
	b.serveWaitersLocked()
	return w
}

// withdraw leaves the queue, and reports whether the demand had been granted.
func (w *waiter) withdraw() (granted bool) {
	b := w.reservation.budget
	b.mu.Lock()
	defer b.mu.Unlock()

	select {
	case <-w.granted:
		return true
	default:
		b.waiting.Remove(w.element)
		return false
	}
}

// held returns the size of the reservation.
func (r *reservation) held() int64 {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	return r.size
}

// resize records bytes that are in memory already, so it never waits.
func (r *reservation) resize(size int64) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.addLocked(size - r.size)
}

func (r *reservation) release() { r.resize(0) }

func (r *reservation) shrink(by int64) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()
	r.addLocked(-by)
}

func (r *reservation) addLocked(delta int64) {
	if delta == 0 {
		return
	}

	r.size += delta
	r.budget.used += delta
	if delta < 0 && r.budget.victim == r {
		r.budget.victim = nil
	}
	r.budget.serveWaitersLocked()
}

// moveTo hands up to size bytes to another reservation of the same budget, and returns how many it has moved.
func (r *reservation) moveTo(other *reservation, size int64) int64 {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()

	size = min(size, r.size)
	r.size -= size
	other.size += size
	return size
}

// startClientTimer says that the holder now waits for its client, and is overdue after patience.
// reclaim must lead to the release of the reservation. It may still be called just after stopClientTimer.
func (r *reservation) startClientTimer(patience time.Duration, reclaim func()) {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()

	delete(r.budget.overdue, r)
	r.due = time.Now().Add(patience)
	r.reclaim = reclaim
	if r.timer == nil {
		r.timer = time.AfterFunc(patience, r.markOverdue)
	} else {
		r.timer.Reset(patience)
	}
}

// stopClientTimer says that the holder no longer waits for its client.
func (r *reservation) stopClientTimer() {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()

	delete(r.budget.overdue, r)
	r.due = time.Time{}
	if r.timer != nil {
		r.timer.Stop()
	}
}

func (r *reservation) markOverdue() {
	r.budget.mu.Lock()
	defer r.budget.mu.Unlock()

	if r.due.IsZero() || time.Now().Before(r.due) {
		// The timer fired while it was being stopped or reset.
		return
	}
	r.budget.overdue[r] = struct{}{}
	r.budget.serveWaitersLocked()
}
