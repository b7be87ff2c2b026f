package upload_test

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/deadline"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/internal/storage/upload"
)

const partSize = 100

var quiet = slog.New(slog.DiscardHandler)

// A harness is an upload engine on a bucket in memory.
type harness struct {
	*testing.T
	bucket *storetest.Memory
	engine *upload.Engine
}

// run runs test on synctest's clock, which also fails it if a goroutine is left.
func run(t *testing.T, opts upload.Options, test func(h harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		if opts.PartSize == 0 {
			opts.PartSize = partSize
		}
		h := harness{T: t, bucket: storetest.NewMemory()}
		h.engine = upload.New(h.bucket, opts)
		defer h.engine.Close()
		test(h)
	})
}

var errDeadline = context.DeadlineExceeded

func (h harness) upload(limit time.Duration, key string, src upload.Source) error {
	ctx, timeLimit := deadline.With(h.Context(), limit, errDeadline)
	defer timeLimit.Stop()
	_, err := h.engine.Upload(ctx, quiet, key, src)
	return err
}

// requireSuccess requires that an object of this size is uploaded, and that no upload is left.
func (h harness) requireSuccess(size int) {
	h.Helper()
	data := storetest.Random(uint64(size), size)
	require.NoError(h, h.upload(24*time.Hour, "k", upload.Bytes(data)))
	require.True(h, slices.Equal(data, h.bucket.Objects()["k"]), "the object differs")
	h.requireCleanup()
}

// requireCleanup requires that no upload is left once the store has behaved for a while.
func (h harness) requireCleanup() {
	h.Helper()
	h.bucket.SetFault(nil)
	time.Sleep(time.Hour)
	require.Empty(h, h.bucket.Uploads())
}

// inject applies fault to the first n requests that call op for the given part number.
func (h harness) inject(op string, part, n int, fault storetest.Fault) {
	var count atomic.Int64
	h.bucket.SetFault(func(ctx context.Context, c storetest.Call, do func() error) error {
		matches := c.Op == op && (part == anyPart || c.Part == part)
		if !matches {
			return do()
		}
		seen := count.Add(1)
		if seen <= int64(n) {
			return fault(ctx, c, do)
		}
		return do()
	})
}

// These are arguments of inject.
const (
	anyPart = 0
	always  = 1 << 30
)

// forgetUpload makes the store lose the upload just before it serves the request.
func (h harness) forgetUpload(_ context.Context, c storetest.Call, do func() error) error {
	h.bucket.Forget(c.UploadID)
	return do()
}

func fail(class store.Class) storetest.Fault {
	return func(context.Context, storetest.Call, func() error) error { return store.Errorf(class, "a fault") }
}

// connectionLost is the error of a request that the store may or may not have carried out.
func connectionLost(cause error) error {
	return &store.Error{Class: store.Transient, Unsettled: true, Err: cause}
}

// loseReply lets the store do the work, and then breaks the connection.
func loseReply(_ context.Context, _ storetest.Call, do func() error) error {
	_ = do()
	return connectionLost(context.Canceled)
}

func neverAnswer(ctx context.Context, _ storetest.Call, _ func() error) error {
	<-ctx.Done()
	return connectionLost(context.Cause(ctx))
}

// applyLate breaks the connection, and lets the store do the work later.
func applyLate(d time.Duration) storetest.Fault {
	return func(_ context.Context, c storetest.Call, do func() error) error {
		// A late read changes nothing, and would race with its caller for the result.
		if !slices.Contains([]string{"Get", "Head", "List", "ListUploads"}, c.Op) {
			time.AfterFunc(d, func() { _ = do() })
		}
		return connectionLost(context.Canceled)
	}
}

func delay(d time.Duration) storetest.Fault {
	return func(ctx context.Context, _ storetest.Call, do func() error) error {
		if err := deadline.Sleep(ctx, d); err != nil {
			return connectionLost(err)
		}
		return do()
	}
}

// chunks returns a source that produces data in chunks of the given size.
func chunks(data []byte, size int) upload.Chunks {
	return upload.Chunks{
		Count:   (len(data) + size - 1) / size,
		MaxSize: int64(len(data)),
		Scratch: int64(size),
		Make: func(i int, scratch []byte) ([]byte, error) {
			n := copy(scratch[:size], data[i*size:])
			return scratch[:n], nil
		},
	}
}
