package janitor

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"
)

const (
	// An item that has failed is tried again after a pause that doubles from minBackoff to maxBackoff.
	minBackoff = 2 * time.Second
	maxBackoff = 5 * time.Minute
)

// A backoff keeps the items of a job that have failed, such as partitions or objects,
// out of the way of the others until it is time to try them again. It is safe for concurrent use.
type backoff[K comparable] struct {
	mu    sync.Mutex
	items map[K]failedItem
}

type failedItem struct {
	firstFailed time.Time
	pause       time.Duration
	retryAt     time.Time
}

// fail delays the next try of an item, and returns for how long it has been failing.
func (b *backoff[K]) fail(key K) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.items == nil {
		b.items = map[K]failedItem{}
	}

	item, known := b.items[key]
	if !known {
		item.firstFailed = time.Now()
	}
	item.pause = min(max(2*item.pause, minBackoff), maxBackoff)
	item.retryAt = time.Now().Add(item.pause)
	b.items[key] = item
	return time.Since(item.firstFailed)
}

func (b *backoff[K]) forget(key K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.items, key)
}

// finishPass ends a pass over all of a job's items. An item that was due when
// the pass started, and has not failed again, has either succeeded or gone away.
func (b *backoff[K]) finishPass(started time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.items, func(_ K, item failedItem) bool { return !item.retryAt.After(started) })
}

// waiting reports whether an item is to be left out for now.
func (b *backoff[K]) waiting(key K) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.items[key].retryAt.After(time.Now())
}

// due returns the items whose pause is over.
func (b *backoff[K]) due() []K {
	b.mu.Lock()
	defer b.mu.Unlock()
	var keys []K
	now := time.Now()
	for key, item := range b.items {
		if !item.retryAt.After(now) {
			keys = append(keys, key)
		}
	}
	return keys
}

// errWaiting ends a run in which nothing failed, while items that failed earlier still wait.
// The job's status goes on showing their failure.
var errWaiting = errors.New("items that failed wait to be tried again")

// outcome returns what a run of the job ends with, given the items that failed in it.
func (b *backoff[K]) outcome(failed *itemFailures) error {
	if failed.count > 0 {
		return failed
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.items) > 0 {
		return errWaiting
	}
	return nil
}

// itemFailures is the error of a run in which only some items failed. The job's next run is not delayed for it.
type itemFailures struct {
	mu    sync.Mutex // guards add alone, since the fields are read only once the run is over
	first error
	count int
}

func (f *itemFailures) add(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.count == 0 {
		f.first = err
	}
	f.count++
}

func (f *itemFailures) Error() string {
	if f.count == 1 {
		return f.first.Error()
	}
	return fmt.Sprintf("%v (and %d more)", f.first, f.count-1)
}
