package retry_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
)

func request(log *strings.Builder, send func(context.Context) error) retry.Request {
	return retry.Request{What: "part 7", Log: slog.New(slog.NewTextHandler(log, nil)), Send: send}
}

// trickle moves a byte every ten seconds, for an hour.
func trickle(ctx context.Context) error {
	for range 360 {
		if err := deadline.Sleep(ctx, 10*time.Second); err != nil {
			return err
		}
		store.Moved(ctx)
	}
	return nil
}

func TestASilentRequestIsCutAndASlowOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		start := time.Now()
		tries := 0
		silentThenSlow := func(ctx context.Context) error {
			tries++
			if tries > 1 {
				return trickle(ctx)
			}
			<-ctx.Done()
			return ctx.Err()
		}

		require.NoError(t, retry.New(retry.Policy{}).Do(t.Context(), request(&log, silentThenSlow)))
		assert.InDelta(t, (time.Hour + retry.DefaultIdle).Seconds(), time.Since(start).Seconds(), 1)
		assert.Contains(t, log.String(), `level=WARN msg=retrying request="part 7" attempt=1`)
		assert.Contains(t, log.String(), "no byte moved in 30s")
	})
}

func TestLimitsOnAnAttemptAndOnAllEndEvenASlowRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		retrier := retry.New(retry.Policy{Attempt: time.Minute, Total: 5 * time.Minute})
		err := retrier.Do(t.Context(), request(&strings.Builder{}, trickle))
		assert.EqualError(t, err, "part 7: no success with retries in 5m0s; the last attempt met: no reply in 1m0s")
		assert.Equal(t, 5*time.Minute, time.Since(start))
	})
}

func TestALongOutageIsRetriedGentlyAndLoggedSparingly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		start := time.Now()
		tries := 0
		throttledForTenMinutes := func(context.Context) error {
			tries++
			if time.Since(start) < 10*time.Minute {
				return store.Errorf(store.Throttled, "slow down")
			}
			return nil
		}

		require.NoError(t, retry.New(retry.Policy{}).Do(t.Context(), request(&log, throttledForTenMinutes)))
		assert.Less(t, time.Since(start), 10*time.Minute+5*time.Second)
		assert.Less(t, tries, 310)
		assert.Less(t, strings.Count(log.String(), "\n"), 25)
	})
}

func TestThrottlingSlowsOtherRequestsUntilTheStoreRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		retrier := retry.New(retry.Policy{})
		// timeOf returns how long n requests take if each of them ends in outcome.
		timeOf := func(n int, outcome error) time.Duration {
			start := time.Now()
			for range n {
				_ = retrier.Do(t.Context(), retry.Request{
					Send: func(context.Context) error { return outcome },
					// After forgives the failure, so that only the pacer's gap takes time, and no backoff.
					After: func(context.Context, error) error { return nil },
				})
			}
			return time.Since(start)
		}
		timeOf(10, store.Errorf(store.Throttled, "slow down"))
		assert.Positive(t, timeOf(200, nil))
		assert.Zero(t, timeOf(200, nil))
	})
}
