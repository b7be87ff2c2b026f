// Package credential keeps a store's credentials current without a restart. A Cache renews
// those that expire, and a Reloader follows those that are kept in files. Neither gives up
// credentials that still work because it failed to get newer ones.
package credential

import (
	"context"
	"sync"
	"time"

	"github.com/yarder-project/yarder/internal/panics"
)

const (
	// renewEarly is how long before their expiry credentials are first renewed.
	renewEarly = 5 * time.Minute
	// renewPause is the time between early renewals. A service may fail, or give out the same credentials again.
	renewPause = 10 * time.Second
	// renewWait is the longest that a request with valid credentials waits for the renewal that it started.
	renewWait = time.Second
	// fetchTimeout ends a renewal that gets no answer, so that another can begin.
	fetchTimeout = time.Minute
)

// A Cache holds credentials that expire. It renews them on demand, and runs one Fetch at a time.
type Cache[T any] struct {
	// Fetch gets new credentials. A zero expiry means that they last for ever.
	Fetch func(ctx context.Context) (value T, expires time.Time, err error)
	// RenewAt, if set, returns when to renew credentials. Zero means five minutes before their expiry.
	RenewAt func(T) time.Time
	// OutliveExpiry keeps expired credentials in use while Fetch fails, until Invalidate is called.
	OutliveExpiry bool

	mu       sync.Mutex // guards the fields below
	value    T
	hasValue bool
	expires  time.Time
	renewAt  time.Time     // when the next early renewal is due
	lastErr  error         // of the last Fetch
	fetching chan struct{} // closed when the Fetch under way ends; nil if there is none
}

// Get returns credentials. It fails only if none that can be used are held, and no others can be fetched.
func (c *Cache[T]) Get(ctx context.Context) (T, error) {
	c.mu.Lock()
	value := c.value
	usable := c.usable()
	if usable && !c.renewalDue() {
		c.mu.Unlock()
		return value, nil
	}
	if c.fetching == nil {
		c.fetching = make(chan struct{})
		go c.fetch(usable)
	}
	fetched := c.fetching
	c.mu.Unlock()

	// A request that has valid credentials waits only briefly for newer ones. Otherwise this channel stays nil.
	var waitedEnough <-chan time.Time
	if usable {
		waitedEnough = time.After(renewWait)
	}
	var none T
	select {
	case <-fetched:
	case <-waitedEnough:
		return value, nil
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lastErr != nil && !c.usable() {
		return none, c.lastErr
	}
	return c.value, nil
}

// Invalidate makes the next Get fetch. It is for credentials that the store has refused.
func (c *Cache[T]) Invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hasValue = false
}

// usable reports whether the credentials at hand may be used. The caller holds the lock.
func (c *Cache[T]) usable() bool {
	switch {
	case !c.hasValue:
		return false
	case c.expires.IsZero(), time.Now().Before(c.expires):
		return true
	}
	return c.OutliveExpiry && c.lastErr != nil
}

// renewalDue reports whether to start an early renewal now. The caller holds the lock.
func (c *Cache[T]) renewalDue() bool {
	if c.expires.IsZero() || c.fetching != nil {
		return false
	}
	return !time.Now().Before(c.renewAt)
}

// firstRenewal returns when to start renewing the credentials that were just fetched.
func (c *Cache[T]) firstRenewal() time.Time {
	if c.RenewAt != nil {
		advised := c.RenewAt(c.value)
		if !advised.IsZero() && advised.Before(c.expires) {
			return advised
		}
	}
	return c.expires.Add(-renewEarly)
}

// fetch runs Fetch and stores its result. It has a context of its own, since that result serves more requests than the
// one that started it. early says that the credentials at hand were still usable.
func (c *Cache[T]) fetch(early bool) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	var value T
	var expires time.Time
	err := panics.Catch(func() (err error) {
		value, expires, err = c.Fetch(ctx)
		return err
	})

	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastErr = err
	if err == nil {
		c.value = value
		c.hasValue = true
		// Round(0) drops the monotonic reading. The wall clock also runs while the machine sleeps.
		c.expires = expires.Round(0)
		c.renewAt = c.firstRenewal()
	}
	afterPause := time.Now().Add(renewPause)
	if (early || err != nil) && c.renewAt.Before(afterPause) {
		c.renewAt = afterPause
	}
	close(c.fetching)
	c.fetching = nil
}
