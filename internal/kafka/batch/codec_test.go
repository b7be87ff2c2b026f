package batch

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy"
	"github.com/stretchr/testify/require"
)

// requireSameAsLibrary requires that a bare block gives the bytes that the library gives, or fails as it does.
func requireSameAsLibrary(t *testing.T, block []byte) {
	var reader snappyReader
	reader.reset(block, MaxUnpacked)
	got, err := io.ReadAll(&reader)
	want, wantErr := snappy.DecodeStrict(nil, block)
	require.Equal(t, wantErr == nil, err == nil, "the library says %v, and the stream %v", wantErr, err)
	require.True(t, err != nil || bytes.Equal(want, got))
}

func TestALargeSnappyBlockIsStreamedAsTheLibraryDecodesIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	noise := rand.NewChaCha8([32]byte{})
	for _, reach := range []int{3, 2000, 70_000, 5 << 20} {
		var plain []byte
		for len(plain) < 3*snappyStep {
			length := 1 + random.IntN(1<<random.IntN(18))
			if len(plain) == 0 || random.IntN(4) == 0 {
				plain = append(plain, make([]byte, length)...)
				_, _ = noise.Read(plain[len(plain)-length:]) // it never fails
				continue
			}
			offset := 1 + random.IntN(min(reach, len(plain)))
			for range length {
				plain = append(plain, plain[len(plain)-offset])
			}
		}
		block := s2.EncodeSnappy(nil, plain)
		requireSameAsLibrary(t, block)
		requireSameAsLibrary(t, block[:random.IntN(len(block))])
		requireSameAsLibrary(t, s2.Encode(nil, plain))
	}
}

// FuzzSnappy puts its input behind enough zeros to make the block a large one.
func FuzzSnappy(f *testing.F) {
	zeros := s2.EncodeSnappy(nil, make([]byte, snappyStep+1))
	_, header := binary.Uvarint(zeros)
	f.Add([]byte{2 << 2, 'a', 'b', 'c', 1, 3}, uint16(7))
	f.Add([]byte{60 << 2, 0, 'a', 9<<2 | 3, 0, 0, 1, 0}, uint16(11))
	f.Add([]byte{63 << 2, 255, 255, 255, 255}, uint16(0))
	f.Add([]byte{2, 0, 0}, uint16(1))
	f.Fuzz(func(t *testing.T, elements []byte, size uint16) {
		block := binary.AppendUvarint(nil, snappyStep+1+uint64(size))
		block = append(block, zeros[header:]...)
		requireSameAsLibrary(t, append(block, elements...))
	})
}

func TestAnOrdinaryBatchDoesNotWaitForLargeOnes(t *testing.T) {
	gzipped := func(size int) Batch {
		var compressed bytes.Buffer
		writer, err := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
		require.NoError(t, err)
		_, err = writer.Write(make([]byte, size))
		require.NoError(t, err)
		require.NoError(t, writer.Close())
		b := append(make(Batch, HeaderSize), compressed.Bytes()...)
		b[flagsAt] = byte(Gzip)
		return b
	}
	large := gzipped(maxOrdinarySize + streamBufferSize)
	small := gzipped(100)

	// More large batches than there are slots stop when they are past the ordinary size.
	count := cap(ordinaryPool.slots) + cap(largePool.slots)
	outgrown := make(chan struct{}, count)
	resume := make(chan struct{})
	done := make(chan error, count)
	for range count {
		go func() {
			done <- large.withRecords(func(r *recordReader) error {
				r.left = maxOrdinarySize + streamBufferSize
				r.take(r.left)
				if r.err != nil {
					outgrown <- struct{}{}
					return r.err
				}
				<-resume
				return nil
			})
		}()
	}
	for range count {
		<-outgrown
	}
	require.NoError(t, small.withRecords(func(r *recordReader) error {
		r.fill(100)
		return r.err
	}))
	close(resume)
	for range count {
		require.NoError(t, <-done)
	}
}
