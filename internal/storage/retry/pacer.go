package retry

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// A pacer keeps a gap between the starts of requests. The gap doubles each time
// the store throttles, and shrinks to nothing as requests succeed. Nobody
// reserves a turn, so waiters speed up as soon as the store does.
type pacer struct {
	minGap time.Duration // the smallest gap other than none
	maxGap time.Duration

	mu        sync.Mutex
	gap       time.Duration
	lastStart time.Time
}

// wait returns when the next request may start.
func (p *pacer) wait(ctx context.Context) error {
	for ctx.Err() == nil {
		pause := p.tryStart()
		if pause <= 0 {
			return nil
		}
		jitter := rand.N(pause/4 + 1)
		_ = deadline.Sleep(ctx, pause+jitter) // The loop's condition sees the end of ctx.
	}
	return context.Cause(ctx)
}

// tryStart returns how much of the gap is left. If none is, it records that a request starts now.
func (p *pacer) tryStart() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	pause := p.gap - time.Since(p.lastStart)
	if pause <= 0 {
		p.lastStart = time.Now()
	}
	return pause
}

// observe adjusts the gap to the outcome of an attempt.
func (p *pacer) observe(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		p.gap = p.gap * 3 / 4
		if p.gap < p.minGap {
			p.gap = 0
		}
	case store.ClassOf(err) == store.Throttled:
		p.gap = min(p.maxGap, max(p.minGap, 2*p.gap))
	}
}
