package upload

// Why a vanished multipart upload does no harm.
//
// A store may forget a multipart upload at any moment, for example through a lifecycle rule or an expiry. The next
// request then fails with NoSuchUpload or InvalidPart, and the parts that were sent are lost.
//
// The invariant is that the parts in the store are never the only copy of anything. Upload takes a Source that can be
// read again from its first byte, never an io.Reader, and it reports success only once the store has the whole object.
// The caller keeps the source until then. So losing an upload costs only the time to send it again.
//
// These guard the invariant:
//
//   - Every sign that an upload cannot be finished becomes one class of error, store.UploadGone. The stores classify
//     their own replies. attempt.checkUploadAlive adds an upload that is too old, or that a probe finds missing after a
//     long pause. attempt.complete adds a Complete that keeps failing.
//   - The first part that fails cancels the others. On UploadGone, uploadWithRestarts then makes a new attempt, which
//     reads the source from its start and has a new upload id. Attempts share no parts.
//   - The key is locked for the whole call, so neither another upload nor the cleaner works on it meanwhile.
//   - The call is bounded by its context and by maxRestarts. It then returns an error, and the caller still has the source.
//
// The Complete of an abandoned attempt can take effect late, even after a newer attempt has succeeded. Therefore every
// pass over a Source must yield an object that the caller can use in place of any other pass's.
//
// After a crash, nothing is resumed. The caller was never told of success, so it still has its data and uploads it again.
// Readers see no half-written object, because a multipart upload is invisible until it is completed. What remains is
// the unfinished upload, which the store bills for. The next process aborts it: see journal.go.

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// maxRestarts bounds how often one call begins an upload again. A store that loses so many in a row will lose the
// next one too, and each restart costs the whole object.
const maxRestarts = 10

// Upload writes src to key and returns the object's size. It keeps trying until ctx ends or the store refuses for
// good, so ctx should have a deadline. A deadline.Deadline is paused while the rate limit delays bytes that are sent
// for the first time.
//
// After an error the object may exist, or appear later.
func (e *Engine) Upload(ctx context.Context, log *slog.Logger, key string, src Source) (size int64, err error) {
	err = panics.Catch(func() error {
		size, err = e.uploadWithRestarts(ctx, log, key, src)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("upload %s: %w", key, err)
	}
	return size, nil
}

func (e *Engine) uploadWithRestarts(ctx context.Context, log *slog.Logger, key string, src Source) (int64, error) {
	progress := e.startTracking(key)
	defer e.stopTracking(progress)

	unlock, err := e.lockKey(ctx, key)
	if err != nil {
		return 0, err
	}
	defer unlock()

	if err := e.journal.cancelDeletes(key); err != nil {
		return 0, err
	}
	var cleanups []*cleanupTask
	defer func() { e.abortAbandonedUploads(ctx, log, cleanups) }()

	// One restart for age is enough. An upload that grows old twice is merely slow, and a third attempt would be as slow.
	enforceMaxAge := true
	for restarts := 0; ; restarts++ {
		current := &attempt{
			Engine:        e,
			log:           log,
			progress:      progress,
			key:           key,
			enforceMaxAge: enforceMaxAge,
			cleanup:       newCleanupTask(journalEntry{Key: key}, log),
		}
		cleanups = append(cleanups, current.cleanup)
		progress.beginAttempt()

		size, err := current.run(ctx, src)
		uploadGone := err != nil && store.ClassOf(err) == store.UploadGone
		if !uploadGone || ctx.Err() != nil {
			return size, err
		}
		if restarts == maxRestarts {
			return 0, fmt.Errorf("gave up after %d restarts: %w", restarts, err)
		}

		if current.exceededMaxAge {
			enforceMaxAge = false
		}
		log.Warn("restarting the upload", "key", key, "upload", current.upload.ID, "restart", restarts+1, "cause", err)
		if err := deadline.Sleep(ctx, e.writes.Backoff(restarts)); err != nil {
			return 0, err
		}
	}
}

// checkUploadAlive runs before each try of a part. It fails with UploadGone if the upload is too old to go on with,
// or if the store has forgotten it during a long pause. A probe that gets no clear answer stops nothing.
func (a *attempt) checkUploadAlive(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	a.mu.Lock()
	age := time.Since(a.createdAt)
	pause := time.Since(a.lastSeenAt)
	hasParts := len(a.parts) > 0
	tooOld := a.enforceMaxAge && age > a.opts.MaxAge
	if tooOld {
		a.exceededMaxAge = true
	}
	a.mu.Unlock()

	if tooOld {
		return store.Errorf(store.UploadGone, "the upload is %s old, past the maximum age of %s",
			age.Round(time.Millisecond), a.opts.MaxAge)
	}
	if pause < a.writes.Policy().Idle {
		return nil
	}

	a.log.Debug("probing the upload", "upload", a.upload.ID, "pause", pause.Round(time.Millisecond))
	err := a.writes.Once(ctx, retry.Request{Send: func(ctx context.Context) error {
		return a.bucket.ProbeUpload(ctx, a.upload, hasParts)
	}})
	if store.ClassOf(err) == store.UploadGone {
		return fmt.Errorf("probe after a pause of %s: %w", pause.Round(time.Millisecond), err)
	}
	if err == nil {
		a.mu.Lock()
		a.lastSeenAt = time.Now()
		a.mu.Unlock()
	}
	return nil
}
