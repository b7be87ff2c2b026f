package partitionlog_test

import (
	"context"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
)

func storeIsDown(context.Context, storetest.Call, func() error) error {
	return store.Errorf(store.Throttled, "down")
}

func TestTornTailsAndFailedSyncsLoseNothingAcknowledged(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			h := newHarness(t, seed)
			random := rand.New(rand.NewPCG(seed, 2))
			acknowledged, failures := 0, 0
			for range 50 {
				// After the chosen operation the disk either recovers, or the power is gone.
				countdown := random.IntN(8)
				crash := random.IntN(2) == 0
				h.disk.setFault(func(string) error {
					countdown--
					if countdown == 0 || (countdown < 0 && crash) {
						return syscall.EIO
					}
					return nil
				})

				// Five batches are in flight at a time, and are sent again until they are acknowledged.
				for range 2 {
					var inFlight []*catalog.Append
					var done <-chan struct{}
					for i := range 5 {
						a, answered := h.send(0, acknowledged+2*i, 2, 300)
						inFlight = append(inFlight, a)
						done = answered
						if random.IntN(2) == 0 {
							synctest.Wait()
						}
					}
					<-done
					for _, a := range inFlight {
						if a.Err != nil {
							failures++
							break
						}
						require.EqualValues(t, acknowledged, a.Offset, "seed %d", seed)
						acknowledged += 2
					}
				}

				time.Sleep(time.Duration(random.IntN(3000)) * time.Millisecond)
				if crash {
					h.restart()
				}
			}
			h.requireRecords(0, acknowledged)
			assert.Greater(t, failures, 20)
			assert.Greater(t, acknowledged, 100)
			assert.Empty(t, h.damageFound())
		})
	}
}

func TestASecondBatchCannotOvertakeAFirstThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1)
		h.disk.setFault(func(string) error { return errNoSpace })
		assert.ErrorIs(t, h.produce(0, 0, 2, 0), kerr.KafkaStorageError)
		assert.ErrorIs(t, h.wal.Status().Refusing, errNoSpace)
		h.disk.setFault(nil)
		assert.ErrorIs(t, h.produce(0, 2, 2, 0), kerr.OutOfOrderSequenceNumber)
		require.NoError(t, h.produce(0, 0, 2, 0))
		require.NoError(t, h.produce(0, 2, 2, 0))
		h.requireRecords(0, 4)
		assert.NoError(t, h.wal.Status().Refusing)
	})
}

func TestTheWALFillsToItsCapAndDrainsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1)
		records := 0
		h.bucket.SetFault(storeIsDown)
		for {
			if err := h.produce(0, records, 1, 10_000); err != nil {
				break
			}
			records++
			time.Sleep(time.Second)
		}
		assert.InDelta(t, walCap, h.wal.Status().Bytes, 11_000)
		assert.ErrorContains(t, h.wal.Status().Refusing, "full")
		h.restart()
		time.Sleep(15 * time.Minute)
		h.requireRecords(0, records)

		h.bucket.SetFault(nil)
		time.Sleep(10 * time.Second)
		assert.Zero(t, h.wal.Status())
		require.NoError(t, h.produce(0, records, 1, 0))
		h.requireRecords(0, records+1)
	})
}

// keys returns the keys in the bucket that contain part.
func (h *harness) keys(part string) []string {
	keys := slices.Sorted(maps.Keys(h.bucket.Objects()))
	return slices.DeleteFunc(keys, func(key string) bool { return !strings.Contains(key, part) })
}

func TestRecordsReadAlikeFromEveryPlaceThatTheyPassThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1)
		random := rand.New(rand.NewPCG(1, 1))
		var ends [2]int
		for range 6 {
			for range 30 {
				partition := random.IntN(2)
				count := 1 + random.IntN(3)
				padding := []int{0, 10, 2000, 50_000}[random.IntN(4)]
				require.NoError(t, h.produce(int32(partition), ends[partition], count, padding))
				ends[partition] += count
				synctest.Wait()
			}
			for _, pause := range []time.Duration{0, 7 * time.Second, 23 * time.Second} {
				time.Sleep(pause)
				for partition, end := range ends {
					offset := random.Int64N(int64(end))
					maxBytes := []int64{1, 3000, 300_000}[random.IntN(3)]
					got, err := h.consume(int32(partition), offset, maxBytes)
					require.NoError(t, err)
					require.EqualValues(t, end, got)
				}
			}
		}
		time.Sleep(5 * time.Minute)
		assert.Empty(t, h.keys("wal/"))
		assert.Len(t, h.keys("snapshots/"), 2)
		h.requireRecords(0, ends[0])

		puts := len(h.bucket.Calls("Put", "CreateUpload"))
		time.Sleep(20 * time.Minute)
		assert.Len(t, h.bucket.Calls("Put", "CreateUpload"), puts, "an idle broker wrote to the bucket")
	})
}

func TestDamageInTheMiddleIsReportedAndNeverSkipped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHarness(t, 1)
		for i := range 9 {
			require.NoError(t, h.produce(0, i, 1, 1000))
			require.NoError(t, h.produce(1, i, 1, 1000))
		}
		h.bucket.SetFault(storeIsDown)
		h.stop()
		files, err := filepath.Glob(filepath.Join(h.dir, "wal", "*"))
		require.NoError(t, err)
		data, err := os.ReadFile(files[0])
		require.NoError(t, err)
		data[len(data)/2-500]++ // partition 0, offset 4
		require.NoError(t, os.WriteFile(files[0], data, 0o600))
		h.start()

		// The file is read on the disk, then in the bucket, and then after the janitor has rewritten what it can.
		for _, pause := range []time.Duration{0, 20 * time.Second, 10 * time.Minute} {
			time.Sleep(pause)
			reached, err := h.consume(0, 0, 1<<20)
			assert.EqualValues(t, 4, reached)
			assert.ErrorContains(t, err, filepath.Base(files[0]))
			reached, err = h.consume(0, 5, 1<<20)
			require.NoError(t, err)
			assert.EqualValues(t, 9, reached)
			h.requireRecords(1, 9)
			h.bucket.SetFault(nil)
		}
		require.Len(t, h.damageFound(), 2, "once by the uploader and once by the janitor")
		assert.Contains(t, h.damageFound()[0], filepath.Base(files[0]))
		assert.Len(t, h.keys(pack.Prefix), 1)

		_, err = h.catalog.AdvanceLogStartOffset(t.Context(), h.topic.Partition(0), 5)
		require.NoError(t, err)
		time.Sleep(5 * time.Minute)
		assert.Empty(t, h.keys("wal/"), "deleting the damaged records frees the rest")
	})
}
