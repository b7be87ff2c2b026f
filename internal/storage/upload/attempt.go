package upload

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// An attempt is one pass over a source: one PUT, or one multipart upload id.
// It fails with the class UploadGone when a new attempt should follow.
type attempt struct {
	*Engine
	log           *slog.Logger
	progress      *progress
	key           string
	enforceMaxAge bool

	// These are set by createUpload.
	upload    store.Upload
	token     string // a random value in the object's metadata, which tells this attempt's object from any other
	createdAt time.Time

	mu             sync.Mutex   // guards the fields below while parts are in flight
	cleanup        *cleanupTask // what this attempt leaves in the store
	parts          []store.Part
	lastSeenAt     time.Time // when the store last showed that it knows the upload
	exceededMaxAge bool
}

// run sends the whole source, and returns the object's size.
func (a *attempt) run(ctx context.Context, src Source) (int64, error) {
	a.progress.setPhase("waiting for memory")
	splitter, err := src.open(ctx, a.Engine)
	if err != nil {
		return 0, err
	}
	closeSplitter := sync.OnceFunc(splitter.close)
	defer closeSplitter()

	a.progress.setPhase("reading the source")
	first, err := splitter.next(ctx)
	if err != nil {
		return 0, err
	}
	defer first.free()
	if first.last {
		return first.size, a.putObject(ctx, first)
	}

	if err := a.createUpload(ctx); err != nil {
		return 0, err
	}
	object, err := a.sendParts(ctx, splitter, first)
	if err != nil {
		return 0, err
	}

	// A Complete can take long and needs no buffers, so other uploads may have them now.
	closeSplitter()
	return object.size, a.complete(ctx, object)
}

// putObject sends an object that fits in one piece.
func (a *attempt) putObject(ctx context.Context, whole *piece) error {
	a.progress.setPhase("sending the object")
	return a.sendPiece(ctx, 1, whole, retry.Request{
		What: "put",
		Before: func(_ context.Context, try int) error {
			a.log.Debug("sending the object", "key", a.key, "size", whole.size, "attempt", try)
			return nil
		},
		Send: func(ctx context.Context) error {
			return a.bucket.Put(ctx, a.key, whole.body())
		},
	})
}

// createUpload begins the multipart upload. The key is journalled first, so that an upload whose id never reaches us
// can be found by listing.
func (a *attempt) createUpload(ctx context.Context) error {
	a.progress.setPhase("creating the upload")
	a.log.Debug("creating the upload", "key", a.key)
	a.token = rand.Text()
	a.cleanup.UnknownUploads = true
	a.journal.save(a.cleanup)

	replyLost := false
	err := a.writes.Do(ctx, retry.Request{
		What: "create the upload",
		Log:  a.log,
		Send: func(ctx context.Context) (err error) {
			a.upload, err = a.bucket.CreateUpload(ctx, a.key, a.token)
			return err
		},
		After: func(_ context.Context, err error) error {
			a.progress.setLastError("create", err)
			if store.Unsettled(err) {
				replyLost = true
				a.cleanup.settlesAt = a.settleTime()
			}
			return err
		},
	})
	a.cleanup.UnknownUploads = replyLost
	if err != nil {
		return err
	}

	a.cleanup.UploadID = a.upload.ID
	a.journal.save(a.cleanup)
	a.createdAt = time.Now()
	a.lastSeenAt = a.createdAt
	a.progress.setUploadID(a.upload.ID)
	return nil
}

// sendParts sends first and every piece after it, in parallel. The first failure cancels the other parts.
func (a *attempt) sendParts(ctx context.Context, splitter splitter, first *piece) (expectedObject, error) {
	a.progress.setPhase("sending parts")
	parallelParts := a.opts.Concurrency
	if a.upload.InOrder {
		parallelParts = 1
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelParts + 1) // One more goroutine reads the source.

	ownSlot := make(chan struct{}, 1)
	startPart := func(number int, part *piece) {
		group.Go(func() error {
			defer part.free()
			releaseSlot := a.acquireSlot(ownSlot)
			defer releaseSlot()
			return panics.Catch(func() error { return a.sendPart(ctx, number, part) })
		})
	}

	var object expectedObject
	readSource := func() (err error) {
		number := 1
		part := first
		for !part.last {
			startPart(number, part)
			number++
			part, err = splitter.next(ctx)
			if err != nil {
				return err
			}
		}

		object, err = objectEndingWith(part)
		if err != nil {
			part.free()
			return err
		}
		startPart(number, part)
		return nil
	}
	group.Go(func() error { return panics.Catch(readSource) })

	err := group.Wait()
	slices.SortFunc(a.parts, func(a, b store.Part) int { return a.Number - b.Number })
	return object, err
}

// acquireSlot waits until one more part may be in flight. Each upload has one slot of its own besides the shared
// ones, so that it never depends on another upload to make progress.
func (a *attempt) acquireSlot(ownSlot chan struct{}) (release func()) {
	select {
	case ownSlot <- struct{}{}:
		return func() { <-ownSlot }
	case a.sharedSlots <- struct{}{}:
		return func() { <-a.sharedSlots }
	}
}

func (a *attempt) sendPart(ctx context.Context, number int, part *piece) error {
	return a.sendPiece(ctx, number, part, retry.Request{
		What: fmt.Sprintf("part %d", number),
		Before: func(ctx context.Context, try int) error {
			if err := a.checkUploadAlive(ctx); err != nil {
				return err
			}
			a.log.Debug("sending a part", "part", number, "size", part.size, "upload", a.upload.ID, "attempt", try)
			return nil
		},
		Send: func(ctx context.Context) error {
			receipt, err := a.bucket.PutPart(ctx, a.upload, number, part.offset, part.body())
			if err != nil {
				return err
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			a.parts = append(a.parts, receipt)
			a.lastSeenAt = time.Now()
			return nil
		},
	})
}

// sendPiece repeats a request that carries content. It takes What, Before and Send from req, and adds the progress
// report, the rate limit and the note of a try that got no answer.
func (a *attempt) sendPiece(ctx context.Context, number int, content *piece, req retry.Request) error {
	part := a.progress.addPart(number, content.size)
	defer a.progress.removePart(number)

	return a.writes.Do(ctx, retry.Request{
		What: req.What,
		Log:  a.log,
		Send: req.Send,
		Before: func(ctx context.Context, try int) error {
			part.beginTry(try)
			return req.Before(ctx, try)
		},
		Sending: func(ctx context.Context, n int) error {
			err := a.waitForRateLimit(ctx, n, part.isFirstTry())
			part.addSent(n)
			return err
		},
		After: func(_ context.Context, err error) error {
			a.progress.setLastError(req.What, err)
			if store.Unsettled(err) {
				a.mu.Lock()
				a.cleanup.settlesAt = a.settleTime()
				a.mu.Unlock()
			}
			return content.sourceErrorOr(err)
		},
	})
}

// waitForRateLimit waits until n more bytes may be sent. Only a first try pauses the call's deadline meanwhile.
// Otherwise a store that fails every part after reading it could keep a call going for ever.
func (a *attempt) waitForRateLimit(ctx context.Context, n int, firstTry bool) error {
	if a.limiter == nil {
		return nil
	}
	delay := a.limiter.ReserveN(time.Now(), n).Delay()
	if delay == 0 {
		return nil
	}
	if firstTry {
		resume := deadline.HoldAll(ctx)
		defer resume()
	}
	return deadline.Sleep(ctx, delay)
}
