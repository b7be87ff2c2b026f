package store

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// One Get in hedgeCost may be sent twice, and a few can be saved up.
	hedgeCost   = 20
	savedHedges = 5
	// A Get is slow at slowFactor times the usual wait for an answer, but never before minHedgeDelay.
	slowFactor    = 3
	minHedgeDelay = 50 * time.Millisecond
)

// Hedged returns a Bucket that races a Get whose answer is slow to begin with a second one.
func Hedged(b Bucket) Bucket { return &hedged{Bucket: b} }

type hedged struct {
	Bucket
	mu     sync.Mutex
	usual  time.Duration // a moving average
	credit int
}

type answer struct {
	object *Object
	err    error
}

func (h *hedged) Get(ctx context.Context, key string, offset, length int64) (*Object, error) {
	answers, over, started := make(chan answer), make(chan struct{}), time.Now()
	defer close(over)
	var cancels []context.CancelFunc
	winner := -1
	defer func() {
		for i, cancel := range cancels {
			if i != winner {
				cancel()
			}
		}
	}()
	send := func() {
		ctx, cancel := context.WithCancel(ctx)
		try := len(cancels)
		cancels = append(cancels, cancel)
		go func() {
			var a answer
			a.err = panics.Catch(func() (err error) {
				a.object, err = h.Bucket.Get(ctx, key, offset, length)
				return err
			})
			if a.err == nil {
				a.object.ReadCloser = winning{a.object.ReadCloser, try, cancel}
			}
			select {
			case answers <- a:
			case <-over:
				if a.err == nil {
					_ = a.object.Close() // it lost
				}
			}
		}()
	}
	send()
	slow := time.NewTimer(h.delay())
	defer slow.Stop()
	for waiting := 1; ; {
		select {
		case <-slow.C:
			if h.spend() {
				waiting++
				send()
			}
		case a := <-answers:
			if a.err == nil {
				winner = a.object.ReadCloser.(winning).try
				h.note(time.Since(started))
			}
			if waiting--; a.err == nil || waiting == 0 || ClassOf(a.err) != Transient {
				return a.object, a.err
			}
		}
	}
}

// winning ends its request's context when it is closed.
type winning struct {
	io.ReadCloser
	try    int
	cancel context.CancelFunc
}

func (w winning) Close() error {
	defer w.cancel()
	return w.ReadCloser.Close()
}

func (h *hedged) delay() time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	return max(slowFactor*h.usual, minHedgeDelay)
}

func (h *hedged) spend() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.credit < hedgeCost {
		return false
	}
	h.credit -= hedgeCost
	return true
}

func (h *hedged) note(took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.credit = min(h.credit+1, savedHedges*hedgeCost); h.usual == 0 {
		h.usual = took
	}
	h.usual += (took - h.usual) / 16
}
