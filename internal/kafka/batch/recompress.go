package batch

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/yarder-project/yarder/internal/kafka/kafkaerr"
)

// CodecsByName has the codecs by the values of a topic's compression.type.
var CodecsByName = map[string]Codec{"uncompressed": None, "gzip": Gzip, "snappy": Snappy, "lz4": LZ4, "zstd": Zstd}

// Recompress returns a batch that has passed Accept in another codec, or the batch itself if it has that codec.
// It refuses one that would then be larger than maxSize.
func (b Batch) Recompress(codec Codec, maxSize int64) (Batch, error) {
	if b.Codec() == codec {
		return b, nil
	}
	all, err := b.Select(func(KeyedRecord) bool { return true })
	if err != nil {
		return nil, err
	}

	out := &boundedBuffer{data: slices.Clone(b[:HeaderSize]), limit: int(maxSize)}
	out.data[flagsAt] = out.data[flagsAt]&^codecMask | byte(codec)
	err = all.writeRecords(out, codec, b.baseTimestamp())
	if out.isFull {
		return nil, kafkaerr.New(
			kerr.MessageTooLarge,
			"in the topic's compression.type, the batch has more than its limit of %d bytes",
			maxSize,
		)
	}
	if err != nil {
		return nil, err
	}
	recompressed := Batch(out.data)
	recompressed.seal(b.Count(), b.baseTimestamp(), b.MaxTimestamp())
	return recompressed, nil
}
