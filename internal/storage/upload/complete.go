package upload

import (
	"bytes"
	"context"
	"fmt"
	"io"

	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// tailSize is how many of an object's last bytes are read back to settle a Complete.
const tailSize = 64

// A Complete that keeps answering 5xx is how Ceph reports a vanished upload.
// Throttling is more often just that, so it is borne for longer.
const (
	maxCompleteErrors    = 4
	maxCompleteThrottles = 30
)

// complete finishes the upload. Any failure may hide a success, so each is
// settled by looking at the object.
func (a *attempt) complete(ctx context.Context, size int64, tail []byte) error {
	a.flight.enter("completing the upload")
	a.chore.Completing = true
	a.journal.save(a.chore)
	var failures, throttles int
	unsettled, looked := false, false
	err := a.writes.Do(ctx, retry.Request{
		What: "complete the upload", Log: a.log,
		Send: func(ctx context.Context) error {
			a.log.Debug("completing the upload", "upload", a.upload.ID, "parts", len(a.parts))
			return a.bucket.CompleteUpload(ctx, a.upload, a.parts)
		},
		After: func(ctx context.Context, err error) error {
			if a.flight.met("complete", err); store.Unsettled(err) {
				unsettled, a.chore.until = true, a.settled()
			}
			if looked = a.look(ctx, size, tail) == nil; looked {
				a.log.Info("the upload was completed despite the error", "key", a.key, "upload", a.upload.ID, "cause", err)
				return nil
			}
			switch class := store.ClassOf(err); {
			case class == store.Throttled:
				throttles++
			case class == store.Transient && !store.Unsettled(err):
				failures++
			}
			if failures == maxCompleteErrors || throttles == maxCompleteThrottles {
				return store.Errorf(store.UploadGone, "it keeps failing: %w", err)
			}
			return err
		},
	})
	// A repeated Complete that succeeds says little while the first one may have
	// raced with something.
	if err == nil && unsettled && !looked {
		if err = a.look(ctx, size, tail); err != nil {
			err = store.Errorf(store.UploadGone, "complete the upload: %w", err)
		}
	}
	if a.chore.Completing = unsettled; err == nil {
		a.chore.UploadID, a.chore.Completing = "", false
	}
	return err
}

// look returns nil if the store holds this attempt's object and can serve it.
func (a *attempt) look(ctx context.Context, size int64, tail []byte) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.log.Debug("looking whether the upload was completed", "key", a.key, "upload", a.upload.ID)
	var found store.Info
	err := a.writes.Do(ctx, retry.Request{What: "look at the object", Log: a.log, Send: func(ctx context.Context) (err error) {
		found, err = a.bucket.Head(ctx, a.key)
		return err
	}})
	if err != nil {
		return err
	}
	if found.Size != size || found.Token != a.token {
		return fmt.Errorf("the object in the store, of %d bytes, is not from this upload", found.Size)
	}
	failures := 0
	return a.writes.Do(ctx, retry.Request{
		What: "read the object's end", Log: a.log,
		Send: func(ctx context.Context) error {
			object, err := a.bucket.Get(ctx, a.key, size-int64(len(tail)), int64(len(tail)))
			if err != nil {
				return err
			}
			defer object.Close()
			got, err := io.ReadAll(object)
			if err == nil && !bytes.Equal(got, tail) {
				err = store.Errorf(store.Corrupt, "it is not what was sent")
			}
			return err
		},
		// An object that has lost its parts passes HEAD and breaks every GET.
		After: func(_ context.Context, err error) error {
			if failures++; failures == maxCompleteErrors {
				return store.Errorf(store.Permanent, "it keeps failing: %w", err)
			}
			return err
		},
	})
}
