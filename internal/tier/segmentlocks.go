package tier

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/yarder-project/yarder/internal/storage/segment"
)

var errDeleted = errors.New("the segment is being deleted")

// segmentLocks lets one copy or delete at a time work on a segment.
//
// Kafka deletes a segment as soon as its copy has failed, and the plugin may have given up on that copy while the daemon
// is still at it. If both ran at once, the copy could write an object after the delete, and nothing would remove it.
type segmentLocks struct {
	mu      sync.Mutex
	holders map[segment.Name]*lockHolder
}

// A lockHolder is a call that holds a segment's lock, or waits for it.
type lockHolder struct {
	deleting bool
	cancel   context.CancelCauseFunc
	released chan struct{}
}

// lockForCopy waits for a segment's lock. The context that it returns ends if a delete asks for the lock.
func (l *segmentLocks) lockForCopy(ctx context.Context, name segment.Name) (_ context.Context, unlock func(), err error) {
	return l.lock(ctx, name, false)
}

// lockForDelete cancels the copy that holds a segment's lock, if there is one, and waits for the lock.
func (l *segmentLocks) lockForDelete(ctx context.Context, name segment.Name) (unlock func(), err error) {
	_, unlock, err = l.lock(ctx, name, true)
	return unlock, err
}

func (l *segmentLocks) lock(ctx context.Context, name segment.Name, deleting bool) (_ context.Context, unlock func(), err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	me := &lockHolder{deleting: deleting, cancel: cancel, released: make(chan struct{})}
	for {
		other := l.tryLock(name, me)
		if other == nil {
			return ctx, func() { l.unlock(name, me) }, nil
		}

		if deleting && !other.deleting {
			other.cancel(errDeleted)
		}
		select {
		case <-other.released:
		case <-ctx.Done():
			return nil, nil, fmt.Errorf("wait for an earlier call on this segment: %w", context.Cause(ctx))
		}
	}
}

func (l *segmentLocks) unlock(name segment.Name, holder *lockHolder) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.holders, name)
	holder.cancel(nil)
	close(holder.released)
}

// tryLock makes me the holder of a segment's lock and returns nil, or returns the call that holds it.
func (l *segmentLocks) tryLock(name segment.Name, me *lockHolder) *lockHolder {
	l.mu.Lock()
	defer l.mu.Unlock()
	if other := l.holders[name]; other != nil {
		return other
	}
	if l.holders == nil {
		l.holders = map[segment.Name]*lockHolder{}
	}
	l.holders[name] = me
	return nil
}
