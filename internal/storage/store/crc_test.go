package store_test

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/internal/storage/store"
)

func TestJoinedChecksumsEqualThatOfTheWhole(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	data := make([]byte, 1<<20)
	_, _ = source.Read(data)
	sum := func(data []byte) uint32 { return crc32.Checksum(data, store.Castagnoli) }

	random := rand.New(source)
	for round := range 500 {
		// The limit on the size cycles through the powers of two, so that short inputs are tested as well as long ones.
		whole := data[:random.IntN(1<<(round%21))]
		cut := random.IntN(len(whole) + 1)
		head := whole[:cut]
		tail := whole[cut:]
		require.Equal(t, sum(whole), store.JoinCRC(sum(head), sum(tail), int64(len(tail))))
	}
}
