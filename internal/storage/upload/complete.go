package upload

// How an unclear Complete is settled.
//
// A failed CompleteMultipartUpload may hide a success. Its reply can be lost, and a repeated Complete then finds
// NoSuchUpload precisely because the first one worked. So the error alone does not say whether the object exists.
//
// The invariant is that an upload whose Complete has failed counts as a success only on evidence from the store.
// After every failure, verifyObject looks for that evidence:
//
//   - HEAD must report the expected size and this attempt's random token, which was given to CreateUpload. The token
//     keeps an older object of the same size from passing for the new one.
//   - A GET must return the last bytes that were sent. An object that has lost its parts passes HEAD and fails every GET.
//
// If both hold, the upload has succeeded. If not, the Complete is repeated as far as its error allows, and one that keeps
// failing is treated as a vanished upload (see restart.go). A success that follows an unanswered Complete is verified too.
// A store that keeps no token, such as a directory, can never give the evidence, so there the object is sent again.
//
// A Complete that got no answer may still be running, and an abort that races with it could take the parts from under
// the object. So the journal entry is marked Completing before the first Complete is sent, and such an upload is not
// aborted until the request has had time to settle. A Complete that was answered, even with an error, is not running.
//
// After a crash the mark is still on disk, so the next process also waits before it aborts. If the Complete did take
// effect, the abort finds no upload, and the object stays although no caller was told of it.

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

const (
	// tailSize is how many of an object's last bytes are read back to verify it.
	tailSize = 64
	// maxTailErrors is how often that read may fail before the object counts as unreadable.
	maxTailErrors = 4

	// maxCompleteErrors is how many server errors make an upload count as vanished.
	// Ceph reports a vanished upload by answering every Complete with a 5xx.
	maxCompleteErrors = 4
	// maxCompleteThrottles is the same limit for throttling. It is higher, because throttling usually means just that.
	maxCompleteThrottles = 30
)

// An expectedObject is what the store must hold once an upload is complete.
type expectedObject struct {
	size int64
	tail []byte // the last bytes, at most tailSize
}

// objectEndingWith describes the object whose last piece is last.
func objectEndingWith(last *piece) (expectedObject, error) {
	tail := make([]byte, min(last.size, tailSize))
	_, err := last.ReadAt(tail, last.size-int64(len(tail)))
	return expectedObject{size: last.offset + last.size, tail: tail}, err
}

// completeFailures counts the answered failures of one upload's Complete.
type completeFailures struct {
	serverErrors int
	throttles    int
}

func (f *completeFailures) add(err error) {
	class := store.ClassOf(err)
	switch {
	case class == store.Throttled:
		f.throttles++
	case class == store.Transient && !store.Unsettled(err):
		f.serverErrors++
	}
}

func (f *completeFailures) tooMany() bool {
	return f.serverErrors == maxCompleteErrors || f.throttles == maxCompleteThrottles
}

// complete finishes the upload, and records in a.cleanup whether it still has to be aborted.
func (a *attempt) complete(ctx context.Context, object expectedObject) error {
	a.progress.setPhase("completing the upload")
	a.cleanup.Completing = true
	a.journal.save(a.cleanup)

	var (
		failures   completeFailures
		unanswered bool // some Complete got no answer, and may still be running
		verified   bool
	)
	err := a.writes.Do(ctx, retry.Request{
		What: "complete the upload",
		Log:  a.log,
		Send: func(ctx context.Context) error {
			a.log.Debug("completing the upload", "upload", a.upload.ID, "parts", len(a.parts))
			return a.bucket.CompleteUpload(ctx, a.upload, a.parts)
		},
		After: func(ctx context.Context, err error) error {
			a.progress.setLastError("complete", err)
			if store.Unsettled(err) {
				unanswered = true
				a.cleanup.settlesAt = a.settleTime()
			}

			verified = a.verifyObject(ctx, object) == nil
			if verified {
				a.log.Info("the upload was completed despite the error", "key", a.key, "upload", a.upload.ID, "cause", err)
				return nil
			}

			failures.add(err)
			if failures.tooMany() {
				return store.Errorf(store.UploadGone, "it keeps failing: %w", err)
			}
			return err
		},
	})

	// The Complete that succeeded may have raced with an unanswered one, so its reply alone is not trusted.
	if err == nil && unanswered && !verified {
		if verifyErr := a.verifyObject(ctx, object); verifyErr != nil {
			err = store.Errorf(store.UploadGone, "complete the upload: %w", verifyErr)
		}
	}
	if err != nil {
		a.cleanup.Completing = unanswered
		return err
	}

	a.cleanup.UploadID = ""
	a.cleanup.Completing = false
	return nil
}

// verifyObject returns nil if the store holds this attempt's object and can serve it.
func (a *attempt) verifyObject(ctx context.Context, object expectedObject) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.log.Debug("looking whether the upload was completed", "key", a.key, "upload", a.upload.ID)

	var found store.Info
	err := a.writes.Do(ctx, retry.Request{
		What: "look at the object",
		Log:  a.log,
		Send: func(ctx context.Context) (err error) {
			found, err = a.bucket.Head(ctx, a.key)
			return err
		},
	})
	if err != nil {
		return err
	}
	if found.Size != object.size || found.Token != a.token {
		return fmt.Errorf("the object in the store, of %d bytes, is not from this upload", found.Size)
	}
	return a.verifyTail(ctx, object)
}

// verifyTail reads the object's last bytes, and compares them with those that were sent.
func (a *attempt) verifyTail(ctx context.Context, object expectedObject) error {
	length := int64(len(object.tail))
	failures := 0
	return a.writes.Do(ctx, retry.Request{
		What: "read the object's end",
		Log:  a.log,
		Send: func(ctx context.Context) error {
			reply, err := a.bucket.Get(ctx, a.key, object.size-length, length)
			if err != nil {
				return err
			}
			defer reply.Close()

			got, err := io.ReadAll(reply)
			if err != nil {
				return err
			}
			if !bytes.Equal(got, object.tail) {
				return store.Errorf(store.Corrupt, "it is not what was sent")
			}
			return nil
		},
		After: func(_ context.Context, err error) error {
			failures++
			if failures == maxTailErrors {
				return store.Errorf(store.Permanent, "it keeps failing: %w", err)
			}
			return err
		},
	})
}
