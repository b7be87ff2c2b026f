package credential

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errAway = errors.New("the service is away")

// A service gives out numbered credentials that last for an hour.
type service struct {
	asked        atomic.Int32
	fails, hangs atomic.Bool
}

func (s *service) fetch(ctx context.Context) (int32, time.Time, error) {
	number := s.asked.Add(1)
	if s.hangs.Load() {
		<-ctx.Done()
		return 0, time.Time{}, ctx.Err()
	}
	time.Sleep(time.Millisecond)
	if s.fails.Load() {
		return 0, time.Time{}, errAway
	}
	return number, time.Now().Add(time.Hour), nil
}

func get(t *testing.T, c *Cache[int32]) int32 {
	t.Helper()
	value, err := c.Get(t.Context())
	require.NoError(t, err)
	return value
}

func TestManyRequestsShareOneFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{}
		c := &Cache[int32]{Fetch: s.fetch}
		var requests sync.WaitGroup
		for range 100 {
			requests.Go(func() { assert.EqualValues(t, 1, get(t, c)) })
		}
		requests.Wait()
		time.Sleep(54 * time.Minute)
		assert.EqualValues(t, 1, get(t, c))
		c.Invalidate()
		assert.EqualValues(t, 2, get(t, c))
	})
}

func TestCredentialsServeToTheirEndWhileRenewalsFail(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{}
		c := &Cache[int32]{Fetch: s.fetch}
		get(t, c)
		s.fails.Store(true)
		time.Sleep(55 * time.Minute)
		for range 299 {
			require.EqualValues(t, 1, get(t, c))
			time.Sleep(time.Second)
		}
		assert.InDelta(t, 30, s.asked.Load(), 3, "one renewal in ten seconds")

		time.Sleep(2 * time.Second)
		_, err := c.Get(t.Context())
		require.ErrorIs(t, err, errAway)
		s.fails.Store(false)
		assert.Greater(t, get(t, c), int32(1))
	})
}

func TestARenewalThatHangsDelaysOneRequestBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{}
		c := &Cache[int32]{Fetch: s.fetch}
		get(t, c)
		s.hangs.Store(true)
		time.Sleep(56 * time.Minute)
		started := time.Now()
		for range 10 {
			require.EqualValues(t, 1, get(t, c))
		}
		assert.Equal(t, renewWait, time.Since(started))

		s.hangs.Store(false)
		time.Sleep(fetchTimeout + renewPause)
		assert.EqualValues(t, 3, get(t, c))
	})
}

func TestARequestWithoutCredentialsWaitsNoLongerThanItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &service{}
		s.hangs.Store(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		started := time.Now()
		_, err := (&Cache[int32]{Fetch: s.fetch}).Get(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(started))
		time.Sleep(fetchTimeout)
	})
}
