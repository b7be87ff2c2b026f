// Package retry is the one layer that repeats requests to a store. The stores, and the SDKs under them, make a single
// attempt each.
//
// It cuts off an attempt that moves no bytes, backs off with jitter, and slows all the requests of a Retrier together
// when the store throttles one. Whether a failure is repeated depends on its store.Class alone.
//
// Its invariant is that no request waits for ever on a silent store, and that an attempt which it cuts off is reported
// as unsettled, because the store may still carry it out.
package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/panics"
	"github.com/yarder-project/yarder/internal/storage/store"
)

// DefaultIdle is how long a request may move no bytes, unless a Policy says otherwise.
const DefaultIdle = 30 * time.Second

const (
	defaultMinBackoff = 50 * time.Millisecond
	defaultMaxBackoff = 4 * time.Second
	// maxBackoffDoublings keeps the shift in Backoff from overflowing.
	maxBackoffDoublings = 20

	// maxDeniedOrCorrupt is how often a request may be denied or find its bytes corrupt. That is enough to outlast a key
	// rotation or a bad packet, and few enough to report a missing permission or a damaged object at once.
	maxDeniedOrCorrupt = 4

	// The first warnedAttempts failures of a request are logged as warnings, and after that one in warnEvery.
	warnedAttempts = 4
	warnEvery      = 16
)

// A Policy sets a Retrier's time limits. Zero values take the defaults.
type Policy struct {
	// Idle is how long an attempt may go without moving a byte.
	Idle time.Duration
	// FirstIdle is a shorter Idle that applies until an attempt has been cut off. It is for calls with short deadlines.
	FirstIdle time.Duration
	// Attempt limits one attempt. There is no limit by default.
	Attempt time.Duration
	// Total limits one request with all its retries. There is no limit by default.
	Total time.Duration
	// MinBackoff and MaxBackoff set the range of the pause between attempts. They default to 50 ms and 4 s.
	MinBackoff time.Duration
	MaxBackoff time.Duration
}

// A Retrier sends requests under one Policy. Requests that must not wait behind
// each other when the store throttles need a Retrier each.
type Retrier struct {
	policy Policy
	pacer  pacer
}

// New returns a Retrier.
func New(p Policy) *Retrier {
	p.Idle = cmp.Or(p.Idle, DefaultIdle)
	p.FirstIdle = min(cmp.Or(p.FirstIdle, p.Idle), p.Idle)
	p.MinBackoff = cmp.Or(p.MinBackoff, defaultMinBackoff)
	p.MaxBackoff = cmp.Or(p.MaxBackoff, defaultMaxBackoff)
	return &Retrier{
		policy: p,
		pacer:  pacer{minGap: p.MinBackoff / 10, maxGap: p.MaxBackoff / 16},
	}
}

// Policy returns the policy with its defaults filled in.
func (r *Retrier) Policy() Policy { return r.policy }

// A Request is something to ask of a store until it has an outcome.
type Request struct {
	What string // for errors and the log, such as "part 7"
	Log  *slog.Logger
	// Send makes one attempt.
	Send func(ctx context.Context) error
	// Before, if set, runs ahead of each attempt (the first is 1). Its error is final.
	Before func(ctx context.Context, attempt int) error
	// After, if set, is given each attempt's failure, and returns the outcome to
	// go on with: that failure, another, or nil for success after all.
	After func(ctx context.Context, err error) error
	// Sending, if set, is told of bytes about to leave, and may delay them.
	// The delay does not count against the attempt.
	Sending func(ctx context.Context, n int) error
}

// Do repeats req until it succeeds, fails for good, or ctx ends.
func (r *Retrier) Do(ctx context.Context, req Request) error {
	if err := r.repeat(ctx, req); err != nil {
		return fmt.Errorf("%s: %w", req.What, err)
	}
	return nil
}

