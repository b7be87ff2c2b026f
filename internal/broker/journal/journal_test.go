package journal_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/broker/journal"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func TestAnIdleCatalogWritesNothing(t *testing.T) {
	onBoth(t, func(h *harness) {
		h.addFiles(1)
		h.requireSame()
		before := h.keys(journal.FilePrefix)
		for range 5 {
			h.flush()
		}
		assert.Equal(h, before, h.keys(journal.FilePrefix))
		assert.Zero(h, h.writer.Age())
	})
}

func TestAFileWaitsForTheWALFilesThatItNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := onSQLite(t)
		file, err := h.commit(catalog.Local, h.orders.Partition(0))
		require.NoError(t, err)
		require.ErrorContains(t, h.writer.Flush(t.Context()), "wait for the WAL files")
		assert.Empty(t, h.keys(journal.FilePrefix))
		assert.Equal(t, time.Minute, h.writer.Age().Round(time.Second))

		require.NoError(t, h.catalog.SetState(t.Context(), catalog.Local, catalog.Stored, file))
		h.requireSame()
	})
}

func TestFilesWaitOutAnOutageAndPastTheirBoundASnapshotTakesTheirPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := onSQLite(t)
		stampOnly := func(files int) {
			for i := range files {
				offsets := []catalog.Offset{{Partition: h.orders.Partition(0), Next: int64(i)}}
				require.NoError(t, h.catalog.CommitOffsets(t.Context(), catalog.OffsetCommit{Group: "g", Generation: -1, Offsets: offsets}))
				require.NoError(t, h.writer.Stamp(t.Context()))
				time.Sleep(journal.Period)
			}
		}
		stampOnly(10)
		assert.Equal(t, 10*time.Second, h.writer.Age().Round(time.Second))
		h.requireSame()
		assert.Len(t, h.keys(journal.FilePrefix), 10)

		stampOnly(3700)
		status, err := h.catalog.JournalStatus(t.Context())
		require.NoError(t, err)
		assert.Less(t, status.WaitingFiles, int64(100))
		assert.Equal(t, 3700*time.Second, h.writer.Age().Round(time.Second))
		h.requireSame()
		assert.Len(t, h.keys(journal.SnapshotPrefix), 2)
		assert.Len(t, h.keys(journal.FilePrefix), 10)
		h.addFiles(1)
		h.requireSame()
	})
}

func TestEachStateOfTheGracePeriodCanBeLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := onSQLite(t)
		began := time.Now()
		for range 5 {
			time.Sleep(time.Minute)
			h.addFiles(1)
			require.NoError(t, h.writer.Snapshot(t.Context()))
		}
		for minutes := range int64(6) {
			records, _ := h.load(journal.Target{At: began.Add(time.Duration(minutes)*time.Minute + time.Second)})
			assert.Equal(t, minutes, records)
		}
		_, _, err := h.tryLoad(journal.Target{At: began.Add(-time.Second)})
		assert.ErrorIs(t, err, journal.ErrTooEarly)
	})
}

// spoilers are what can happen to an object. Each says whether it is then missing.
var spoilers = map[string]func(h *harness, key string) (missing bool){
	"missing": func(h *harness, key string) bool {
		require.NoError(h, h.bucket.Delete(h.Context(), key))
		return true
	},
	"empty": func(h *harness, key string) bool {
		h.bucket.Set(key, []byte{})
		return false
	},
	"changed": func(h *harness, key string) bool {
		data := bytes.Clone(h.bucket.Objects()[key])
		data[len(data)/2] ^= 0x55
		h.bucket.Set(key, data)
		return false
	},
}

func TestTheChainEndsBeforeAFileThatCannotBeReadAndNamesIt(t *testing.T) {
	for name, spoil := range spoilers {
		t.Run(name, func(t *testing.T) {
			h := onSQLite(t)
			h.addFiles(4)
			third := h.keys(journal.FilePrefix)[2]
			missing := spoil(h, third)

			records, state := h.load(journal.Target{})
			assert.EqualValues(t, 2, records)
			require.Len(t, state.Problems, 1)
			assert.Equal(t, third, state.Problems[0].Key)
			assert.Equal(t, missing, state.Problems[0].Missing)
		})
	}
}

func TestAFileOfACopyOfTheCatalogIsNotApplied(t *testing.T) {
	h := onSQLite(t)
	h.addFiles(2)
	other := onSQLite(t)
	other.addFiles(2)
	last := h.keys(journal.FilePrefix)[1]
	h.bucket.Set(last, other.bucket.Objects()[last])

	records, state := h.load(journal.Target{})
	assert.EqualValues(t, 1, records)
	assert.Equal(t, []journal.Problem{{Key: last, Cause: "it does not follow the file before it"}}, state.Problems)
}

func TestAnySnapshotCanBeLostButNotAll(t *testing.T) {
	for name, spoil := range spoilers {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := onSQLite(t)
				h.addFiles(2)
				time.Sleep(time.Second)
				require.NoError(t, h.writer.Snapshot(t.Context()))
				h.addFiles(1)
				snapshots := h.keys(journal.SnapshotPrefix)
				require.Len(t, snapshots, 2)

				missing := spoil(h, snapshots[1])
				records, state := h.load(journal.Target{})
				assert.EqualValues(t, 3, records)
				if !missing {
					require.Len(t, state.Problems, 1)
					assert.Equal(t, snapshots[1], state.Problems[0].Key)
				}

				spoil(h, snapshots[0])
				_, _, err := h.tryLoad(journal.Target{})
				assert.ErrorContains(t, err, "no snapshot of the catalog that can be read")
			})
		})
	}
}

func TestARequestThatHangsDelaysTheJournalOnlyForSeconds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := onSQLite(t)
		var hasHung atomic.Bool
		h.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
			if c.Op == "Put" && !hasHung.Swap(true) {
				<-ctx.Done()
				return &store.Error{Class: store.Transient, Err: context.Cause(ctx)}
			}
			return do()
		})
		began := time.Now()
		h.addFiles(1)
		assert.Less(t, time.Since(began), 3*time.Second)
		h.requireSame()
	})
}
