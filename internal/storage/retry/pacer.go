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
	least, most time.Duration

	mu   sync.Mutex
	gap  time.Duration
	last time.Time
}

func (p *pacer) wait(ctx context.Context) error {
	for ctx.Err() == nil {
		p.mu.Lock()
		pause := p.gap - time.Since(p.last)
		if pause <= 0 {
			p.last = time.Now()
		}
		p.mu.Unlock()
		if pause <= 0 {
			return nil
		}
		_ = deadline.Sleep(ctx, pause+rand.N(pause/4+1))
	}
	return context.Cause(ctx)
}

func (p *pacer) note(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil:
		if p.gap = p.gap * 3 / 4; p.gap < p.least {
			p.gap = 0
		}
	case store.ClassOf(err) == store.Throttled:
		p.gap = min(p.most, max(p.least, 2*p.gap))
	}
}
