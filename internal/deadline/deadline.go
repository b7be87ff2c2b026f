// Package deadline has time limits that can be paused and renewed, and a sleep that ends with its context.
//
// A context's own deadline is a fixed moment. That does not suit a request which may take any time as long as its bytes
// move, or an upload that Yarder's own rate limit delays. A Deadline counts only the time while it is not held.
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
	parent    *Deadline // the next Deadline up the chain of contexts, for HoldAll
	allowance time.Duration
	cancel    context.CancelCauseFunc

	mu      sync.Mutex // guards the fields below
	timer   *time.Timer
	since   time.Time     // when the clock was last started or stopped
	left    time.Duration // what remained of the allowance at that moment
	holds   int           // how many holds are in force
	held    time.Duration // how long the clock stood still for holds that have ended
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
		d.startClock()
	}
}

// Hold stops the clock until release is called. Holds may overlap.
func (d *Deadline) Hold() (release func()) {
	if d == nil {
		return func() {}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds++
	if d.holds == 1 {
		d.timer.Stop()
		d.left -= time.Since(d.since)
		d.since = time.Now()
	}
	return d.release
}

func (d *Deadline) release() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds--
	if d.holds == 0 {
		d.held += time.Since(d.since)
		d.startClock()
	}
}

// startClock lets what is left of the allowance run from now. The caller holds the lock.
func (d *Deadline) startClock() {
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
	innermost, _ := ctx.Value(deadlineKey{}).(*Deadline)
	for d := innermost; d != nil; d = d.parent {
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
