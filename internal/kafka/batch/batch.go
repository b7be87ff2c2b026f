// Package batch knows the layout of Kafka's record batches and index files.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// Positions in a batch of format 2. The CRC covers everything from the attributes
// on, so the offset and the leader epoch can be set without computing it again.
const (
	lengthAt        = 8
	lengthEnd       = 12
	leaderEpochAt   = 12
	magicAt         = 16
	crcAt           = 17
	attributesAt    = 21
	lastDeltaAt     = 23
	baseTimestampAt = 27
	maxTimestampAt  = 35
	producerAt      = 43
	epochAt         = 51
	sequenceAt      = 53
	countAt         = 57

	// HeaderSize is where the records begin.
	HeaderSize = 61
)

// Bits of the attributes.
const (
	codecMask        = 7
	appendTimeBit    = 1 << 3
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
)

// LeaderEpoch is the epoch of every batch that the broker writes until its cluster is restored: no partition ever changes hands.
const LeaderEpoch = 0

var be = binary.BigEndian

// A Batch is a record batch of format 2. Its fields can be read from its header alone.
type Batch []byte

// Cut returns the batch that data begins with, and what follows it.
func Cut(data []byte) (Batch, []byte, error) {
	if len(data) < HeaderSize {
		return nil, nil, fmt.Errorf("%d bytes are too few for a record batch", len(data))
	}
	size := Batch(data).Size()
	if size < HeaderSize || size > int64(len(data)) {
		return nil, nil, fmt.Errorf("a record batch claims %d bytes where there are %d", size, len(data))
	}
	return Batch(data[:size:size]), data[size:], nil
}

// Size returns the length that the header states for the whole batch.
func (b Batch) Size() int64 { return lengthEnd + int64(int32(be.Uint32(b[lengthAt:]))) }

// BaseOffset returns the offset of the first record.
func (b Batch) BaseOffset() int64 { return int64(be.Uint64(b)) }

// Offsets returns how many offsets the batch takes.
func (b Batch) Offsets() int64 { return int64(int32(be.Uint32(b[lastDeltaAt:]))) + 1 }

// Count returns how many records it holds, which is fewer than its offsets once it has been compacted.
func (b Batch) Count() int64 { return int64(int32(be.Uint32(b[countAt:]))) }

// EndOffset returns the offset after the last record's.
func (b Batch) EndOffset() int64 { return b.BaseOffset() + b.Offsets() }

// MaxTimestamp returns the latest timestamp of its records, or -1.
func (b Batch) MaxTimestamp() int64 { return int64(be.Uint64(b[maxTimestampAt:])) }

// Producer returns the producer's id, which is negative unless it is idempotent.
func (b Batch) Producer() int64 { return int64(be.Uint64(b[producerAt:])) }

// Epoch returns the producer's epoch.
func (b Batch) Epoch() int16 { return int16(be.Uint16(b[epochAt:])) }

// Sequence returns the first record's sequence number.
func (b Batch) Sequence() int32 { return int32(be.Uint32(b[sequenceAt:])) }

// Codec returns how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b[attributesAt+1] & codecMask) }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b[attributesAt+1]&transactionalBit != 0 }

// Control reports whether the batch is a marker.
func (b Batch) Control() bool { return b[attributesAt+1]&controlBit != 0 }

func (b Batch) hasAppendTime() bool { return b[attributesAt+1]&appendTimeBit != 0 }

// Verify checks the batch's format and CRC.
func (b Batch) Verify() error {
	if b[magicAt] != 2 {
		return fmt.Errorf("a record batch has format %d, not 2", b[magicAt])
	}
	if be.Uint32(b[crcAt:]) != b.sum() {
		return errors.New("a record batch does not match its CRC")
	}
	return nil
}

func (b Batch) sum() uint32 { return crc32.Checksum(b[attributesAt:], store.Castagnoli) }

// SetBaseOffset gives the batch its offsets.
func (b Batch) SetBaseOffset(baseOffset int64) {
	be.PutUint64(b, uint64(baseOffset))
	be.PutUint32(b[leaderEpochAt:], LeaderEpoch)
}

// SetAppendTime makes millis the timestamp of every record.
func (b Batch) SetAppendTime(millis int64) {
	b[attributesAt+1] |= appendTimeBit
	b.setMaxTimestamp(millis)
}

func (b Batch) setMaxTimestamp(millis int64) {
	be.PutUint64(b[maxTimestampAt:], uint64(millis))
	be.PutUint32(b[crcAt:], b.sum())
}

// AssignOffsets verifies a run of batches as a WAL holds them, and gives them the offsets from base up to end.
func AssignOffsets(run []byte, base, end int64) error {
	for len(run) > 0 {
		b, rest, err := Cut(run)
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return fmt.Errorf("offset %d: %w", base, err)
		}
		b.SetBaseOffset(base)
		base, run = b.EndOffset(), rest
	}
	if base != end {
		return fmt.Errorf("its records end at offset %d, not %d", base, end)
	}
	return nil
}

// ControlBatch returns the control batch that ends a producer's transaction in a partition.
func ControlBatch(producer int64, epoch int16, commit bool, millis int64) Batch {
	// One record: its key is a version and the outcome, its value a version and a coordinator epoch.
	record := []byte{16 << 1, 0, 0, 0, 4 << 1, 0, 0, 0, 0, 6 << 1, 0, 0, 0, 0, 0, 0, 0}
	if commit {
		record[8] = 1
	}
	b := Batch(append(make([]byte, HeaderSize), record...))
	be.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	b[magicAt], b[attributesAt+1] = 2, transactionalBit|controlBit
	be.PutUint64(b[baseTimestampAt:], uint64(millis))
	be.PutUint64(b[producerAt:], uint64(producer))
	be.PutUint16(b[epochAt:], uint16(epoch))
	be.PutUint32(b[sequenceAt:], 1<<32-1)
	be.PutUint32(b[countAt:], 1)
	b.setMaxTimestamp(millis)
	return b
}
