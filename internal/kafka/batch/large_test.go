package batch_test

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/yarder-project/yarder/internal/kafka/batch"
	"github.com/yarder-project/yarder/test/workload"
)

// compressions returns the batch in each codec and framing, by name.
func compressions(b workload.Batch) map[string][]byte {
	all := map[string][]byte{}
	for name, codec := range workload.Codecs {
		if name != "none" {
			compressed := b
			compressed.Codec = codec
			all[name] = compressed.Bytes()
		}
	}
	b.Spoil = func(b *kmsg.RecordBatch) {
		b.Records = xerial.Encode(nil, b.Records)
		b.Attributes = int16(batch.Snappy)
	}
	all["Java's snappy"] = b.Bytes()
	return all
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestSeventyMebibytesAreCheckedSearchedAndReadInEveryCodec(t *testing.T) {
	values := [][]byte{[]byte("first"), bytes.Repeat([]byte("0123456789"), 7<<20), []byte("last")}
	for name, data := range compressions(workload.Batch{Producer: -1, Timestamp: 1000, Values: values}) {
		allocated := allocatedBy(func() {
			b, err := batch.Accept(data, 8<<20)
			require.NoError(t, err, name)
			found, err := b.FirstSince(0, 1002)
			require.NoError(t, err, name)
			assert.Equal(t, batch.TimestampOffset{Offset: 2, Timestamp: 1002}, found, name)
		})
		t.Logf("%s: %d bytes compressed, %d KiB allocated", name, len(data), allocated>>10)
		assert.Less(t, allocated, uint64(32<<20), name)

		var offsets []int64
		require.NoError(t, batch.Batch(data).Records(func(r batch.Record) error {
			offsets = append(offsets, r.Offset)
			assert.True(t, bytes.Equal(values[r.Offset], r.Value), name)
			return nil
		}))
		assert.Equal(t, []int64{0, 1, 2}, offsets, name)
	}
}

func TestABombIsRefusedInEveryCodec(t *testing.T) {
	huge := make([]byte, 17<<20) // which is past what an ordinary batch may have
	for name, codec := range workload.Codecs {
		if name == "none" {
			continue
		}
		// The second record says that it is too long, which is enough.
		records := workload.Batch{Producer: -1, Values: [][]byte{huge}}.Bytes()[batch.HeaderSize:]
		records = append(binary.AppendVarint(records, batch.MaxUnpacked), huge[:1<<20]...)
		_, err := batch.Accept(compressedAs(t, codec, 2, records), 8<<20)
		assert.ErrorIs(t, err, kerr.MessageTooLarge, name)
	}
}

func TestRecordsThatTogetherPassTheLimitAreRefused(t *testing.T) {
	const size = 8 << 20
	const count = batch.MaxUnpacked/size + 1
	zstd := workload.Codecs["zstd"]
	zeros := compressedAs(t, zstd, 1, make([]byte, size+1))[batch.HeaderSize:] // a value, and no headers
	var frames []byte
	for offset := range int64(count) {
		fields := binary.AppendVarint([]byte{0, 0}, offset)
		fields = binary.AppendVarint(binary.AppendVarint(fields, -1), size)
		start := append(binary.AppendVarint(nil, int64(len(fields))+size+1), fields...)
		frames = slices.Concat(frames, compressedAs(t, zstd, 1, start)[batch.HeaderSize:], zeros)
	}
	_, err := batch.Accept(withRecords(batch.Zstd, count, frames), 1<<20)
	assert.ErrorIs(t, err, kerr.MessageTooLarge)
}

func withRecords(codec batch.Codec, count int, compressed []byte) []byte {
	return workload.Batch{Producer: -1, Values: make([][]byte, count), Spoil: func(b *kmsg.RecordBatch) {
		b.Records = compressed
		b.Attributes = int16(codec)
	}}.Bytes()
}

func compressedAs(t require.TestingT, codec kgo.CompressionCodec, count int, records []byte) []byte {
	compressor, err := kgo.DefaultCompressor(codec)
	require.NoError(t, err)
	compressed, used := compressor.Compress(new(bytes.Buffer), records)
	return withRecords(batch.Codec(used), count, compressed)
}

func TestKeysValuesAndHeadersSurviveTheEdgesOfTheStreamsBuffer(t *testing.T) {
	field := rapid.Custom(func(t *rapid.T) []byte {
		size := rapid.OneOf(rapid.IntRange(-1, 3), rapid.IntRange(65_500, 65_540), rapid.IntRange(0, 150_000)).Draw(t, "size")
		if size < 0 {
			return nil
		}
		return bytes.Repeat([]byte("abcdefg"), size)[:size]
	})
	rapid.Check(t, func(t *rapid.T) {
		var sent [][]byte
		var records []byte
		count := rapid.IntRange(1, 4).Draw(t, "count")
		keyless := false
		for i := range count {
			r := kmsg.Record{OffsetDelta: int32(i), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
			sent = append(sent, r.Key, r.Value)
			keyless = keyless || r.Key == nil
			for _, value := range rapid.SliceOfN(field, 0, 2).Draw(t, "headers") {
				r.Headers = append(r.Headers, kmsg.Header{Key: "name", Value: value})
				sent = append(sent, []byte("name"), value)
			}
			r.Length = int32(len(r.AppendTo(nil)) - 1)
			records = r.AppendTo(records)
		}
		lz4 := workload.Codecs["lz4"]
		data := compressedAs(t, lz4, count, records)
		_, err := batch.Rules{MaxSize: 1 << 20, KeyRequired: true}.Accept(data)
		require.Equal(t, keyless, err != nil, err)

		var read [][]byte
		require.NoError(t, batch.Batch(data).Records(func(r batch.Record) error {
			read = append(read, bytes.Clone(r.Key), bytes.Clone(r.Value))
			for key, value := range r.Headers {
				read = append(read, bytes.Clone(key), bytes.Clone(value))
			}
			return nil
		}))
		require.True(t, reflect.DeepEqual(sent, read))

		cut := records[:rapid.IntRange(0, len(records)-1).Draw(t, "cut")]
		_, err = batch.Accept(compressedAs(t, lz4, count, cut), 1<<20)
		require.ErrorIs(t, err, kerr.InvalidRecord)
	})
}

func TestARefusalListsEveryCulpritOrNone(t *testing.T) {
	rules := batch.Rules{MaxSize: 1 << 20, MaxCulprits: 2, Timestamps: &batch.TimestampRange{Now: 1000, MaxBefore: 1, MaxAfter: 2}}
	offer := func(first int64, count int) error {
		_, err := rules.Accept(workload.Batch{Producer: -1, Timestamp: first, Values: workload.Numbers(0, count)}.Bytes())
		return err
	}
	require.NoError(t, offer(999, 4))

	var refused *batch.RecordsError
	require.ErrorAs(t, offer(998, 6), &refused)
	assert.ErrorIs(t, refused, kerr.InvalidTimestamp)
	assert.Equal(t, []batch.RecordError{
		{Index: 0, Why: "its timestamp 998 is more than 1 ms before the broker's time, 1000 (message.timestamp.before.max.ms)"},
		{Index: 5, Why: "its timestamp 1003 is more than 2 ms after the broker's time, 1000 (message.timestamp.after.max.ms)"},
	}, refused.Culprits)

	require.ErrorAs(t, offer(998, 7), &refused)
	assert.Empty(t, refused.Culprits)
	assert.ErrorContains(t, refused, "message.timestamp.before.max.ms")
}
