package archive

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/panics"
)

// Each works on items in parallel as one step of a's progress, and stops at the first error.
func Each[T any](ctx context.Context, a *Archive, step string, atOnce int, items []T, work func(context.Context, T) error) error {
	a.Progress.Begin(step, len(items))
	group, ctx := errgroup.WithContext(ctx)
	var taken atomic.Int64
	worker := func() error {
		for {
			i := taken.Add(1) - 1
			if i >= int64(len(items)) {
				return nil
			}
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := panics.Catch(func() error { return work(ctx, items[i]) }); err != nil {
				return err
			}
			a.Progress.Add(1)
		}
	}
	for range min(atOnce, len(items)) {
		group.Go(worker)
	}
	return group.Wait()
}

// Progress says how far long work has come. It is safe for concurrent use.
type Progress struct {
	mu          sync.Mutex
	step        string
	done, total int
}

// Begin starts a step. Its total is 0 if that is not known.
func (p *Progress) Begin(step string, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.step = step
	p.done = 0
	p.total = total
}

// Add counts work of the step as done.
func (p *Progress) Add(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += n
}

func (p *Progress) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.total == 0 {
		return fmt.Sprintf("%s: %d", p.step, p.done)
	}
	return fmt.Sprintf("%s: %d of %d", p.step, p.done, p.total)
}
