package batch_test

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"slices"
	"testing"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	_ "github.com/yarder-project/yarder/test/seeded"
	"github.com/yarder-project/yarder/test/workload"
)

func TestWhatAClientEncodesIsAcceptedAndReadBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 1, 20).Draw(t, "values")
		sent := workload.Batch{Producer: -1, Timestamp: 1000, Values: values}
		codecs := append(slices.Sorted(maps.Keys(workload.Codecs)), "Java's snappy")
		name := rapid.SampledFrom(codecs).Draw(t, "codec")
		if name == "Java's snappy" {
			sent.Spoil = func(b *kmsg.RecordBatch) {
				b.Records = xerial.Encode(nil, b.Records)
				b.Attributes = int16(batch.Snappy)
			}
		} else {
			sent.Codec = workload.Codecs[name]
		}
		b, err := batch.Accept(sent.Bytes(), 1<<20)
		require.NoError(t, err)
		require.NoError(t, batch.AssignOffsets(b, 50, 50+int64(len(sent.Values))))
		i := 0
		require.NoError(t, b.Records(func(r batch.Record) error {
			require.Equal(t, []int64{int64(50 + i), int64(1000 + i)}, []int64{r.Offset, r.Timestamp})
			require.True(t, bytes.Equal(sent.Values[i], r.Value))
			i++
			return nil
		}))
		require.Equal(t, len(sent.Values), i)
	})
}

func TestWhatNoConsumerCouldReadIsRefused(t *testing.T) {
	for name, spoil := range map[string]func(*kmsg.RecordBatch){
		"S2": func(b *kmsg.RecordBatch) {
			b.Records = s2.EncodeBest(nil, b.Records)
			b.Attributes = int16(batch.Snappy)
		},
		"not gzip":      func(b *kmsg.RecordBatch) { b.Attributes = int16(batch.Gzip) },
		"no such codec": func(b *kmsg.RecordBatch) { b.Attributes = 7 },
		"a byte over":   func(b *kmsg.RecordBatch) { b.Records = append(b.Records, 0) },
	} {
		spoiled := workload.Batch{Producer: -1, Values: [][]byte{workload.Value(1, 50_000), make([]byte, 5000)}, Spoil: spoil}
		_, err := batch.Accept(spoiled.Bytes(), 1<<20)
		assert.ErrorIs(t, err, kerr.InvalidRecord, name)
	}
}

func TestAnIndexNeverPointsPastWhatIsSought(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const base = 1000
		indexer := batch.NewIndexer(base)
		offset := int64(base)
		position := int64(0)
		var batches []batch.Batch
		var positions []int64
		for _, size := range rapid.SliceOfN(rapid.IntRange(1, 3000), 1, 40).Draw(t, "sizes") {
			timestamp := rapid.Int64Range(0, 50).Draw(t, "time")
			b := batch.Batch(workload.Batch{Producer: -1, Values: [][]byte{nil, make([]byte, size)}, Timestamp: timestamp}.Bytes())
			b.SetBaseOffset(offset)
			indexer.Add(b)
			batches = append(batches, b)
			positions = append(positions, position)
			offset = b.EndOffset()
			position += b.Size()
		}
		offsets, times := indexer.Finish()
		for i, b := range batches {
			from := batch.PositionOf(offsets, b.BaseOffset()-base)
			require.Contains(t, positions[:i+1], from)
			require.Less(t, positions[i]-from, int64(batch.IndexInterval+3200))
			require.Less(t, base+batch.OffsetBefore(times, b.MaxTimestamp()), b.EndOffset())
		}
	})
}

func FuzzAccept(f *testing.F) {
	for _, codec := range workload.Codecs {
		f.Add(workload.Batch{Producer: -1, Values: workload.Numbers(0, 3), Codec: codec}.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// The length and the CRC are corrected, or they would stop nearly every input.
		data = slices.Clone(data)
		if len(data) >= batch.HeaderSize {
			binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
			binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
		}
		if b, err := batch.Accept(data, 1<<20); err == nil {
			require.NoError(t, batch.AssignOffsets(b, 7, 7+b.Offsets()))
		}
	})
}
