package batch

// Removing records from a batch
//
// The batch keeps its base offset, its last offset delta and its producer's fields, so it takes the same offsets and
// sequence numbers as before. Each record that stays keeps its offset, timestamp, key, value and headers.
//
// A batch can also be given a delete horizon (KIP-534): the time after which its tombstones, or its marker, may go.
// The horizon takes the place of the base timestamp, and the records' deltas are then counted from it.
// So a consumer needs to know nothing of it.

import (
	"encoding/binary"
	"fmt"
	"slices"
)

// NoHorizon is the delete horizon of a batch that has none.
const NoHorizon = -1

// A batch may grow when it is encoded again: its deltas from a horizon are longer, and its producer may have compressed
// it better. It may grow to growthFactor times its size, plus growthAllowance. That bounds the memory of Encode.
const (
	growthFactor    = 3
	growthAllowance = 32 << 20
)

// DeleteHorizon returns the time after which the batch's tombstones or its marker may be removed, or NoHorizon.
func (b Batch) DeleteHorizon() int64 {
	if b[flagsAt]&deleteHorizonBit == 0 {
		return NoHorizon
	}
	return b.baseTimestamp()
}

func (b Batch) baseTimestamp() int64 { return int64(be.Uint64(b[baseTimestampAt:])) }

// A Selection is some of a batch's records. With only its Batch set, it has none of them.
type Selection struct {
	Batch Batch
	// Count is how many records it has, and HasTombstone says that one of them is a tombstone.
	Count        int64
	HasTombstone bool

	// chosen has a bit for each of the batch's records.
	chosen       []byte
	maxTimestamp int64
}

// Select returns the records for which keep is true.
func (b Batch) Select(keep func(KeyedRecord) bool) (Selection, error) {
	s := Selection{Batch: b, maxTimestamp: noTimestamp}
	index := 0
	err := b.Keys(func(record KeyedRecord) error {
		if index%8 == 0 {
			s.chosen = append(s.chosen, 0)
		}
		if keep(record) {
			s.chosen[index/8] |= 1 << (index % 8)
			s.Count++
			s.HasTombstone = s.HasTombstone || record.Tombstone
			s.maxTimestamp = max(s.maxTimestamp, record.Timestamp)
		}
		index++
		return nil
	})
	return s, err
}

func (s Selection) has(index int64) bool { return s.chosen[index/8]&(1<<(index%8)) != 0 }

// Changes reports whether Encode would return other bytes than the batch's own.
func (s Selection) Changes(horizon int64) bool {
	if s.Count == 0 {
		return s.Batch.Count() > 0
	}
	return s.Count < s.Batch.Count() || horizon != s.Batch.DeleteHorizon()
}

// Encode returns a batch of the selected records, in the same codec, with a delete horizon or NoHorizon.
// If that changes nothing, it returns the batch itself.
func (s Selection) Encode(horizon int64) (Batch, error) {
	switch {
	case !s.Changes(horizon):
		return s.Batch, nil
	case s.Count == 0:
		return s.Batch.emptied(), nil
	}

	out := &boundedBuffer{data: slices.Clone(s.Batch[:HeaderSize]), limit: growthFactor*len(s.Batch) + growthAllowance}
	baseTimestamp := s.Batch.baseTimestamp()
	out.data[flagsAt] &^= deleteHorizonBit
	if horizon != NoHorizon {
		baseTimestamp = horizon
		out.data[flagsAt] |= deleteHorizonBit
	}
	if err := s.writeRecords(out, s.Batch.Codec(), baseTimestamp); err != nil {
		return nil, fmt.Errorf("encode what is left of the batch at offset %d: %w", s.Batch.BaseOffset(), err)
	}

	filtered := Batch(out.data)
	filtered.seal(s.Count, baseTimestamp, s.maxTimestamp)
	return filtered, nil
}

func (s Selection) writeRecords(out *boundedBuffer, codec Codec, baseTimestamp int64) error {
	compressor := compressors.Get().(*compressor)
	defer compressors.Put(compressor)
	records, err := compressor.open(codec, out)
	if err != nil {
		return err
	}

	var fields, start []byte
	err = s.Batch.streamRecords(func(reader *recordReader, index int64) error {
		head := reader.head()
		if !s.has(index) {
			reader.take(reader.left)
			return reader.err
		}

		// This may overflow. So does the consumer's sum, which then comes out right.
		timestampDelta := s.Batch.baseTimestamp() + head.timestampDelta - baseTimestamp
		fields = append(fields[:0], head.attributes)
		fields = binary.AppendVarint(fields, timestampDelta)
		fields = binary.AppendVarint(fields, head.offsetDelta)
		start = binary.AppendVarint(start[:0], int64(len(fields))+reader.left)
		start = append(start, fields...)
		if _, err := records.Write(start); err != nil {
			return err
		}
		reader.copyTo(records, reader.left)
		return reader.err
	})
	if err != nil {
		return err
	}
	return records.Close()
}

// emptied returns the batch's header alone. As in Kafka, it has no codec and no horizon. Kafka's keeps its maximum
// timestamp. This one does not, so that the greatest timestamp of any range of batches is always that of a record.
func (b Batch) emptied() Batch {
	empty := slices.Clone(b[:HeaderSize])
	empty[flagsAt] &^= codecMask | deleteHorizonBit
	empty.seal(0, noTimestamp, noTimestamp)
	return empty
}

// seal sets the fields of the header that depend on the records.
func (b Batch) seal(count, baseTimestamp, maxTimestamp int64) {
	be.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	be.PutUint32(b[recordCountAt:], uint32(count))
	be.PutUint64(b[baseTimestampAt:], uint64(baseTimestamp))
	b.setMaxTimestamp(maxTimestamp)
}

type boundedBuffer struct {
	data  []byte
	limit int
	// isFull says that a write has been refused.
	isFull bool
}

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(b.data)+len(p) > b.limit {
		b.isFull = true
		return 0, fmt.Errorf("it would have more than %d bytes", b.limit)
	}
	b.data = append(b.data, p...)
	return len(p), nil
}
