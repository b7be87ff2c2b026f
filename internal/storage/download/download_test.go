package download_test

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/storage/download"
	"github.com/yarder-project/yarder/internal/storage/retry"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	_ "github.com/yarder-project/yarder/test/seeded"
)

const objectSize = 1 << 20

// newCache returns a cache of a bucket that has one object, "object".
func newCache(limit int64) (cache *download.Cache, bucket *storetest.Memory, object []byte) {
	object = make([]byte, objectSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(object)
	bucket = storetest.NewMemory()
	bucket.Set("object", object)
	return download.New(bucket, retry.Policy{}, limit, slog.New(slog.DiscardHandler)), bucket, object
}

func at(position, size int64) download.Range {
	return download.Range{Key: "object", Position: position, Size: size}
}

func TestAnyRangesHaveTheirOwnBytesAndTheCacheStaysWithinItsLimit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = objectSize / 4
		cache, _, object := newCache(limit)
		defer cache.Close()
		ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) download.Range {
			return at(rapid.Int64Range(0, 90).Draw(t, "position")*10_000, rapid.Int64Range(1, 10).Draw(t, "size")*10_000)
		}), 1, 6)
		for range 10 {
			cache.ReadAhead(ranges.Draw(t, "ahead")...)
			for _, piece := range cache.Start(ranges.Draw(t, "wanted")...) {
				data, err := piece.Wait(t.Context())
				require.NoError(t, err)
				require.Equal(t, object[piece.Position:][:piece.Size], data)
			}
			used, _ := cache.Cached()
			require.LessOrEqual(t, used, int64(limit))
		}
	})
}

func TestNearRangesShareADownloadThatOutlivesThoseWhoWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cache, bucket, object := newCache(objectSize)
		defer cache.Close()
		bucket.SetFault(func(_ context.Context, _ storetest.Call, do func() error) error {
			time.Sleep(time.Second)
			return do()
		})

		impatient, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		_, err := cache.Start(at(5000, 100), at(0, 100), at(900_000, 100))[0].Wait(impatient)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		data, err := cache.Start(at(2000, 100))[0].Wait(t.Context())
		require.NoError(t, err)
		assert.Equal(t, object[2000:2100], data)
		synctest.Wait()
		assert.Len(t, bucket.Calls("Get"), 2)
	})
}

func TestAnObjectThatEndsEarlyIsDamagedOnlyPastItsEnd(t *testing.T) {
	cache, _, _ := newCache(objectSize)
	defer cache.Close()
	pieces := cache.Start(at(objectSize-200, 100), at(objectSize-50, 100), at(2*objectSize, 100))

	_, err := pieces[0].Wait(t.Context())
	require.NoError(t, err)
	for _, piece := range pieces[1:] {
		_, err := piece.Wait(t.Context())
		assert.Equal(t, store.Corrupt, store.ClassOf(err))
	}
}
