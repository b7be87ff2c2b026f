package workload

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in the header of a record batch. The length and the CRC each cover all that follows them.
const (
	lengthPosition = 8
	lengthEnd      = 12
	crcPosition    = 17
	crcEnd         = 21
)

const transactionalAttribute = 1 << 4

// A Batch describes a record batch as a producer sends it. It is encoded by franz-go, so it shares no mistakes with Yarder's code.
type Batch struct {
	Values [][]byte
	// Keys are those of the first records. The other records have none.
	Keys [][]byte
	// Producer is the producer id, or -1 for a producer that is not idempotent.
	Producer      int64
	Epoch         int16
	Sequence      int32
	Transactional bool
	// Timestamp is that of the first record. Each later record is a millisecond newer.
	Timestamp int64
	Codec     kgo.CompressionCodec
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
	count := int32(len(b.Values))
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1,
		Magic:                2,
		LastOffsetDelta:      count - 1,
		FirstTimestamp:       b.Timestamp,
		MaxTimestamp:         b.Timestamp + int64(count) - 1,
		ProducerID:           b.Producer,
		ProducerEpoch:        b.Epoch,
		FirstSequence:        b.Sequence,
		NumRecords:           count,
		Records:              b.encodeRecords(),
	}
	if b.Producer < 0 {
		batch.ProducerEpoch = -1
		batch.FirstSequence = -1
	}
	// The compressor is nil if the codec is "none".
	if compressor, _ := kgo.DefaultCompressor(b.Codec); compressor != nil {
		compressed, codec := compressor.Compress(new(bytes.Buffer), batch.Records)
		batch.Records = compressed
		batch.Attributes = int16(codec)
	}
	if b.Transactional {
		batch.Attributes |= transactionalAttribute
	}
	if b.Spoil != nil {
		b.Spoil(&batch)
	}

	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthPosition:], uint32(len(data)-lengthEnd))
	crc := crc32.Checksum(data[crcEnd:], crc32.MakeTable(crc32.Castagnoli))
	binary.BigEndian.PutUint32(data[crcPosition:], crc)
	return data
}

func (b Batch) encodeRecords() []byte {
	var records []byte
	for i, value := range b.Values {
		record := kmsg.Record{TimestampDelta64: int64(i), OffsetDelta: int32(i), Value: value}
		if i < len(b.Keys) {
			record.Key = b.Keys[i]
		}
		// The length does not count its own field, which takes one byte while it is still zero.
		record.Length = int32(len(record.AppendTo(nil)) - 1)
		records = record.AppendTo(records)
	}
	return records
}

// Codecs has every codec, by name.
var Codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}
