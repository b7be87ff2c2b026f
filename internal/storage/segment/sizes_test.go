package segment

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestChunkSizesSurvivePacking(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOf(rapid.Int32Range(0, math.MaxInt32)).Draw(t, "sizes")
		got, err := decodeSizes(encodeSizes(sizes), len(sizes))
		require.NoError(t, err)
		require.Equal(t, append([]int32{}, sizes...), got)
		_, err = decodeSizes(encodeSizes(sizes), len(sizes)+1)
		require.Error(t, err)
	})
}

func FuzzChunkSizes(f *testing.F) {
	f.Add([]byte{0, 0, 0, 2, 0, 0, 0, 9, 1, 3, 0, 0, 0, 7}, uint8(2))
	f.Fuzz(func(t *testing.T, packed []byte, count uint8) {
		if sizes, err := decodeSizes(encoder().EncodeAll(packed, nil), int(count)); err == nil {
			require.Len(t, sizes, int(count))
		}
	})
}
