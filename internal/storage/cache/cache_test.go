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

func itself(size int64) int64 { return size }

func TestTheCacheKeepsTheMostRecentThatFit(t *testing.T) {
	const unit = 1 << 20 // so that an entry's overhead decides nothing
	rapid.Check(t, func(t *rapid.T) {
		c := cache.New[int64](10*unit+unit/2, itself)
		var recent []int64 // each key is its size in units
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
					return
				}
				recent = slices.Insert(slices.DeleteFunc(recent, func(k int64) bool { return k == key }), 0, key)
				for i, total := 0, int64(0); i < len(recent); i++ {
					if total += recent[i]; total > 10 {
						recent = recent[:i]
					}
				}
			},
			"forget": func(t *rapid.T) {
				key := rapid.Int64Range(1, 12).Draw(t, "key")
				c.Forget(key)
				recent = slices.DeleteFunc(recent, func(k int64) bool { return k == key })
			},
			"": func(t *rapid.T) { require.LessOrEqual(t, c.Size(), int64(10*unit+unit/2)) },
		})
	})
}

func TestAFailureReachesThoseWhoWaitAndIsNotKept(t *testing.T) {
	c, cause := cache.New[string](1000, itself), errors.New("down")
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
	c := cache.New[string](1000, itself)
	stale, _ := c.Claim("k")
	c.Forget("k")
	stale.Fill(1, nil)
	_, isNew := c.Claim("k")
	assert.True(t, isNew)
	assert.Zero(t, c.Size())
}
