package upload

// This file carries out the tasks of the journal. The top of journal.go explains why they exist and when they end.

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

// AbortTimeout is the most that a call spends on aborts after its own work has ended.
const AbortTimeout = 3 * time.Second

const (
	// maxDelayStep is the step at which cleanupDelay stops growing.
	maxDelayStep = 8
	// maxFailureDelayStep is the same for a task that fails, so that it is done soon after an outage ends.
	maxFailureDelayStep = 2
)

// A sendFunc sends a request. A call passes Retrier.Do, which retries. The cleaner passes Retrier.Once, because it
// reschedules a task that fails.
type sendFunc func(context.Context, retry.Request) error

// abortAbandonedUploads runs the tasks of a call's attempts, and leaves what remains to the cleaner.
// It uses a fresh context, because the end of the call's own may be the reason why an upload was abandoned.
func (e *Engine) abortAbandonedUploads(ctx context.Context, log *slog.Logger, tasks []*cleanupTask) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), AbortTimeout)
	defer cancel()

	// This is computed first, since the tasks run in parallel and must not read each other's fields.
	completing := e.completingUploadIDs(tasks[0].Key, tasks...)

	var group sync.WaitGroup
	for _, task := range tasks {
		group.Go(func() {
			if err := e.runTask(ctx, task, completing, e.deletes.Do); err != nil {
				log.Warn("cannot abort an upload now; it is journalled", "key", task.Key, "upload", task.UploadID, "cause", err)
			}
		})
	}
	group.Wait()
}

// completingUploadIDs returns the uploads of key that a Complete may still be working on, which must not be aborted.
// It looks at the journal's tasks, and at extra ones that a full journal may have had no room for.
func (e *Engine) completingUploadIDs(key string, extra ...*cleanupTask) []string {
	var ids []string
	for _, task := range slices.Concat(e.journal.tasksFor(key), extra) {
		if task.Completing && time.Now().Before(task.settlesAt) {
			ids = append(ids, task.UploadID)
		}
	}
	return ids
}

// runTask carries out a task, and then removes it from the journal or schedules its next run.
// It does not abort the uploads in completing.
func (e *Engine) runTask(ctx context.Context, task *cleanupTask, completing []string, send sendFunc) error {
	// This is decided before the requests, because only a run that begins after the task has settled can be its last.
	settled := !time.Now().Before(task.settlesAt)
	isLastRun := settled && !slices.Contains(completing, task.UploadID)

	err := panics.Catch(func() error {
		if task.isDelete() {
			return e.deleteObjects(ctx, task, send)
		}
		return e.abortUploads(ctx, task, completing, send)
	})
	if err == nil && isLastRun {
		err = e.journal.remove(task)
		if err == nil {
			return nil
		}
	}

	isFirstRun := task.successes == 0 && task.failures == 0
	if isFirstRun {
		e.journal.save(task)
	}
	if err != nil {
		task.failures++
		e.journal.schedule(task, e.nextRunAfterFailure(task))
		return err
	}
	task.successes++
	e.journal.schedule(task, e.nextRunAfterSuccess(task))
	return nil
}

// nextRunAfterFailure backs off by one step for every two failures.
func (e *Engine) nextRunAfterFailure(task *cleanupTask) time.Time {
	step := min(task.failures/2, maxFailureDelayStep)
	return time.Now().Add(e.cleanupDelay(step))
}

// nextRunAfterSuccess returns when to repeat a task that an unanswered request may still undo. It is repeated at
// growing intervals, so that what arrives late is soon removed, and a last time when it has settled.
func (e *Engine) nextRunAfterSuccess(task *cleanupTask) time.Time {
	next := time.Now().Add(e.cleanupDelay(task.successes - 1))
	if task.needsRequests() && next.Before(task.settlesAt) {
		return next
	}
	return task.settlesAt
}

// cleanupDelay returns one of the delays between the runs of a task. Each step is four times the one before:
// 1 s, 4 s, 16 s and so on by default.
func (e *Engine) cleanupDelay(step int) time.Duration {
	first := e.deletes.Policy().MaxBackoff / 4
	return first << (2 * min(step, maxDelayStep))
}

