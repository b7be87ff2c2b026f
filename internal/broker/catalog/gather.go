package catalog

// Gathering requests
//
// Offset commits, share groups' acknowledgements, additions to transactions and their ends arrive by the thousand each second.
// A SQL transaction for each would spend its time on round trips and on syncing.
// So each kind has a gatherer, which runs one transaction at a time.
// A request that finds it idle starts at once. Those that arrive meanwhile wait, and share the next one.
//
// A request's outcome is what it would have been alone:
//
//   - Requests are applied in the order of their arrival, each to the state that the earlier ones have left in memory.
//   - A refusal is that request's own. It writes nothing, and the transaction goes on.
//   - If the transaction fails, that failure is the outcome of all its requests. This includes the refused ones,
//     since a refusal may rest on an earlier request whose own outcome is now unknown.
//   - A caller whose context ends returns at once, and its outcome is unknown. Its request is skipped unless it has
//     been applied already. The transaction is cancelled only when all of its callers have left.
//   - The one input that the database itself can reject is a name too long for an index. A request that has such a name
//     is not gathered.

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// maxGatheredRequests and maxGatheredRows bound a shared transaction, and so the time for which it holds its locks.
	// A request that has more rows than that is served alone.
	maxGatheredRequests = 256
	maxGatheredRows     = 10_000
	// maxGatheredNameBytes is well under the 2,600 bytes or so that an index of PostgreSQL takes.
	maxGatheredNameBytes = 2000
)

// A pending is a request whose caller waits for its outcome.
type pending[R any] struct {
	request R
	// ctx is the caller's.
	ctx context.Context
	// err is the outcome. It may be read once done is closed.
	err  error
	done chan struct{}
}

// A serveFunc applies the first of the requests, and as many more as fit, in one transaction. It sets err in those
// that it refuses, and returns how many it has dealt with. Its own error is the outcome of all.
type serveFunc[R any] func(ctx context.Context, requests []*pending[R]) (served int, err error)

// A gatherer lets requests of one kind share transactions. Its zero value is ready for use.
type gatherer[R any] struct {
	mu sync.Mutex
	// waiting has one request for each blocked caller, so the callers bound it.
	waiting []*pending[R]
	busy    bool
}

// do has a request served together with others, and returns its outcome. Every call must pass the same serve.
// If ctx ends first, serve may still be using the request.
func (g *gatherer[R]) do(ctx context.Context, request R, serve serveFunc[R]) error {
	p := &pending[R]{request: request, ctx: ctx, done: make(chan struct{})}
	g.mu.Lock()
	if g.busy {
		g.waiting = append(g.waiting, p)
	} else {
		g.busy = true
		go g.serveUntilIdle([]*pending[R]{p}, serve)
	}
	g.mu.Unlock()

	select {
	case <-p.done:
		return p.err
	case <-ctx.Done():
		g.mu.Lock()
		defer g.mu.Unlock()
		g.waiting = slices.DeleteFunc(g.waiting, func(other *pending[R]) bool { return other == p })
		return context.Cause(ctx)
	}
}

// serveAlone gives a request a transaction of its own, and returns its outcome.
func serveAlone[R any](ctx context.Context, request R, serve serveFunc[R]) error {
	p := &pending[R]{request: request, ctx: ctx}
	if _, err := serve(ctx, []*pending[R]{p}); err != nil {
		return err
	}
	return p.err
}

func (g *gatherer[R]) serveUntilIdle(requests []*pending[R], serve serveFunc[R]) {
	for len(requests) > 0 {
		ctx, release := whileAnyWaits(requests)
		served, err := serve(ctx, requests)
		release()
		if err != nil {
			served = len(requests)
		}

		finished := requests[:served]
		requests = g.takeNext(requests[served:])
		for _, p := range finished {
			if err != nil {
				p.err = err
			}
			close(p.done)
		}
	}
}

// takeNext returns the requests of the next transaction, beginning with those that did not fit in the last.
// If there are none, the gatherer becomes idle.
func (g *gatherer[R]) takeNext(leftOver []*pending[R]) []*pending[R] {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken := min(len(g.waiting), maxGatheredRequests-len(leftOver))
	next := slices.Concat(leftOver, g.waiting[:taken])
	g.waiting = slices.Delete(g.waiting, 0, taken)
	g.busy = len(next) > 0
	return next
}

// whileAnyWaits returns a context that ends when those of all the requests have.
func whileAnyWaits[R any](requests []*pending[R]) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	var left atomic.Int64
	stops := make([]func() bool, len(requests))
	for i, p := range requests {
		stops[i] = context.AfterFunc(p.ctx, func() {
			if left.Add(1) == int64(len(requests)) {
				cancel(context.Cause(p.ctx))
			}
		})
	}
	return ctx, func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}

// thoseThatFit returns the first request, and those after it that stay within maxGatheredRows.
func thoseThatFit[R any](requests []*pending[R], rowsOf func(R) int) []*pending[R] {
	rows := 0
	for i, p := range requests {
		rows += rowsOf(p.request)
		if i > 0 && rows > maxGatheredRows {
			return requests[:i]
		}
	}
	return requests
}

// applyEach calls apply for the requests whose callers still wait, in order, and makes its result their outcome.
// It is called once the locks are held. A caller that gave up during the wait for them may have sent its request
// again through another broker, and gone on to the next.
func applyEach[R any](requests []*pending[R], apply func(R) error) (accepted int) {
	for _, p := range requests {
		p.err = context.Cause(p.ctx)
		if p.err == nil {
			p.err = apply(p.request)
		}
		if p.err == nil {
			accepted++
		}
	}
	return accepted
}

// isTooLongToGather reports whether the database may reject a name, and with it the whole transaction.
func isTooLongToGather(name string) bool { return len(name) > maxGatheredNameBytes }

// gatherers has one gatherer for each kind of request.
type gatherers struct {
	enlistments   gatherer[enlistment]
	ends          gatherer[*endRequest]
	offsetCommits gatherer[OffsetCommit]
	shareChanges  gatherer[[]*ShareChange]
	// shareSequence counts the transactions of shareChanges.
	shareSequence int64
}
