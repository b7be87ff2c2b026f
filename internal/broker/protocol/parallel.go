package protocol

import (
	"sync"
	"sync/atomic"

	"github.com/yarder-project/yarder/internal/panics"
)

// These say how many items of one request are worked on at a time. The catalog has few connections, and serves its
// callers in turn, so more would not be faster and would only make other clients wait.
const (
	catalogReadsAtOnce  = 8
	catalogWritesAtOnce = 4
)

// inParallel calls work for each index below n, with up to limit calls at a time.
// A panic in one of the calls is raised again in the caller's goroutine.
func inParallel(n, limit int, work func(i int)) {
	var claimed atomic.Int64
	workUntilDone := func() {
		for {
			i := int(claimed.Add(1)) - 1
			if i >= n {
				return
			}
			work(i)
		}
	}

	var panicked atomic.Pointer[error]
	worker := func() {
		err := panics.Catch(func() error {
			workUntilDone()
			return nil
		})
		if err != nil {
			panicked.Store(&err)
		}
	}

	// The caller's goroutine is one of the workers.
	var others sync.WaitGroup
	for range min(n, limit) - 1 {
		others.Go(worker)
	}
	worker()
	others.Wait()

	if err := panicked.Load(); err != nil {
		panic(*err)
	}
}
