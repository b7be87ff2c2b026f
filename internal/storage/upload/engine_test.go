package upload_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

func TestEverySizeIsCutIntoEqualParts(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		for _, size := range []int{0, 1, 99, 100, 101, 200, 201, 1234} {
			data := storetest.Random(1, size)
			sources := map[string]upload.Source{
				"file":         upload.Bytes(data),
				"small chunks": chunks(data, 7),
				"large chunks": chunks(data, 250),
			}
			for kind, src := range sources {
				before := len(h.bucket.Calls("Put", "PutPart"))
				require.NoError(h, h.upload(time.Minute, "k", src))
				assert.True(h, slices.Equal(data, h.bucket.Objects()["k"]), "%s of %d", kind, size)
				wantRequests := max(1, (size+partSize-1)/partSize)
				assert.Len(h, h.bucket.Calls("Put", "PutPart")[before:], wantRequests, "%s of %d", kind, size)
			}
		}
		assert.Empty(h, h.bucket.Calls("Head", "ProbeUpload", "AbortUpload", "ListUploads"), "needless requests")
	})
}

func TestPartsGrowRatherThanPassTenThousand(t *testing.T) {
	run(t, upload.Options{PartSize: 1}, func(h harness) {
		h.requireSuccess(10_001)
		assert.Len(h, h.bucket.Calls("PutPart"), 5001)
	})
}

func TestAStoreThatLosesEveryUploadGetsAVerdict(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.inject("PutPart", 2, always, h.forgetUpload)
		assert.ErrorContains(h, h.upload(time.Hour, "k", upload.Bytes(make([]byte, 300))), "gave up after 10 restarts")
		h.requireCleanup()
	})
}

func TestAnUploadPastItsMaximumAgeIsRestarted(t *testing.T) {
	run(t, upload.Options{Concurrency: 1}, func(h harness) {
		start := time.Now()
		h.inject("PutPart", 2, always, func(_ context.Context, _ storetest.Call, do func() error) error {
			if time.Since(start) < upload.DefaultMaxAge+time.Minute {
				return store.Errorf(store.Throttled, "slow down")
			}
			return do()
		})
		h.requireSuccess(300)
		assert.Len(h, h.bucket.Calls("CreateUpload"), 2)
	})
}

func TestAnUploadThatIsMerelySlowFinishes(t *testing.T) {
	run(t, upload.Options{Concurrency: 1, MaxAge: time.Minute}, func(h harness) {
		h.inject("PutPart", anyPart, always, delay(20*time.Second))
		h.requireSuccess(50 * partSize)
		assert.Len(h, h.bucket.Calls("CreateUpload"), 2)
	})
}

func TestAProbeComesOnlyAfterALongPause(t *testing.T) {
	run(t, upload.Options{Concurrency: 1}, func(h harness) {
		h.inject("PutPart", 2, 1, func(ctx context.Context, c storetest.Call, do func() error) error {
			h.bucket.Forget(c.UploadID)
			return neverAnswer(ctx, c, do)
		})
		h.requireSuccess(300)
		var requests []string
		for _, c := range h.bucket.Calls("CreateUpload", "PutPart", "ProbeUpload") {
			requests = append(requests, fmt.Sprint(c.Op, c.Part))
		}
		want := []string{"CreateUpload0", "PutPart1", "PutPart2", "ProbeUpload0", "CreateUpload0", "PutPart1", "PutPart2", "PutPart3"}
		assert.Equal(h, want, requests)
	})
}

func TestAnOldObjectOfTheSameSizeDoesNotPassForTheNewOne(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		old := storetest.Random(300, 300)
		old[0]++
		require.NoError(h, h.upload(time.Minute, "k", upload.Bytes(old)))
		h.inject("CompleteUpload", anyPart, 1, h.forgetUpload)
		h.requireSuccess(300)
	})
}

func TestACompleteThatMayStillBeRunningIsNotAborted(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.inject("CompleteUpload", anyPart, always, neverAnswer)
		require.ErrorIs(h, h.upload(10*time.Second, "k", upload.Bytes(make([]byte, 300))), errDeadline)
		time.Sleep(4 * time.Minute)
		assert.Empty(h, h.bucket.Calls("AbortUpload"))
		h.requireCleanup()
	})
}

