package wal

import (
	"bytes"
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/workload"
)

func twoBatches() []*catalog.Append {
	b := workload.Batch{Producer: -1, Values: workload.Numbers(0, 3)}
	return []*catalog.Append{{Partition: 1, Batch: b.Bytes()}, {Partition: 2, Batch: b.Bytes()}}
}

func twoFrames() (file []byte, appends []*catalog.Append) {
	for range 2 {
		more := twoBatches()
		pieces, _ := encode(more, int64(len(file)))
		file, appends = append(file, bytes.Join(pieces, nil)...), append(appends, more...)
	}
	return file, appends
}

func verify(file []byte) error { return Verify(bytes.NewReader(file), int64(len(file))) }

func TestEveryByteThatIsEverReadIsChecked(t *testing.T) {
	file, appends := twoFrames()
	require.NoError(t, verify(file))
	for at := range int64(len(file)) {
		// A batch's offset and leader epoch are set when it is read.
		unread := slices.ContainsFunc(appends, func(a *catalog.Append) bool { in := at - a.Position; return 0 <= in && in < 8 || 12 <= in && in < 16 })
		flipped := slices.Clone(file)
		flipped[at] ^= 0x10
		assert.Equal(t, unread, verify(flipped) == nil, "byte %d flipped", at)
		assert.Equal(t, at%int64(len(file)/2) == 0, verify(file[:at]) == nil, "cut at byte %d", at)
	}
}

func FuzzVerify(f *testing.F) {
	file, _ := twoFrames()
	f.Add(file)
	f.Fuzz(func(t *testing.T, file []byte) {
		if verify(file) == nil {
			assert.NoError(t, verify(slices.Concat(file, file)))
		}
	})
}

func TestASlowPutIsHedgedAndItsKeyBecomesGarbage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, err := catalog.OpenSQLite(t.Context(), filepath.Join(t.TempDir(), "catalog"))
		require.NoError(t, err)
		defer c.Close()
		bucket := storetest.NewMemory()
		engine := upload.New(bucket, upload.Options{})
		defer engine.Close()
		log := NewBucket(c, engine, slog.New(slog.DiscardHandler))
		bucket.SetFault(func(ctx context.Context, _ storetest.Call, do func() error) error {
			took := 50 * time.Millisecond
			if len(bucket.Calls("Put")) == 5 {
				took = time.Hour
			}
			if err := deadline.Sleep(ctx, took); err != nil {
				return err
			}
			return do()
		})
		start := time.Now()
		for range 10 {
			frame, err := log.Append(t.Context(), twoBatches())
			require.NoError(t, err)
			require.NoError(t, verify(bucket.Objects()[frame.File.Key]))
		}
		assert.Equal(t, 650*time.Millisecond, time.Since(start))
		log.Close()
		garbage, err := c.Objects(t.Context(), catalog.WAL, catalog.Garbage, 10)
		require.NoError(t, err)
		require.Len(t, garbage, 1)
		assert.Equal(t, bucket.Calls("Put")[4].Key, garbage[0].Key)
	})
}
