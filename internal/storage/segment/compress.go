package segment

import (
	"fmt"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// maxCoders bounds the memory of the shared zstd state, a few MiB for each.
const maxCoders = 4

// encoder uses zstd's "single segment" mode, in which every frame states its content size, however small.
var encoder = sync.OnceValue(func() *zstd.Encoder {
	return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithSingleSegment(true),
		zstd.WithZeroFrames(true), zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), maxCoders))))
})

var decoder = sync.OnceValue(func() *zstd.Decoder {
	return must(zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(2*MaxChunkSize),
		zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), maxCoders))))
})

// must is for calls that fail only if their constant arguments are wrong.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// compressedBound is more than any zstd encoder makes of size bytes.
func compressedBound(size int64) int64 { return size + size/128 + 128 }

// decompress fills dst from one frame, which must hold exactly that much.
func decompress(dst, frame []byte) error {
	out, err := decoder().DecodeAll(frame, dst[:0:len(dst)])
	if err != nil {
		return fmt.Errorf("decompress: %w", err)
	}
	if len(out) != len(dst) {
		return fmt.Errorf("it decompresses to %d bytes, not %d", len(out), len(dst))
	}
	copy(dst, out) // out is dst already, unless the decoder has reallocated it.
	return nil
}

// statedSize returns the content size in a frame's header.
func statedSize(frame []byte) (uint64, bool) {
	var header zstd.Header
	err := header.Decode(frame)
	return header.FrameContentSize, err == nil && header.HasFCS
}