func TestAnObjectThatPassesHeadAndFailsGetIsUploadedAgain(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
			firstUpload := len(h.bucket.Calls("CreateUpload")) == 1
			switch {
			case firstUpload && c.Op == "CompleteUpload" && len(h.bucket.Calls("CompleteUpload")) == 1:
				return loseReply(ctx, c, do)
			case firstUpload && c.Op == "Get":
				return store.Errorf(store.NotFound, "its parts are gone")
			}
			return do()
		})
		h.requireSuccess(300)
		assert.Len(h, h.bucket.Calls("CreateUpload"), 2)
	})
}

func TestARefusalEndsTheCallSoon(t *testing.T) {
	triesByClass := map[store.Class]int{store.Permanent: 1, store.Denied: 4}
	for class, tries := range triesByClass {
		run(t, upload.Options{Concurrency: 1}, func(h harness) {
			h.inject("PutPart", 2, always, fail(class))
			assert.Equal(h, class, store.ClassOf(h.upload(time.Hour, "k", upload.Bytes(make([]byte, 101)))))
			assert.Len(h, h.bucket.Calls("PutPart"), tries+1)
			assert.Empty(h, h.bucket.Uploads())
		})
	}
}

func TestADeadlineNamesWhatTheStoreLastSaid(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.bucket.SetFault(fail(store.Throttled))
		start := time.Now()
		err := h.upload(time.Minute, "k", upload.Bytes(make([]byte, 300)))
		assert.ErrorIs(h, err, errDeadline)
		assert.ErrorContains(h, err, "a fault")
		assert.LessOrEqual(h, time.Since(start), time.Minute+upload.AbortTimeout)
	})
}

type readerAt func([]byte, int64) (int, error)

func (r readerAt) ReadAt(p []byte, offset int64) (int, error) { return r(p, offset) }

func TestAPanicAnywhereIsOnlyThatCallsError(t *testing.T) {
	boom := func(context.Context, storetest.Call, func() error) error { panic("boom") }
	for _, op := range []string{"CreateUpload", "PutPart", "CompleteUpload"} {
		run(t, upload.Options{}, func(h harness) {
			h.inject(op, anyPart, 1, boom)
			assert.ErrorContains(h, h.upload(time.Hour, "k", upload.Bytes(make([]byte, 300))), "boom", op)
			h.requireSuccess(300)
		})
	}
	run(t, upload.Options{Memory: 2 * partSize}, func(h harness) {
		for range 10 {
			src := chunks(make([]byte, 1000), 50)
			src.Make = func(i int, scratch []byte) ([]byte, error) {
				// The source has twenty chunks, so the sixth panics here.
				firstFive := [][]byte{scratch, scratch, scratch, scratch, scratch}
				return firstFive[i], nil
			}
			assert.ErrorContains(h, h.upload(time.Hour, "k", src), "index out of range")
		}
		require.NoError(h, h.upload(time.Hour, "k", chunks(make([]byte, 1000), 50)), "the panics leaked memory")
		h.requireCleanup()
	})
	run(t, upload.Options{}, func(h harness) {
		h.inject("Delete", anyPart, 3, boom)
		h.bucket.Set("k", nil)
		assert.ErrorContains(h, h.engine.Delete(h.Context(), quiet, "k"), "boom")
		time.Sleep(time.Hour)
		assert.Empty(h, h.bucket.Objects(), "the cleaner died")
	})
}

func TestASourceThatShrinksOrChangesWritesNothing(t *testing.T) {
	var reads atomic.Int32
	sources := map[string]readerAt{
		"shrinks": func(p []byte, offset int64) (int, error) {
			if offset >= 200 {
				return 0, io.EOF
			}
			return len(p), nil
		},
		"changes": func(p []byte, _ int64) (int, error) {
			p[0] = byte(reads.Add(1))
			return len(p), nil
		},
	}
	for name, data := range sources {
		run(t, upload.Options{}, func(h harness) {
			assert.Error(h, h.upload(time.Hour, "k", upload.File{Data: data, Size: 300}), name)
			assert.Empty(h, h.bucket.Objects(), name)
			h.requireCleanup()
		})
	}
}

