package protocol

import (
	"container/list"
	"context"
	"sync"
	"time"
)

// A budget bounds the bytes that connections hold for one purpose.
//
// It differs from a semaphore in that it takes memory back. A holder that waits for its client says
// how long that should take, and is overdue afterwards. While somebody is short of memory and overdue
// holders have a quarter of the budget, the largest of them is told to give its memory up.
//
// A demand is granted as soon as any memory is free for it, so that a large one cannot be passed over
// for ever. The budget can therefore be overdrawn by one demand.
type budget struct {
	capacity int64

	mu      sync.Mutex // guards what follows, and every hold
	used    int64
	waiting list.List // of *waiter, the oldest first
	overdue map[*hold]struct{}
	victim  *hold // has been told to give up, and has not yet
}

func newBudget(capacity int64) *budget {
	return &budget{capacity: capacity, overdue: map[*hold]struct{}{}}
}

// A demand asks for between least and most bytes. It waits until more than spare bytes are free,
// which keeps those for demands that spare less.
type demand struct{ least, most, spare int64 }

func exactly(size int64) demand { return demand{least: size, most: size} }

// A hold is what one holder has of a budget. It is safe for concurrent use.
type hold struct {
	budget  *budget
	size    int64
	claim   int64     // the size that it is going to grow to, if that is known; set before the hold is used
	due     time.Time // zero unless the holder is waiting for its client
	timer   *time.Timer
	reclaim func()
}

// A waiter is a demand in the queue.
type waiter struct {
	demand
	hold    *hold
	place   *list.Element
	granted chan struct{}
}

func (b *budget) newHold() *hold { return &hold{budget: b} }

func (b *budget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}

// grant meets a demand if it can. Beyond the least, it leaves a share for each who waits and for the next to come.
func (b *budget) grant(h *hold, d demand) bool {
	free := b.capacity - b.used - d.spare
	if free <= 0 {
		return false
	}
	share := free / int64(2+b.waiting.Len())
	size := max(d.least, min(d.most, share))
	h.size += size
	b.used += size
	if size < d.most {
		b.reclaimOne()
	}
	return true
}

// settle follows every change: it serves those who wait, and reclaims memory if some are left.
func (b *budget) settle() {
	for place := b.waiting.Front(); place != nil && b.used < b.capacity; {
		w := place.Value.(*waiter)
		place = place.Next()
		if b.grant(w.hold, w.demand) {
			b.waiting.Remove(w.place)
			close(w.granted)
		}
	}
	if b.waiting.Len() > 0 || b.used > b.capacity {
		b.reclaimOne()
	}
}

// reclaimOne tells one holder to give up. Its release calls settle, which goes on to the next if that was not enough.
func (b *budget) reclaimOne() {
	if b.victim != nil {
		return
	}
	var largest *hold
	var total int64
	for h := range b.overdue {
		total += h.size
		if largest == nil || h.weight() > largest.weight() {
			largest = h
		}
	}
	if total == 0 || total < b.capacity/4 {
		return // Slow clients are not why memory is short.
	}
	delete(b.overdue, largest)
	b.victim = largest
	go largest.reclaim()
}

// weight ranks overdue holders. A small request that is nearly whole must not go before a huge one that has just begun.
func (h *hold) weight() int64 {
	if h.size == 0 {
		return 0
	}
	return max(h.size, h.claim)
}

// try adds to the hold if the demand can be met at once.
func (h *hold) try(d demand) bool {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	return h.budget.grant(h, d)
}

// ask queues a demand. The caller must call withdraw unless it has seen the demand granted.
func (h *hold) ask(d demand) *waiter {
	b := h.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &waiter{demand: d, hold: h, granted: make(chan struct{})}
	w.place = b.waiting.PushBack(w)
	b.settle()
	return w
}

// withdraw leaves the queue, and reports whether the demand had been granted.
func (w *waiter) withdraw() (granted bool) {
	b := w.hold.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-w.granted:
		return true
	default:
		b.waiting.Remove(w.place)
		return false
	}
}

// take waits until the demand has been added to the hold. It adds nothing if it fails.
func (h *hold) take(ctx context.Context, d demand) error {
	if h.try(d) {
		return nil
	}
	w := h.ask(d)
	select {
	case <-w.granted:
	case <-ctx.Done():
		if !w.withdraw() {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (h *hold) held() int64 {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	return h.size
}

// resize records what is in memory already, so it never waits.
func (h *hold) resize(size int64) {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.add(size - h.size)
}

func (h *hold) release() { h.resize(0) }

func (h *hold) shrink(by int64) {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	h.add(-by)
}

func (h *hold) add(size int64) {
	if size == 0 {
		return
	}
	h.size += size
	h.budget.used += size
	if size < 0 && h.budget.victim == h {
		h.budget.victim = nil
	}
	h.budget.settle()
}

// move hands up to size bytes to another hold of the same budget, and returns how many.
func (h *hold) move(to *hold, size int64) int64 {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	size = min(size, h.size)
	h.size -= size
	to.size += size
	return size
}

// expect says that the holder now waits for its client, and is overdue after d.
// reclaim must lead to the hold's release. It may still be called just after arrived.
func (h *hold) expect(d time.Duration, reclaim func()) {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	delete(h.budget.overdue, h)
	h.due = time.Now().Add(d)
	h.reclaim = reclaim
	if h.timer == nil {
		h.timer = time.AfterFunc(d, h.expire)
	} else {
		h.timer.Reset(d)
	}
}

// arrived ends what expect began.
func (h *hold) arrived() {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	delete(h.budget.overdue, h)
	h.due = time.Time{}
	if h.timer != nil {
		h.timer.Stop()
	}
}

func (h *hold) expire() {
	h.budget.mu.Lock()
	defer h.budget.mu.Unlock()
	if h.due.IsZero() || time.Now().Before(h.due) {
		return // The timer fired while it was being stopped or reset.
	}
	h.budget.overdue[h] = struct{}{}
	h.budget.settle()
}
