package upload

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A budget bounds the buffers of all uploads together.
//
// An upload waits just once, for all that it needs to make progress alone. It
// takes more only if that is free and nobody waits, so uploads cannot deadlock.
// A need larger than the whole budget is admitted when nothing else is.
type budget struct {
	limit    int64
	free     *semaphore.Weighted
	partSize int64
	parts    sync.Pool // of *[]byte, each partSize long
}

func newBudget(limit, partSize int64) *budget {
	return &budget{limit: limit, free: semaphore.NewWeighted(limit), partSize: partSize}
}

// reserve waits until n bytes are free, and takes them.
func (b *budget) reserve(ctx context.Context, n int64) (release func(), err error) {
	n = min(n, b.limit)
	if b.free.Acquire(ctx, n) != nil {
		return nil, context.Cause(ctx)
	}
	return func() { b.free.Release(n) }, nil
}

// bufferSlack is how much longer a buffer is than its part. Parts and chunks are usually whole megabytes, and encryption
// adds a few bytes to each chunk. With the slack, a part's last chunk can still be made in place.
const bufferSlack = 32 << 10

// buffer returns n bytes that the caller has reserved, with bufferSlack more as its capacity.
func (b *budget) buffer(n int64) []byte {
	if n == b.partSize {
		if buf, ok := b.parts.Get().(*[]byte); ok {
			return *buf
		}
	}
	return make([]byte, n, n+bufferSlack)
}

// recycle keeps a buffer of the usual size for the next part.
func (b *budget) recycle(buf []byte) {
	if int64(len(buf)) == b.partSize {
		b.parts.Put(&buf)
	}
}
