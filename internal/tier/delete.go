package tier

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/segment"
)

var errDeleted = errors.New("the segment is being deleted")

func (c *call) delete(ctx context.Context) error {
	limit := c.settings.DeleteTimeout
	ctx, timeLimit := deadline.With(ctx, limit, deadlineOf("not finished", limit, "yarder.delete.timeout.ms"))
	defer timeLimit.Stop()
	// Without the lock ctx has ended, and Delete only journals the work.
	_, unlock, lockErr := c.segments.lock(ctx, c.name, true)
	if lockErr == nil {
		defer unlock()
	}
	defer c.reader.Forget(c.name)
	if err := c.writer.Delete(ctx, c.log, c.name); err != nil {
		return fmt.Errorf("%w; the delete is journalled and will be finished later", errors.Join(lockErr, err))
	}
	return nil
}

// segmentLocks lets one copy or delete at a time work on a segment.
type segmentLocks struct {
	mu      sync.Mutex
	holders map[segment.Name]*holder
}

type holder struct {
	deleting bool
	cancel   context.CancelCauseFunc
	left     chan struct{}
}

// lock waits for a segment. A delete cancels the copy that it waits for, by
// ending the context that lock gave that copy.
func (l *segmentLocks) lock(ctx context.Context, name segment.Name, deleting bool) (_ context.Context, unlock func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	me := &holder{deleting: deleting, cancel: cancel, left: make(chan struct{})}
	for other := l.take(name, me); other != nil; other = l.take(name, me) {
		if deleting && !other.deleting {
			other.cancel(errDeleted)
		}
		select {
		case <-other.left:
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("wait for an earlier call on this segment: %w", context.Cause(ctx))
		}
	}
	return ctx, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.holders, name)
		cancel(nil)
		close(me.left)
	}, nil
}

// take makes me the holder of name, or returns the one who is.
func (l *segmentLocks) take(name segment.Name, me *holder) *holder {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.holders[name]; other != nil {
		return other
	}
	if l.holders == nil {
		l.holders = map[segment.Name]*holder{}
	}
	l.holders[name] = me
	return nil
}
