package workload

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A Batch describes a record batch as a producer sends it. It is encoded by franz-go, and not by Yarder.
type Batch struct {
	Values        [][]byte
	Keys          [][]byte // of the first records; the others have none
	Producer      int64    // -1 for none
	Epoch         int16
	Sequence      int32
	Transactional bool
	Timestamp     int64 // of the first record; each later one is a millisecond newer
	Codec         kgo.CompressionCodec
	// Spoil changes the batch before its length and CRC are computed.
	Spoil func(*kmsg.RecordBatch)
}

// Numbers returns the values "from" to "from+n-1".
func Numbers(from, n int) (values [][]byte) {
	for i := range n {
		values = append(values, []byte(strconv.Itoa(from+i)))
	}
	return values
}

// Bytes encodes the batch.
func (b Batch) Bytes() []byte {
	n := int32(len(b.Values))
	out := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: n - 1, FirstTimestamp: b.Timestamp, MaxTimestamp: b.Timestamp + int64(n) - 1,
		ProducerID: b.Producer, ProducerEpoch: b.Epoch, FirstSequence: b.Sequence, NumRecords: n,
	}
	if b.Producer < 0 {
		out.ProducerEpoch, out.FirstSequence = -1, -1
	}
	for i, value := range b.Values {
		record := kmsg.Record{TimestampDelta64: int64(i), OffsetDelta: int32(i), Value: value}
		if i < len(b.Keys) {
			record.Key = b.Keys[i]
		}
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		out.Records = record.AppendTo(out.Records)
	}
	if compressor, _ := kgo.DefaultCompressor(b.Codec); compressor != nil { // there is none for no compression
		packed, codec := compressor.Compress(new(bytes.Buffer), out.Records)
		out.Records, out.Attributes = packed, int16(codec)
	}
	if b.Transactional {
		out.Attributes |= 1 << 4
	}
	if b.Spoil != nil {
		b.Spoil(&out)
	}
	data := out.AppendTo(nil)
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}

// Codecs has every codec, by name.
var Codecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}
