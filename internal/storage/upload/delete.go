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

// Delete removes first, and only then the rest. It never waits behind an upload of other keys. The caller must have
// ended any upload of these keys.
//
// A delete that fails is journalled and finished later. So is one that succeeds while an unanswered write could still
// bring an object back. Writing one of the keys again cancels the journalled delete.
func (e *Engine) Delete(ctx context.Context, log *slog.Logger, first string, rest ...string) error {
	task := newDeleteTask(first, rest, log)
	task.settlesAt = e.crashSettlesAt

	// The requests need no lock: only the cleaner can hold these keys, and it writes no objects.
	err := e.deleteObjects(ctx, task, e.deletes.Do)

	unlock, busy := e.tryLockKeys(task.Delete...)
	if busy == nil {
		defer unlock()
		e.mergeEarlierTasks(task)
	} else {
		// The earlier tasks cannot be read without the lock, so assume that a write has just gone unanswered.
		task.settlesAt = e.settleTime()
	}

	if err != nil || time.Now().Before(task.settlesAt) {
		e.journal.save(task)
		e.journal.schedule(task, time.Now().Add(e.cleanupDelay(0)))
	}
	return err
}

// TryDelete is Delete for a caller that keeps its own list of what to delete, and decides before each try whether it
// still may. A failure is not journalled, so nothing finishes the delete without that caller's decision.
func (e *Engine) TryDelete(ctx context.Context, log *slog.Logger, key string) error {
	task := newDeleteTask(key, nil, log)
	if err := e.deleteObjects(ctx, task, e.deletes.Do); err != nil {
		return err
	}

	if e.mayComeBack(key) {
		// Delete journals a task that removes the object again.
		return e.Delete(ctx, log, key)
	}
	return nil
}

// MaxDeleteMany returns how many keys TryDeleteMany takes.
func (e *Engine) MaxDeleteMany() int { return e.bucket.MaxDeleteMany() }

// TryDeleteMany makes one attempt to delete objects in one request, and returns the keys that are gone for good.
// The caller should pass the others to TryDelete, which retries, and which works on a store that refuses this request.
func (e *Engine) TryDeleteMany(ctx context.Context, keys []string) (deleted []string, err error) {
	err = e.deletes.Once(ctx, retry.Request{Send: func(ctx context.Context) (err error) {
		deleted, err = e.bucket.DeleteMany(ctx, keys)
		return err
	}})
	return slices.DeleteFunc(deleted, e.mayComeBack), err
}

// mayComeBack reports whether an unanswered write may still bring a deleted object back.
func (e *Engine) mayComeBack(key string) bool {
	return len(e.journal.tasksFor(key)) > 0 || time.Now().Before(e.crashSettlesAt)
}

func newDeleteTask(first string, rest []string, log *slog.Logger) *cleanupTask {
	return newCleanupTask(journalEntry{Delete: append([]string{first}, rest...)}, log)
}

// mergeEarlierTasks makes a delete outlast every unanswered request for its keys, and drops the earlier deletes of
// the same keys, which it replaces. The caller has locked the keys.
func (e *Engine) mergeEarlierTasks(task *cleanupTask) {
	for _, key := range task.Delete {
		for _, earlier := range e.journal.tasksFor(key) {
			if earlier.settlesAt.After(task.settlesAt) {
				task.settlesAt = earlier.settlesAt
			}
			if slices.Equal(earlier.Delete, task.Delete) {
				// If it cannot be removed, it merely runs once more.
				_ = e.journal.remove(earlier)
			}
		}
	}
}

// deleteObjects deletes the first of a task's keys and, if that succeeds, the others in parallel.
func (e *Engine) deleteObjects(ctx context.Context, task *cleanupTask, send sendFunc) error {
	deleteOne := func(key string) error {
		return panics.Catch(func() error {
			return send(ctx, retry.Request{
				What: "delete " + key,
				Log:  task.log,
				Send: func(ctx context.Context) error { return e.bucket.Delete(ctx, key) },
			})
		})
	}
	if err := deleteOne(task.Delete[0]); err != nil {
		return err
	}

	var group errgroup.Group
	group.SetLimit(e.opts.Concurrency)
	for _, key := range task.Delete[1:] {
		group.Go(func() error { return deleteOne(key) })
	}
	return group.Wait()
}
