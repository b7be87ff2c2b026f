package upload

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/retry"
)

// Delete removes first and then the rest. It never waits behind an upload of
// other keys; the caller must have ended any upload of these.
//
// A delete that fails is journalled and finished later. So is one that a write
// never answered might undo. Writing one of the keys again cancels that.
func (e *Engine) Delete(ctx context.Context, log *slog.Logger, first string, rest ...string) error {
	c := newChore(record{Delete: append([]string{first}, rest...)}, log)
	c.until = e.crashDoubt
	// Only the sweeper can hold these keys, and it is doing the same work.
	err := e.deleteAll(ctx, c, e.deletes.Do)
	release, busy := e.tryClaim(c.Delete...)
	if busy != nil {
		c.until = e.settled()
	} else {
		defer release()
		for _, key := range c.Delete {
			for _, other := range e.journal.about(key) {
				if other.until.After(c.until) {
					c.until = other.until
				}
				if slices.Equal(other.Delete, c.Delete) {
					_ = e.journal.remove(other) // at worst it runs once more
				}
			}
		}
	}
	if err != nil || time.Now().Before(c.until) {
		e.journal.save(c)
		e.journal.schedule(c, time.Now().Add(e.pause(0)))
	}
	return err
}

// A sender sends a request: with retries inside a call, once in the sweeper.
type sender func(context.Context, retry.Request) error

func (e *Engine) deleteAll(ctx context.Context, c *chore, send sender) error {
	remove := func(key string) error {
		return panics.Catch(func() error {
			return send(ctx, retry.Request{What: "delete " + key, Log: c.log, Send: func(ctx context.Context) error {
				return e.bucket.Delete(ctx, key)
			}})
		})
	}
	if err := remove(c.Delete[0]); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(e.opts.Concurrency)
	for _, key := range c.Delete[1:] {
		group.Go(func() error { return remove(key) })
	}
	return group.Wait()
}
