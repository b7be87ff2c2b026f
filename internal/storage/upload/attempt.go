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
	log    *slog.Logger
	flight *flight
	key    string
	mayAge bool // restart once the upload passes its maximum age

	upload  store.Upload
	token   string
	created time.Time

	mu    sync.Mutex // guards the rest while parts are in flight
	chore *chore     // what this attempt leaves to tidy
	parts []store.Part
	alive time.Time // when the store last showed that it knows the upload
	aged  bool
}

func (a *attempt) run(ctx context.Context, src Source) (int64, error) {
	a.flight.enter("waiting for memory")
	cutter, err := src.open(ctx, a.Engine)
	if err != nil {
		return 0, err
	}
	closeCutter := sync.OnceFunc(cutter.close)
	defer closeCutter()
	a.flight.enter("reading the source")
	first, err := cutter.next(ctx)
	if err != nil {
		return 0, err
	}
	defer first.free()
	if first.last {
		return first.size, a.put(ctx, first)
	}
	if err := a.create(ctx); err != nil {
		return 0, err
	}
	size, tail, err := a.sendParts(ctx, cutter, first)
	if err != nil {
		return 0, err
	}
	closeCutter()
	return size, a.complete(ctx, size, tail)
}

// send repeats a request that carries p. before runs ahead of each try.
func (a *attempt) send(ctx context.Context, what string, number int, p *piece, before func(ctx context.Context, try int) error, do func(context.Context) error) error {
	progress := a.flight.addPart(number, p.size)
	defer a.flight.removePart(number)
	return a.writes.Do(ctx, retry.Request{
		What: what, Log: a.log, Send: do,
		Before: func(ctx context.Context, try int) error {
			progress.begin(try)
			return before(ctx, try)
		},
		Sending: func(ctx context.Context, n int) error {
			err := a.throttle(ctx, n, progress.firstTry())
			progress.sent(n)
			return err
		},
		After: func(_ context.Context, err error) error {
			if a.flight.met(what, err); store.Unsettled(err) {
				a.mu.Lock()
				a.chore.until = a.settled()
				a.mu.Unlock()
			}
			return p.blame(err)
		},
	})
}

// throttle waits for the rate limit. Only a first try holds the call's deadline,
// or a store that fails every part after reading it could hold a call for ever.
func (a *attempt) throttle(ctx context.Context, n int, firstTry bool) error {
	if a.limiter == nil {
		return nil
	}
	delay := a.limiter.ReserveN(time.Now(), n).Delay()
	if delay == 0 {
		return nil
	}
	if firstTry {
		defer deadline.HoldAll(ctx)()
	}
	return deadline.Sleep(ctx, delay)
}

func (a *attempt) put(ctx context.Context, p *piece) error {
	a.flight.enter("sending the object")
	return a.send(ctx, "put", 1, p, func(_ context.Context, try int) error {
		a.log.Debug("sending the object", "key", a.key, "size", p.size, "attempt", try)
		return nil
	}, func(ctx context.Context) error {
		return a.bucket.Put(ctx, a.key, p.body())
	})
}

// create begins the multipart upload. The key is journalled first, so that an
// upload whose id never reaches us can be found by listing.
func (a *attempt) create(ctx context.Context) error {
	a.flight.enter("creating the upload")
	a.log.Debug("creating the upload", "key", a.key)
	a.token = rand.Text()
	a.chore.Strays = true
	a.journal.save(a.chore)
	strays := false
	err := a.writes.Do(ctx, retry.Request{
		What: "create the upload", Log: a.log,
		Send: func(ctx context.Context) (err error) {
			a.upload, err = a.bucket.CreateUpload(ctx, a.key, a.token)
			return err
		},
		After: func(_ context.Context, err error) error {
			if a.flight.met("create", err); store.Unsettled(err) {
				strays, a.chore.until = true, a.settled()
			}
			return err
		},
	})
	a.chore.Strays = strays
	if err != nil {
		return err
	}
	a.chore.UploadID = a.upload.ID
	a.journal.save(a.chore)
	a.created, a.alive = time.Now(), time.Now()
	a.flight.setUpload(a.upload.ID)
	return nil
}

// sendParts sends p and every piece after it. It returns the object's size and its last bytes.
func (a *attempt) sendParts(ctx context.Context, cutter cutter, p *piece) (size int64, tail []byte, err error) {
	a.flight.enter("sending parts")
	group, ctx := errgroup.WithContext(ctx)
	if group.SetLimit(a.opts.Concurrency + 1); a.upload.InOrder { // and the reader
		group.SetLimit(2)
	}
	own := make(chan struct{}, 1)
	group.Go(func() error {
		return panics.Catch(func() (err error) {
			for number := 1; ; number++ {
				part := p
				if part.last {
					size, tail = part.offset+part.size, make([]byte, min(part.size, tailSize))
					if _, err := part.ReadAt(tail, part.size-int64(len(tail))); err != nil {
						part.free()
						return err
					}
				}
				group.Go(func() error {
					defer part.free()
					defer a.takeLane(own)()
					return panics.Catch(func() error { return a.sendPart(ctx, number, part) })
				})
				if part.last {
					return nil
				}
				if p, err = cutter.next(ctx); err != nil {
					return err
				}
			}
		})
	})
	err = group.Wait()
	slices.SortFunc(a.parts, func(a, b store.Part) int { return a.Number - b.Number })
	return size, tail, err
}

// takeLane waits until one more part may be in flight. An upload has one lane of its own, so none depends on another.
func (a *attempt) takeLane(own chan struct{}) (leave func()) {
	lane := own
	select {
	case own <- struct{}{}:
	case a.lanes <- struct{}{}:
		lane = a.lanes
	}
	return func() { <-lane }
}

func (a *attempt) sendPart(ctx context.Context, number int, p *piece) error {
	return a.send(ctx, fmt.Sprintf("part %d", number), number, p, func(ctx context.Context, try int) error {
		if err := a.stillThere(ctx); err != nil {
			return err
		}
		a.log.Debug("sending a part", "part", number, "size", p.size, "upload", a.upload.ID, "attempt", try)
		return nil
	}, func(ctx context.Context) error {
		part, err := a.bucket.PutPart(ctx, a.upload, number, p.offset, p.body())
		if err == nil {
			a.mu.Lock()
			a.parts, a.alive = append(a.parts, part), time.Now()
			a.mu.Unlock()
		}
		return err
	})
}

// stillThere fails if the upload is too old to go on with, or if the store has
// forgotten it during a long pause. A probe that gets no clear answer stops nothing.
func (a *attempt) stillThere(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	a.mu.Lock()
	age, pause, hasParts := time.Since(a.created), time.Since(a.alive), len(a.parts) > 0
	tooOld := a.mayAge && age > a.opts.MaxAge
	a.aged = a.aged || tooOld
	a.mu.Unlock()
	if tooOld {
		return store.Errorf(store.UploadGone, "the upload is %s old, past the maximum age of %s", age.Round(time.Millisecond), a.opts.MaxAge)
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
		a.alive = time.Now()
		a.mu.Unlock()
	}
	return nil
}
