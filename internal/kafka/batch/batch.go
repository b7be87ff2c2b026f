// Package batch knows the layout of Kafka's record batches, and of the index files of a log segment.
//
// A batch is kept as the bytes that its producer sent, and only fields of its header are set, until
// compaction removes records from it (filter.go). Its records are read as a stream, within bounds on
// memory and time, so a batch that is huge or malformed is refused and does no harm.
package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// Positions in a batch of format 2. The CRC covers everything from the attributes
// on, so the offset and the leader epoch can be set without computing it again.
const (
	lengthAt          = 8
	lengthEnd         = 12
	leaderEpochAt     = 12
	magicAt           = 16
	crcAt             = 17
	attributesAt      = 21
	flagsAt           = 22 // the low byte of the attributes, which has all the bits that are in use
	lastOffsetDeltaAt = 23
	baseTimestampAt   = 27
	maxTimestampAt    = 35
	producerIDAt      = 43
	producerEpochAt   = 51
	baseSequenceAt    = 53
	recordCountAt     = 57

	// HeaderSize is where the records begin.
	HeaderSize = 61
)

// currentMagic is the magic byte of format 2, which is what Kafka has written since 0.11.
const currentMagic = 2

// noSequence is the sequence number -1, as its field holds it.
const noSequence = 1<<32 - 1

// Bits of the attributes.
const (
	codecMask        = 7
	appendTimeBit    = 1 << 3
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
	deleteHorizonBit = 1 << 6
)

// LeaderEpoch is the epoch of every batch that the broker writes, until its cluster is restored.
// Any broker can append to any partition, so there is no change of leader that would raise it.
const LeaderEpoch = 0

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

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
func (b Batch) Offsets() int64 { return int64(int32(be.Uint32(b[lastOffsetDeltaAt:]))) + 1 }

// Count returns how many records it holds, which is fewer than its offsets once it has been compacted.
func (b Batch) Count() int64 { return int64(int32(be.Uint32(b[recordCountAt:]))) }

// EndOffset returns the offset after the last record's.
func (b Batch) EndOffset() int64 { return b.BaseOffset() + b.Offsets() }

// MaxTimestamp returns the latest timestamp of its records, or -1.
func (b Batch) MaxTimestamp() int64 { return int64(be.Uint64(b[maxTimestampAt:])) }

// Producer returns the producer's id, which is negative unless it is idempotent.
func (b Batch) Producer() int64 { return int64(be.Uint64(b[producerIDAt:])) }

// Epoch returns the producer's epoch.
func (b Batch) Epoch() int16 { return int16(be.Uint16(b[producerEpochAt:])) }

// Sequence returns the first record's sequence number.
func (b Batch) Sequence() int32 { return int32(be.Uint32(b[baseSequenceAt:])) }

// Codec returns how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b[flagsAt] & codecMask) }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b[flagsAt]&transactionalBit != 0 }

// Control reports whether the batch is a control batch, which ends a transaction.
func (b Batch) Control() bool { return b[flagsAt]&controlBit != 0 }

func (b Batch) hasAppendTime() bool { return b[flagsAt]&appendTimeBit != 0 }

// Verify checks the batch's format and CRC.
func (b Batch) Verify() error {
	if b[magicAt] != currentMagic {
		return fmt.Errorf("a record batch has format %d, not 2", b[magicAt])
	}
	if be.Uint32(b[crcAt:]) != b.computeCRC() {
		return errors.New("a record batch does not match its CRC")
	}
	return nil
}

func (b Batch) computeCRC() uint32 { return crc32.Checksum(b[attributesAt:], castagnoli) }

// SetBaseOffset gives the batch its offsets, and sets its leader epoch to LeaderEpoch.
func (b Batch) SetBaseOffset(baseOffset int64) {
	be.PutUint64(b, uint64(baseOffset))
	be.PutUint32(b[leaderEpochAt:], LeaderEpoch)
}

// SetAppendTime makes millis the timestamp of every record.
func (b Batch) SetAppendTime(millis int64) {
	b[flagsAt] |= appendTimeBit
	b.setMaxTimestamp(millis)
}

func (b Batch) setMaxTimestamp(millis int64) {
	be.PutUint64(b[maxTimestampAt:], uint64(millis))
	be.PutUint32(b[crcAt:], b.computeCRC())
}

// AssignOffsets verifies consecutive batches as a WAL file holds them, and gives them the offsets from base up to end.
func AssignOffsets(batches []byte, base, end int64) error {
	for len(batches) > 0 {
		b, rest, err := Cut(batches)
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return fmt.Errorf("offset %d: %w", base, err)
		}
		b.SetBaseOffset(base)
		base = b.EndOffset()
		batches = rest
	}
	if base != end {
		return fmt.Errorf("its records end at offset %d, not %d", base, end)
	}
	return nil
}

// ControlBatch returns the control batch that ends a producer's transaction in a partition.
func ControlBatch(producer int64, epoch int16, commit bool, millis int64) Batch {
	// Lengths and deltas are zigzag varints, in which a small positive n is n << 1.
	var controlType byte // 0 is ABORT, and 1 is COMMIT
	if commit {
		controlType = 1
	}
	record := []byte{
		16 << 1, // the length of the record
		0, 0, 0, // its attributes, timestamp delta and offset delta
		4 << 1, 0, 0, 0, controlType, // the key: a version and the type
		6 << 1, 0, 0, 0, 0, 0, 0, // the value: a version and the coordinator's epoch
		0, // no headers
	}

	b := Batch(append(make([]byte, HeaderSize), record...))
	be.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	b[magicAt] = currentMagic
	b[flagsAt] = transactionalBit | controlBit
	be.PutUint64(b[baseTimestampAt:], uint64(millis))
	be.PutUint64(b[producerIDAt:], uint64(producer))
	be.PutUint16(b[producerEpochAt:], uint16(epoch))
	be.PutUint32(b[baseSequenceAt:], noSequence)
	be.PutUint32(b[recordCountAt:], 1)
	b.setMaxTimestamp(millis)
	return b
}

// Empty returns a batch that has the offsets from base up to end, and no records, producer, leader epoch or timestamp.
func Empty(base, end int64) Batch {
	b := Batch(bytes.Repeat([]byte{0xff}, HeaderSize))
	be.PutUint64(b, uint64(base))
	be.PutUint32(b[lengthAt:], HeaderSize-lengthEnd)
	b[magicAt] = currentMagic
	be.PutUint16(b[attributesAt:], 0)
	be.PutUint32(b[lastOffsetDeltaAt:], uint32(end-base-1))
	be.PutUint32(b[recordCountAt:], 0)
	be.PutUint32(b[crcAt:], b.computeCRC())
	return b
}
