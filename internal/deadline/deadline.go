// Package deadline has time limits that can be paused and renewed, and a sleep that ends with its context.
package deadline

import (
	"context"
	"sync"
	"time"
)

// A Deadline cancels a context once an allowance of time is used up. Unlike a
// context's own deadline it can be renewed, and it stands still while held.
// A nil *Deadline never expires.
type Deadline struct {
	parent    *Deadline
	allowance time.Duration
	cancel    context.CancelCauseFunc

	mu      sync.Mutex
	timer   *time.Timer
	left    time.Duration // of the allowance, as of since
	since   time.Time
	holds   int
	held    time.Duration // by holds that have ended
	stopped bool
}

type deadlineKey struct{}

// With returns a context that is cancelled with cause when allowance is
// used up. An allowance of zero sets no limit. The caller must call Stop.
func With(ctx context.Context, allowance time.Duration, cause error) (context.Context, *Deadline) {
	if allowance <= 0 {
		return ctx, nil
	}
	parent, _ := ctx.Value(deadlineKey{}).(*Deadline)
	ctx, cancel := context.WithCancelCause(ctx)
	d := &Deadline{parent: parent, allowance: allowance, cancel: cancel, left: allowance, since: time.Now()}
	d.timer = time.AfterFunc(allowance, func() { cancel(cause) })
	return context.WithValue(ctx, deadlineKey{}, d), d
}

// Stop cancels the context and frees the timer.
func (d *Deadline) Stop() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	d.timer.Stop()
	d.cancel(nil)
}

// Renew restores the whole allowance.
func (d *Deadline) Renew() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.left = d.allowance
	if d.holds == 0 {
		d.run()
	}
}

// Hold stops the clock until release is called. Holds may overlap.
func (d *Deadline) Hold() (release func()) {
	if d == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds++; d.holds == 1 {
		d.timer.Stop()
		d.left -= time.Since(d.since)
		d.since = time.Now()
	}
	return d.release
}

func (d *Deadline) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds--; d.holds == 0 {
		d.held += time.Since(d.since)
		d.run()
	}
}

func (d *Deadline) run() {
	d.since = time.Now()
	if !d.stopped {
		d.timer.Reset(d.left)
	}
}

// Held returns how long the clock has stood still.
func (d *Deadline) Held() time.Duration {
	if d == nil {
		return 0
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.holds > 0 {
		return d.held + time.Since(d.since)
	}
	return d.held
}

// HoldAll holds every Deadline that ctx is under.
func HoldAll(ctx context.Context) (release func()) {
	var releases []func()
	d, _ := ctx.Value(deadlineKey{}).(*Deadline)
	for ; d != nil; d = d.parent {
		releases = append(releases, d.Hold())
	}
	return func() {
		for _, release := range releases {
			release()
		}
	}
}

// Sleep waits for d, or returns the cause of ctx's end.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
