package upload

import (
	"context"
	"errors"
	"log/slog"
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// TidyTimeout is the most that a call spends on aborts after its own work has ended.
const TidyTimeout = 3 * time.Second

// tidy aborts what a call's attempts abandoned, under a fresh context, and
// leaves the rest to the sweeper.
func (e *Engine) tidy(ctx context.Context, log *slog.Logger, chores []*chore) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), TidyTimeout)
	defer cancel()
	// The chores run side by side, so none may read another's record.
	spare := e.completing(chores[0].Key, chores...)
	var group sync.WaitGroup
	for _, c := range chores {
		group.Go(func() {
			if err := e.work(ctx, c, spare, e.deletes.Do); err != nil {
				log.Warn("cannot abort an upload now; it is journalled", "key", c.Key, "upload", c.UploadID, "cause", err)
			}
		})
	}
	group.Wait()
}

// completing returns the ids of key's uploads that a Complete may still be working on.
func (e *Engine) completing(key string, more ...*chore) (ids []string) {
	for _, c := range slices.Concat(e.journal.about(key), more) {
		if c.Completing && time.Now().Before(c.until) {
			ids = append(ids, c.UploadID)
		}
	}
	return ids
}

// work does c, sparing the given uploads, and then removes or reschedules it.
func (e *Engine) work(ctx context.Context, c *chore, spare []string, send sender) error {
	final := !time.Now().Before(c.until) && !slices.Contains(spare, c.UploadID)
	err := panics.Catch(func() error {
		if len(c.Delete) > 0 {
			return e.deleteAll(ctx, c, send)
		}
		return e.abortAll(ctx, c, spare, send)
	})
	if err == nil && final {
		if err = e.journal.remove(c); err == nil {
			return nil
		}
	}
	if c.rounds == 0 && c.failures == 0 {
		e.journal.save(c)
	}
	due := c.until
	if err != nil {
		c.failures++
		due = time.Now().Add(min(e.pause(c.failures/2), e.pause(2)))
	} else if c.rounds++; c.UploadID != "" || c.Strays || len(c.Delete) > 0 {
		if soon := time.Now().Add(e.pause(c.rounds - 1)); soon.Before(due) {
			due = soon
		}
	}
	e.journal.schedule(c, due)
	return err
}

// pause returns the nth of the growing pauses between rounds of a chore: 1 s, 4 s, 16 s and so on by default.
func (e *Engine) pause(n int) time.Duration {
	return e.deletes.Policy().MaxBackoff / 4 << (2 * min(n, 8))
}

func (e *Engine) abortAll(ctx context.Context, c *chore, spare []string, send sender) error {
	var ids []string
	var listErr error
	if c.Strays {
		listErr = send(ctx, retry.Request{What: "list uploads", Log: c.log, Send: func(ctx context.Context) error {
			uploads, err := e.bucket.ListUploads(ctx, c.Key)
			for _, u := range uploads {
				ids = append(ids, u.ID)
			}
			return err
		}})
		// A store or a role that cannot list them never will.
		if class := store.ClassOf(listErr); ctx.Err() == nil && (class == store.Permanent || class == store.Denied && time.Now().After(c.until)) {
			if listErr != nil && c.rounds == 0 {
				c.log.Warn("cannot list uploads, so an empty one may stay in the store", "key", c.Key, "cause", listErr)
			}
			listErr = nil
		}
	}
	if c.UploadID != "" && !slices.Contains(ids, c.UploadID) {
		ids = append(ids, c.UploadID)
	}
	errs := []error{listErr}
	for _, id := range ids {
		if !slices.Contains(spare, id) {
			c.log.Debug("aborting an upload", "key", c.Key, "upload", id)
			errs = append(errs, send(ctx, retry.Request{What: "abort the upload", Log: c.log, Send: func(ctx context.Context) error {
				return e.bucket.AbortUpload(ctx, store.Upload{Key: c.Key, ID: id})
			}}))
		}
	}
	return errors.Join(errs...)
}

// sweep does chores as they fall due, until ctx ends.
func (e *Engine) sweep(ctx context.Context) {
	for ctx.Err() == nil {
		next := e.pause(0)
		if err := panics.Catch(func() error { next = e.sweepOnce(ctx); return nil }); err != nil {
			e.opts.Log.Error("the sweeper failed, and goes on", "cause", err)
		}
		timer := time.NewTimer(next)
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-e.journal.wake:
		}
		timer.Stop()
	}
}

// sweepOnce does the chores that are due, and returns how long it is until the next.
func (e *Engine) sweepOnce(ctx context.Context) time.Duration {
	chores, next := e.journal.ready()
	for _, c := range chores {
		if ctx.Err() != nil {
			break
		}
		// A store that is down gets one request a pause, however much is owed to it.
		if !e.sweepChore(ctx, c) {
			_ = deadline.Sleep(ctx, e.pause(0))
		}
		next = 0
	}
	return next
}

func (e *Engine) sweepChore(ctx context.Context, c *chore) (ok bool) {
	release, busy := e.tryClaim(c.keys()...)
	if busy != nil {
		e.journal.schedule(c, time.Now().Add(e.pause(0)))
		return true
	}
	defer release()
	if !e.journal.has(c) {
		return true
	}
	c.log = e.opts.Log.With("key", c.keys()[0])
	failures := c.failures
	err := e.work(ctx, c, e.completing(c.Key), e.deletes.Once)
	switch {
	case err == nil && failures > 0:
		c.failures = 0
		c.log.Info("removed what an earlier call left in the store")
	case err != nil && ctx.Err() == nil && bits.OnesCount(uint(c.failures)) == 1:
		c.log.Warn("cannot yet remove what an earlier call left in the store", "failures", c.failures, "cause", err)
	}
	return err == nil
}
