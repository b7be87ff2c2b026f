// Package retry is the one layer that repeats requests to a store. It cuts a
// request that moves no bytes, backs off with jitter, and slows all of its
// requests together when the store throttles one.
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

// doubtfulTries is how often a request is sent when it is denied or its bytes are
// corrupt: enough to pass a key rotation or a bad packet, few enough to report
// a missing permission or a damaged object at once.
const doubtfulTries = 4

// A Policy sets the limits of time. Zero values take the defaults.
type Policy struct {
	Idle       time.Duration // without a byte moved
	FirstIdle  time.Duration // a shorter Idle, until an attempt is cut: for calls with short deadlines
	Attempt    time.Duration // for one attempt; no limit by default
	Total      time.Duration // for one request with its retries; no limit by default
	MinBackoff time.Duration // 50 ms
	MaxBackoff time.Duration // 4 s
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
	p.MinBackoff = cmp.Or(p.MinBackoff, 50*time.Millisecond)
	p.MaxBackoff = cmp.Or(p.MaxBackoff, 4*time.Second)
	return &Retrier{policy: p, pacer: pacer{least: p.MinBackoff / 10, most: p.MaxBackoff / 16}}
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
	if err := r.do(ctx, req); err != nil {
		return fmt.Errorf("%s: %w", req.What, err)
	}
	return nil
}

func (r *Retrier) do(ctx context.Context, req Request) error {
	ctx, total := deadline.With(ctx, r.policy.Total, timeout{"no success with retries", r.policy.Total})
	defer total.Stop()
	var last error
	doubtful, idle := 0, r.policy.FirstIdle
	for attempt := 1; ; attempt++ {
		if req.Before != nil {
			if err := req.Before(ctx, attempt); err != nil {
				return err
			}
		}
		if r.pacer.wait(ctx) != nil {
			return gaveUp(ctx, last)
		}
		err := r.attempt(ctx, req, idle)
		if _, cut := errors.AsType[timeout](err); cut {
			idle = r.policy.Idle
		}
		if err != nil && req.After != nil {
			err = req.After(ctx, err)
		}
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return gaveUp(ctx, last)
		}
		switch store.ClassOf(err) {
		case store.Transient, store.Throttled:
		case store.Denied, store.Corrupt:
			if doubtful++; doubtful == doubtfulTries {
				return err
			}
		default:
			return err
		}
		last = err
		pause := r.Backoff(attempt)
		level := slog.LevelWarn
		if attempt > 4 && attempt%16 != 0 { // a long outage is logged sparingly
			level = slog.LevelDebug
		}
		req.Log.Log(ctx, level, "retrying", "request", req.What, "attempt", attempt, "after", pause.Round(time.Millisecond), "cause", err)
		if deadline.Sleep(ctx, pause) != nil {
			return gaveUp(ctx, last)
		}
	}
}

// gaveUp reports the end of ctx together with the failure that used the time up.
func gaveUp(ctx context.Context, last error) error {
	if last == nil {
		return context.Cause(ctx)
	}
	return fmt.Errorf("%w; the last attempt met: %s", context.Cause(ctx), last.Error())
}

// Backoff returns the pause that follows the given number of failures.
func (r *Retrier) Backoff(failures int) time.Duration {
	ceiling := min(r.policy.MaxBackoff, r.policy.MinBackoff<<min(failures, 20))
	return ceiling/2 + rand.N(ceiling/2+1)
}

// Once makes a single attempt at req, under the limits of an attempt.
func (r *Retrier) Once(ctx context.Context, req Request) error {
	return r.attempt(ctx, req, r.policy.Idle)
}

func (r *Retrier) attempt(ctx context.Context, req Request, maxIdle time.Duration) error {
	attemptCtx, whole := deadline.With(ctx, r.policy.Attempt, timeout{"no reply", r.policy.Attempt})
	defer whole.Stop()
	attemptCtx, idle := deadline.With(attemptCtx, maxIdle, timeout{"no byte moved", maxIdle})
	defer idle.Stop()

	err := panics.Catch(func() error {
		return req.Send(store.WithMeter(attemptCtx, &meter{attemptCtx, whole, idle, req.Sending}))
	})
	if cut, ok := errors.AsType[timeout](context.Cause(attemptCtx)); ok && err != nil && ctx.Err() == nil {
		err = &store.Error{Class: store.Transient, Err: cut, Unsettled: true}
	}
	r.pacer.note(err)
	return err
}

type timeout struct {
	what  string
	after time.Duration
}

func (t timeout) Error() string { return fmt.Sprintf("%s in %s", t.what, t.after) }

// meter keeps an attempt alive while its bytes move.
type meter struct {
	ctx         context.Context
	whole, idle *deadline.Deadline
	sending     func(context.Context, int) error
}

func (m *meter) Moved() { m.idle.Renew() }

func (m *meter) Sending(n int) error {
	m.idle.Renew()
	if m.sending == nil {
		return nil
	}
	defer m.whole.Hold()()
	defer m.idle.Hold()()
	return panics.Catch(func() error { return m.sending(m.ctx, n) }) // on the transport's goroutine
}
