package store

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// Each successful Get earns one credit, and sending a Get twice costs hedgeCost. So hedging adds at most 5% to the
	// requests, even when the whole store is slow. The credit for savedHedges can be saved up.
	hedgeCost   = 20
	savedHedges = 5

	// A Get is slow once it has waited slowFactor times the usual latency, but never before minHedgeDelay.
	slowFactor    = 3
	minHedgeDelay = 50 * time.Millisecond

	// latencySmoothing is roughly how many Gets the usual latency is averaged over.
	latencySmoothing = 16
)

// Hedged returns a Bucket that sends a Get a second time if its answer is slow to begin, and uses the first to answer.
func Hedged(b Bucket) Bucket { return &hedged{Bucket: b} }

type hedged struct {
	Bucket

	mu           sync.Mutex
	usualLatency time.Duration // a moving average
	credit       int
}

func (h *hedged) Get(ctx context.Context, key string, offset, length int64) (*Object, error) {
	started := time.Now()
	race := newGetRace(func(ctx context.Context) (*Object, error) {
		return h.Bucket.Get(ctx, key, offset, length)
	})
	defer race.end()

	race.send(ctx)
	pending := 1
	slow := time.NewTimer(h.hedgeDelay())
	defer slow.Stop()

	for {
		select {
		case <-slow.C:
			if h.spendCredit() {
				race.send(ctx)
				pending++
			}
		case answer := <-race.answers:
			pending--
			if answer.err == nil {
				race.winner = answer.request
				h.recordSuccess(time.Since(started))
				return answer.object, nil
			}
			// After a transient failure, the other request may still succeed. Any other failure would befall it too.
			if pending == 0 || ClassOf(answer.err) != Transient {
				return answer.object, answer.err
			}
		}
	}
}

func (h *hedged) hedgeDelay() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(slowFactor*h.usualLatency, minHedgeDelay)
}

// spendCredit pays for a second request, and reports whether there was enough credit.
func (h *hedged) spendCredit() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.credit < hedgeCost {
		return false
	}
	h.credit -= hedgeCost
	return true
}

func (h *hedged) recordSuccess(latency time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit = min(h.credit+1, savedHedges*hedgeCost)
	if h.usualLatency == 0 {
		h.usualLatency = latency
	}
	h.usualLatency += (latency - h.usualLatency) / latencySmoothing
}

// A getRace is the requests that one hedged Get sends.
type getRace struct {
	get     func(context.Context) (*Object, error)
	answers chan getAnswer
	ended   chan struct{}
	cancels []context.CancelFunc // one for each request
	winner  int                  // the request whose object the caller got, or noWinner
}

const noWinner = -1

type getAnswer struct {
	request int // an index into getRace.cancels
	object  *Object
	err     error
}

func newGetRace(get func(context.Context) (*Object, error)) *getRace {
	return &getRace{get: get, answers: make(chan getAnswer), ended: make(chan struct{}), winner: noWinner}
}

// send starts one more request.
func (r *getRace) send(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	request := len(r.cancels)
	r.cancels = append(r.cancels, cancel)

	go func() {
		answer := getAnswer{request: request}
		answer.err = panics.Catch(func() (err error) {
			answer.object, err = r.get(ctx)
			return err
		})
		if answer.err == nil {
			answer.object.ReadCloser = cancelOnClose{ReadCloser: answer.object.ReadCloser, cancel: cancel}
		}

		select {
		case r.answers <- answer:
		case <-r.ended:
			// This request lost, so nobody will read its object.
			if answer.err == nil {
				_ = answer.object.Close()
			}
		}
	}()
}

// end cancels every request but the winner, whose context must last until its object is closed.
func (r *getRace) end() {
	for request, cancel := range r.cancels {
		if request != r.winner {
			cancel()
		}
	}
	close(r.ended)
}

// cancelOnClose ends a request's context when its object is closed.
type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