func (r *Retrier) repeat(ctx context.Context, req Request) error {
	ctx, total := withTimeout(ctx, r.policy.Total, "no success with retries")
	defer total.Stop()

	var lastErr error
	deniedOrCorrupt := 0
	maxIdle := r.policy.FirstIdle
	for attempt := 1; ; attempt++ {
		if req.Before != nil {
			if err := req.Before(ctx, attempt); err != nil {
				return err
			}
		}
		if r.pacer.wait(ctx) != nil {
			return gaveUp(ctx, lastErr)
		}

		err := r.attempt(ctx, req, maxIdle)
		if _, timedOut := errors.AsType[timeout](err); timedOut {
			maxIdle = r.policy.Idle
		}
		if err != nil && req.After != nil {
			err = req.After(ctx, err)
		}
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return gaveUp(ctx, lastErr)
		}

		switch store.ClassOf(err) {
		case store.Transient, store.Throttled:
			// These are repeated for as long as ctx lasts.
		case store.Denied, store.Corrupt:
			deniedOrCorrupt++
			if deniedOrCorrupt == maxDeniedOrCorrupt {
				return err
			}
		default:
			return err
		}

		lastErr = err
		pause := r.Backoff(attempt)
		req.Log.Log(ctx, retryLogLevel(attempt), "retrying",
			"request", req.What, "attempt", attempt, "after", pause.Round(time.Millisecond), "cause", err)
		if deadline.Sleep(ctx, pause) != nil {
			return gaveUp(ctx, lastErr)
		}
	}
}

// retryLogLevel keeps a long outage from flooding the log.
func retryLogLevel(attempt int) slog.Level {
	if attempt <= warnedAttempts || attempt%warnEvery == 0 {
		return slog.LevelWarn
	}
	return slog.LevelDebug
}

// gaveUp reports the end of ctx together with the failure that used the time up.
func gaveUp(ctx context.Context, last error) error {
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w; the last attempt met: %s", context.Cause(ctx), last.Error())
}

// Backoff returns the pause that follows the given number of failures. It is drawn at random from the upper half of
// a ceiling that doubles with each failure.
func (r *Retrier) Backoff(failures int) time.Duration {
	ceiling := min(r.policy.MaxBackoff, r.policy.MinBackoff<<min(failures, maxBackoffDoublings))
	return ceiling/2 + rand.N(ceiling/2+1)
}

// Once makes a single attempt at req, under the limits of an attempt.
func (r *Retrier) Once(ctx context.Context, req Request) error {
	return r.attempt(ctx, req, r.policy.Idle)
}

// attempt sends req once, and cuts it off if it takes too long or moves no bytes for maxIdle.
func (r *Retrier) attempt(ctx context.Context, req Request, maxIdle time.Duration) error {
	attemptCtx, attemptLimit := withTimeout(ctx, r.policy.Attempt, "no reply")
	defer attemptLimit.Stop()
	attemptCtx, idleLimit := withTimeout(attemptCtx, maxIdle, "no byte moved")
	defer idleLimit.Stop()

	watcher := &meter{ctx: attemptCtx, attemptLimit: attemptLimit, idleLimit: idleLimit, sending: req.Sending}
	err := panics.Catch(func() error {
		return req.Send(store.WithMeter(attemptCtx, watcher))
	})

	// If the attempt's own limit ended it, that is the failure to report, whatever the store's client made of it.
	cause, timedOut := errors.AsType[timeout](context.Cause(attemptCtx))
	if err != nil && timedOut && ctx.Err() == nil {
		err = &store.Error{Class: store.Transient, Err: cause, Unsettled: true}
	}
	r.pacer.observe(err)
	return err
}

// A timeout is the cause with which one of a Policy's limits cancels a context.
type timeout struct {
	what  string
	after time.Duration
}

func (t timeout) Error() string { return fmt.Sprintf("%s in %s", t.what, t.after) }

func withTimeout(ctx context.Context, limit time.Duration, what string) (context.Context, *deadline.Deadline) {
	return deadline.With(ctx, limit, timeout{what: what, after: limit})
}

// A meter is the store.Meter that keeps an attempt alive while its bytes move.
type meter struct {
	ctx          context.Context
	attemptLimit *deadline.Deadline
	idleLimit    *deadline.Deadline
	sending      func(context.Context, int) error
}

func (m *meter) Moved() { m.idleLimit.Renew() }

func (m *meter) Sending(n int) error {
	m.idleLimit.Renew()
	if m.sending == nil {
		return nil
	}

	// A delay that the caller asks for is not the store's fault, so both clocks stand still.
	resumeAttempt := m.attemptLimit.Hold()
	defer resumeAttempt()
	resumeIdle := m.idleLimit.Hold()
	defer resumeIdle()

	// This runs on the transport's goroutine, where nothing else would catch a panic.
	return panics.Catch(func() error { return m.sending(m.ctx, n) })
}
