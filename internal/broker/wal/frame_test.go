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
	"github.com/yarder-project/yarder/internal/kafka/topic"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
	"github.com/yarder-project/yarder/test/workload"
)

func twoBatches() []*catalog.Append {
	b := workload.Batch{Producer: -1, Values: workload.Numbers(0, 3)}
	return []*catalog.Append{{Partition: 1, Batch: b.Bytes()}, {Partition: 2, Batch: b.Bytes()}}
}

var sampleDescription = Description{
	ID:               catalog.FrameID{Writer: 7, Number: 9},
	WrittenAt:        1_700_000_000_000,
	Outcomes:         []Outcome{{First: 5, Last: 7}, {First: 8, Last: 8, Key: "wal/earlier.wal"}},
	Topics:           []topic.Topic{{Number: 1, ID: topic.ID{1, 2, 3}, Name: "orders", Partitions: 3}},
	TransactionalIDs: []string{"billing"},
}

func TestAFrameDescribesItself(t *testing.T) {
	file, appends := twoFrames()
	var positions []int64
	require.NoError(t, ScanFrames(bytes.NewReader(file), 0, int64(len(file)), func(frame StoredFrame) error {
		assert.Equal(t, &sampleDescription, frame.Description)
		for _, b := range frame.Batches {
			positions = append(positions, b.Position)
		}
		return nil
	}))
	require.Len(t, positions, len(appends))
	for i, a := range appends {
		assert.Equal(t, a.Position, positions[i])
	}
}

func FuzzParseDescription(f *testing.F) {
	f.Add(sampleDescription.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := parseDescription(data)
		if err != nil {
			return
		}
		again, err := parseDescription(parsed.encode())
		require.NoError(t, err)
		assert.Equal(t, parsed, again)
	})
}

func twoFrames() (file []byte, appends []*catalog.Append) {
	for range 2 {
		more := twoBatches()
		pieces, _ := encodeFrame(Flush{Appends: more, Description: sampleDescription}, int64(len(file)))
		file = append(file, bytes.Join(pieces, nil)...)
		appends = append(appends, more...)
	}
	return file, appends
}

func verify(file []byte) error { return Verify(bytes.NewReader(file), int64(len(file))) }

// isSetWhenRead reports whether a position in a batch belongs to its base offset or its leader epoch, which readers overwrite.
func isSetWhenRead(position int64) bool {
	inBaseOffset := 0 <= position && position < 8
	inLeaderEpoch := 12 <= position && position < 16
	return inBaseOffset || inLeaderEpoch
}

func TestEveryByteThatIsEverReadIsChecked(t *testing.T) {
	file, appends := twoFrames()
	require.NoError(t, verify(file))
	for at := range int64(len(file)) {
		unread := slices.ContainsFunc(appends, func(a *catalog.Append) bool { return isSetWhenRead(at - a.Position) })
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
			frame, err := log.Append(t.Context(), Flush{Appends: twoBatches()})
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
