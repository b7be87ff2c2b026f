package pack_test

import (
	"bytes"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/internal/storage/pack"
	"github.com/yarder-project/yarder/internal/storage/store"
	"github.com/yarder-project/yarder/internal/storage/store/storetest"
	"github.com/yarder-project/yarder/test/seeded"
	"github.com/yarder-project/yarder/test/workload"
)

// write returns a pack with a run for each list of sizes, which has a batch of one value of each size. It also returns each run's batches.
func write(t require.TestingT, valueSizes [][]int) (data []byte, runs [][]byte) {
	var out bytes.Buffer
	w := pack.NewWriter(&out)
	for partition, sizes := range valueSizes {
		var batches []byte
		for offset, size := range sizes {
			b := batch.Batch(workload.Batch{Producer: -1, Values: [][]byte{make([]byte, size)}, Timestamp: int64(offset)}.Bytes())
			b.SetBaseOffset(int64(offset))
			require.NoError(t, w.Append(b))
			batches = append(batches, b...)
		}
		_, err := w.EndRun(pack.Run{
			Topic:     "orders",
			TopicID:   "AAAAAAAAAAAAAAAAAAAAAQ",
			Partition: int32(partition),
			End:       int64(len(sizes)),
			Epochs:    []pack.Epoch{{}},
		})
		require.NoError(t, err)
		runs = append(runs, batches)
	}
	require.NoError(t, w.Finish(1))
	return out.Bytes(), runs
}

// check reads a whole pack as verify does.
func check(data []byte) error {
	index, err := pack.ParseIndex(data, int64(len(data)))
	if err != nil {
		return err
	}
	for _, run := range index.Runs {
		if _, err := run.Check(io.NewSectionReader(bytes.NewReader(data), run.Position, pack.StoredSize(run.Size))); err != nil {
			return err
		}
	}
	return nil
}

func drawSizes(t *rapid.T) [][]int {
	size := rapid.SampledFrom([]int{0, 100, pack.BlockSize / 3, pack.BlockSize - 70, 2*pack.BlockSize + 1})
	return rapid.SliceOfN(rapid.SliceOfN(size, 1, 5), 1, 3).Draw(t, "sizes")
}

func TestAPackReadsBackFromAnyOffsetWithNothingButItself(t *testing.T) {
	seeded.Cases(t, 40)
	rapid.Check(t, func(t *rapid.T) {
		data, runs := write(t, drawSizes(t))
		require.NoError(t, check(data))
		bucket := storetest.NewMemory()
		bucket.Set("pack", data)
		index, err := pack.ReadIndex(t.Context(), bucket, "pack", int64(len(data)))
		require.NoError(t, err)
		require.Len(t, index.Runs, len(runs))

		for i, run := range index.Runs {
			table, err := pack.ParseTable(data[run.Position+run.Size:][:pack.TableSize(run.Size)], run.Position, run.Size)
			require.NoError(t, err)
			offset := rapid.Int64Range(0, run.End-1).Draw(t, "offset")
			var read []byte
			for _, block := range table.From(offset) {
				require.NoError(t, block.Verify(data[block.Position:][:block.Size]))
				read = append(read, data[block.Position:][:block.Size]...)
			}
			require.True(t, bytes.HasSuffix(runs[i], read))
			require.LessOrEqual(t, batch.Batch(read).BaseOffset(), offset)
			// Each record's timestamp is its offset.
			require.Equal(t, batch.Batch(read).BaseOffset(), table.OffsetBefore(offset))
		}
	})
}

func TestAChangeOfAnyByteOfAPackIsNoticed(t *testing.T) {
	data, _ := write(t, [][]int{{10, 20}, {0}})
	for i := range data {
		data[i] ^= 0x10
		require.Error(t, check(data), "byte %d of %d", i, len(data))
		data[i] ^= 0x10
		require.Equal(t, store.Corrupt, store.ClassOf(check(data[:i])), "the first %d bytes", i)
	}
}

func FuzzPack(f *testing.F) {
	data, _ := write(f, [][]int{{10, 20}, {0}})
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := check(data); err != nil {
			require.Contains(t, []store.Class{store.Corrupt, store.Permanent}, store.ClassOf(err))
		}
	})
}
