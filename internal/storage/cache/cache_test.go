package cache_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/storage/cache"
	_ "github.com/yarder-project/yarder/test/seeded"
)

// ownSize is the size function of a cache whose values are their own sizes.
func ownSize(size int64) int64 { return size }

// longestPrefixWithin returns as many of the first sizes as add up to no more than limit.
func longestPrefixWithin(sizes []int64, limit int64) []int64 {
	var total int64
	for i, size := range sizes {
		total += size
		if total > limit {
			return sizes[:i]
		}
	}
	return sizes
}

func TestTheCacheKeepsTheMostRecentThatFit(t *testing.T) {
	// Sizes are in units so large that an entry's overhead decides nothing.
	const unit = 1 << 20
	rapid.Check(t, func(t *rapid.T) {
		c := cache.New[int64](10*unit+unit/2, ownSize)
		// recent is the model: the keys that the cache should hold, the most recent first. A key is its value's size in units.
		var recent []int64
		t.Repeat(map[string]func(*rapid.T){
			"use": func(t *rapid.T) {
				key := rapid.Int64Range(1, 12).Draw(t, "key")
				entry, isNew := c.Claim(key)
				require.Equal(t, !slices.Contains(recent, key), isNew)
				entry.Fill(key*unit, nil)
				value, err := entry.Wait(t.Context())
				require.NoError(t, err)
				require.Equal(t, key*unit, value)
				if key > 10 {
					// A value that is larger than the whole cache is not kept, and evicts nothing.
					return
				}
				recent = slices.DeleteFunc(recent, func(k int64) bool { return k == key })
				recent = slices.Insert(recent, 0, key)
				recent = longestPrefixWithin(recent, 10)
			},
			"forget": func(t *rapid.T) {
				key := rapid.Int64Range(1, 12).Draw(t, "key")
				c.Forget(key)
				recent = slices.DeleteFunc(recent, func(k int64) bool { return k == key })
			},
			// rapid runs the action without a name after every other, as an invariant.
			"": func(t *rapid.T) { require.LessOrEqual(t, c.Size(), int64(10*unit+unit/2)) },
		})
	})
}

func TestAFailureReachesThoseWhoWaitAndIsNotKept(t *testing.T) {
	c := cache.New[string](1000, ownSize)
	cause := errors.New("down")
	loader, _ := c.Claim("k")
	waiter, isNew := c.Claim("k")
	require.False(t, isNew)
	loader.Fill(0, cause)
	_, err := waiter.Wait(t.Context())
	assert.ErrorIs(t, err, cause)
	_, isNew = c.Claim("k")
	assert.True(t, isNew)
}

func TestALoadThatWasForgottenIsNotKept(t *testing.T) {
	c := cache.New[string](1000, ownSize)
	stale, _ := c.Claim("k")
	c.Forget("k")
	stale.Fill(1, nil)
	_, isNew := c.Claim("k")
	assert.True(t, isNew)
	assert.Zero(t, c.Size())
}