// abortUploads aborts a task's upload, and any others of its key if there may be unknown ones.
func (e *Engine) abortUploads(ctx context.Context, task *cleanupTask, completing []string, send sendFunc) error {
	var ids []string
	var listErr error
	if task.UnknownUploads {
		ids, listErr = e.listUploadIDs(ctx, task, send)
	}
	if task.UploadID != "" && !slices.Contains(ids, task.UploadID) {
		ids = append(ids, task.UploadID)
	}

	errs := []error{listErr}
	for _, id := range ids {
		if slices.Contains(completing, id) {
			continue
		}
		task.log.Debug("aborting an upload", "key", task.Key, "upload", id)
		err := send(ctx, retry.Request{
			What: "abort the upload",
			Log:  task.log,
			Send: func(ctx context.Context) error {
				return e.bucket.AbortUpload(ctx, store.Upload{Key: task.Key, ID: id})
			},
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// listUploadIDs returns the unfinished uploads of a task's key. A store or a role that can never list them is not a
// failure, or the task would never end.
func (e *Engine) listUploadIDs(ctx context.Context, task *cleanupTask, send sendFunc) ([]string, error) {
	var ids []string
	err := send(ctx, retry.Request{
		What: "list uploads",
		Log:  task.log,
		Send: func(ctx context.Context) error {
			uploads, err := e.bucket.ListUploads(ctx, task.Key)
			for _, upload := range uploads {
				ids = append(ids, upload.ID)
			}
			return err
		},
	})
	if err == nil || ctx.Err() != nil || !listingIsImpossible(task, err) {
		return ids, err
	}

	if task.successes == 0 {
		task.log.Warn("cannot list uploads, so an empty one may stay in the store", "key", task.Key, "cause", err)
	}
	return ids, nil
}

// listingIsImpossible reports whether a listing that failed with err would fail again however long one waited.
func listingIsImpossible(task *cleanupTask, err error) bool {
	switch store.ClassOf(err) {
	case store.Permanent:
		return true
	case store.Denied:
		// The credentials may be in the middle of a rotation, so a denial is believed only once the task has settled.
		return time.Now().After(task.settlesAt)
	default:
		return false
	}
}

// runCleaner runs the journal's tasks as they fall due, until ctx ends.
func (e *Engine) runCleaner(ctx context.Context) {
	for ctx.Err() == nil {
		sleep := e.cleanupDelay(0)
		err := panics.Catch(func() error {
			sleep = e.runDueTasks(ctx)
			return nil
		})
		if err != nil {
			e.opts.Log.Error("the sweeper failed, and goes on", "cause", err)
		}

		timer := time.NewTimer(sleep)
		select {
		case <-ctx.Done():
		case <-timer.C:
		case <-e.journal.wake:
		}
		timer.Stop()
	}
}

// runDueTasks runs the tasks that are due, and returns how long the cleaner may sleep.
func (e *Engine) runDueTasks(ctx context.Context) time.Duration {
	tasks, untilNext := e.journal.dueTasks()
	if len(tasks) == 0 {
		return untilNext
	}

	for _, task := range tasks {
		if ctx.Err() != nil {
			break
		}
		if err := e.runDueTask(ctx, task); err != nil {
			// Pause after each failure, so that a store that is down is not sent the whole journal at once.
			_ = deadline.Sleep(ctx, e.cleanupDelay(0))
		}
	}
	// Time has passed and tasks were rescheduled, so the journal must be asked again.
	return 0
}

// runDueTask runs one task for the cleaner and logs the outcome. It puts the task off if a call holds one of its keys.
func (e *Engine) runDueTask(ctx context.Context, task *cleanupTask) error {
	unlock, busy := e.tryLockKeys(task.keys()...)
	if busy != nil {
		e.journal.schedule(task, time.Now().Add(e.cleanupDelay(0)))
		return nil
	}
	defer unlock()
	if !e.journal.contains(task) {
		// A call cancelled or replaced the task before its keys were locked here.
		return nil
	}

	task.log = e.opts.Log.With("key", task.keys()[0])
	failedBefore := task.failures > 0
	err := e.runTask(ctx, task, e.completingUploadIDs(task.Key), e.deletes.Once)
	switch {
	case err == nil && failedBefore:
		task.failures = 0
		task.log.Info("removed what an earlier call left in the store")
	case err != nil && ctx.Err() == nil && isPowerOfTwo(task.failures):
		// A long outage is logged ever more rarely.
		task.log.Warn("cannot yet remove what an earlier call left in the store", "failures", task.failures, "cause", err)
	}
	return err
}

func isPowerOfTwo(n int) bool { return bits.OnesCount(uint(n)) == 1 }