func TestTheRateLimitIsSharedAndSpendsNoDeadline(t *testing.T) {
	const mib = 1 << 20
	run(t, upload.Options{PartSize: mib, RateLimit: mib}, func(h harness) {
		start := time.Now()
		var callers sync.WaitGroup
		for i := range 4 {
			callers.Go(func() {
				assert.NoError(h, h.upload(2*time.Second, fmt.Sprint(i), upload.Bytes(make([]byte, 10*mib))))
			})
		}
		callers.Wait()
		assert.InDelta(h, 40, time.Since(start).Seconds(), 1)
	})
}

func TestPartsInFlightAreBoundedByConcurrencyAndMemory(t *testing.T) {
	data := make([]byte, 30*partSize)
	cases := []struct {
		opts      upload.Options
		src       upload.Source
		wantParts int
	}{
		{opts: upload.Options{}, src: upload.Bytes(data), wantParts: 8},
		{opts: upload.Options{Memory: 3*partSize + 10}, src: chunks(data, 10), wantParts: 3},
	}
	for _, c := range cases {
		run(t, c.opts, func(h harness) {
			h.inject("PutPart", anyPart, always, delay(time.Second))
			time.AfterFunc(time.Second/2, func() {
				assert.Len(h, h.bucket.Calls("PutPart"), c.wantParts)
				assert.Len(h, h.engine.InFlight()[0].Parts, c.wantParts)
			})
			require.NoError(h, h.upload(time.Hour, "k", c.src))
			assert.Empty(h, h.engine.InFlight())
		})
	}
}

func TestABacklogHasFewPartsInFlightAndEachUploadHasOne(t *testing.T) {
	run(t, upload.Options{}, func(h harness) {
		h.inject("PutPart", anyPart, always, delay(time.Second))
		var uploads sync.WaitGroup
		for i := range 20 {
			uploads.Go(func() {
				assert.NoError(h, h.upload(time.Hour, fmt.Sprint(i), upload.Bytes(make([]byte, 30*partSize))))
			})
		}
		time.Sleep(time.Second / 2)
		assert.Len(h, h.bucket.Calls("PutPart"), 20+upload.DefaultConcurrency)
		for _, status := range h.engine.InFlight() {
			assert.NotEmpty(h, status.Parts)
		}
		uploads.Wait()
	})
}

func TestAThousandUploadsUnderRandomFaultsEachEndInAVerdict(t *testing.T) {
	succeeded := 0
	for seed := range uint64(50) {
		run(t, upload.Options{Memory: 10 * partSize, MaxAge: 2 * time.Minute}, func(h harness) {
			random := rand.New(rand.NewPCG(seed, 0))
			faults := []storetest.Fault{
				h.forgetUpload,
				loseReply,
				neverAnswer,
				applyLate(time.Second),
				applyLate(2 * time.Minute),
				delay(20 * time.Second),
				fail(store.Transient), fail(store.Throttled), fail(store.Denied), fail(store.Corrupt),
			}
			random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
			rate := random.Float64() * 0.4
			var mu sync.Mutex
			h.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
				mu.Lock()
				strike := random.Float64() < rate
				// Each seed uses only the first four of its shuffled faults.
				fault := faults[random.IntN(4)]
				mu.Unlock()
				if strike {
					return fault(ctx, c, do)
				}
				return do()
			})

			var callers sync.WaitGroup
			var written sync.Map
			for i := range 20 {
				callers.Go(func() {
					data := storetest.Random(seed*20+uint64(i), i*37)
					var src upload.Source = upload.Bytes(data)
					if i%2 == 1 {
						src = chunks(data, 33)
					}

					start := time.Now()
					err := h.upload(10*time.Minute, fmt.Sprint(i), src)
					assert.LessOrEqual(h, time.Since(start), 10*time.Minute+upload.AbortTimeout, "seed %d", seed)
					if err == nil {
						written.Store(fmt.Sprint(i), data)
					}
				})
			}
			callers.Wait()
			h.requireCleanup()
			for key, data := range written.Range {
				got, ok := h.bucket.Objects()[key.(string)]
				require.True(h, ok && slices.Equal(data.([]byte), got), "seed %d, object %s", seed, key)
				succeeded++
			}
		})
	}
	assert.Greater(t, succeeded, 850)
}
