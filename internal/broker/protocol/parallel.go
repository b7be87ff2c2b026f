package protocol

import (
	"sync"
	"sync/atomic"

	"github.com/yarder-project/yarder/internal/panics"
)

// How many items of one request are worked on at a time. The catalog has few connections, and serves
// its callers in turn, so more would not be faster and would only make other clients wait.
const (
	catalogReadsAtOnce  = 8
	catalogWritesAtOnce = 4
)

// inParallel calls work for each index below n, with up to limit calls at a time.
// A panic in one of them becomes the caller's.
func inParallel(n, limit int, work func(i int)) {
	var next atomic.Int64
	var panicked atomic.Pointer[error]
	worker := func() {
		err := panics.Catch(func() error {
			for i := next.Add(1) - 1; i < int64(n); i = next.Add(1) - 1 {
				work(int(i))
			}
			return nil
		})
		if err != nil {
			panicked.Store(&err)
		}
	}
	var workers sync.WaitGroup
	for range min(n, limit) - 1 {
		workers.Go(worker)
	}
	worker()
	workers.Wait()
	if err := panicked.Load(); err != nil {
		panic(*err)
	}
}

// distinct returns the first of each value, in order. Otherwise a short request could name one large thing many times.
func distinct[T comparable](values []T) []T {
	seen := make(map[T]struct{}, len(values))
	var firsts []T
	for _, value := range values {
		if _, repeated := seen[value]; !repeated {
			seen[value] = struct{}{}
			firsts = append(firsts, value)
		}
	}
	return firsts
}
