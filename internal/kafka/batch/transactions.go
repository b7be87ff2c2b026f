package batch

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
)

// An AbortedTransaction is a transaction that was aborted in a partition.
type AbortedTransaction struct {
	Producer         int64
	First, Last      int64 // the offsets of its first record and of its control batch
	LastStableOffset int64 // the partition's last stable offset once it had ended
}

// AbortedBy reports whether the batch is part of one of the aborted transactions, whose control batches count as parts too.
func (b Batch) AbortedBy(aborts []AbortedTransaction) bool {
	return b.Transactional() && slices.ContainsFunc(aborts, func(a AbortedTransaction) bool {
		return a.Producer == b.Producer() && a.First <= b.BaseOffset() && b.BaseOffset() <= a.Last
	})
}

// An entry of a transaction index is a version, and the four fields of an AbortedTransaction.
const abortEntrySize = 2 + 4*8

// TransactionIndex returns the index file that lists aborts.
func TransactionIndex(aborts []AbortedTransaction) (index []byte) {
	for _, a := range aborts {
		index = be.AppendUint16(index, 0) // version
		for _, field := range []int64{a.Producer, a.First, a.Last, a.LastStableOffset} {
			index = be.AppendUint64(index, uint64(field))
		}
	}
	return index
}

// ParseAborts reverses TransactionIndex.
func ParseAborts(index []byte) (aborts []AbortedTransaction, err error) {
	for entry := range slices.Chunk(index, abortEntrySize) {
		if len(entry) < abortEntrySize || be.Uint16(entry) != 0 {
			return nil, errors.New("it is not a list of aborted transactions of version 0")
		}
		field := func(i int) int64 { return int64(be.Uint64(entry[2+8*i:])) }
		aborts = append(aborts, AbortedTransaction{Producer: field(0), First: field(1), Last: field(2), LastStableOffset: field(3)})
	}
	return aborts, nil
}

// A producer snapshot is a version, a CRC, a count, and an entry for each producer.
const (
	snapshotVersion   = 1
	snapshotCRCAt     = 2
	snapshotCountAt   = 6 // The CRC covers everything from here on.
	snapshotEntriesAt = 10
	snapshotEntrySize = 46
)

// A SnapshotProducer is an entry of a producer snapshot. Its fields are in the order in which they are stored.
type SnapshotProducer struct {
	ID    int64
	Epoch int16
	// These describe its last batch with records. LastOffset is -1 if it has none under this epoch.
	LastSequence int32
	LastOffset   int64
	OffsetDelta  int32
	Timestamp    int64

	CoordinatorEpoch int32
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart int64
}

// ProducerSnapshot returns a snapshot file that lists only transactions that are open, and will be aborted.
func ProducerSnapshot(open []AbortedTransaction) []byte {
	producers := make([]SnapshotProducer, len(open))
	for i, a := range open {
		producers[i] = SnapshotProducer{
			ID:               a.Producer,
			LastSequence:     -1,
			LastOffset:       -1,
			OffsetDelta:      -1,
			Timestamp:        -1,
			CoordinatorEpoch: -1,
			TransactionStart: a.First,
		}
	}
	return EncodeProducerSnapshot(producers)
}

// EncodeProducerSnapshot returns a snapshot file.
func EncodeProducerSnapshot(producers []SnapshotProducer) []byte {
	body := be.AppendUint32(nil, uint32(len(producers)))
	body, _ = binary.Append(body, be, producers) // It fails only for a type with no fixed size.

	snapshot := be.AppendUint16(nil, snapshotVersion)
	snapshot = be.AppendUint32(snapshot, crc32.Checksum(body, castagnoli))
	return append(snapshot, body...)
}

// ParseProducerSnapshot reverses EncodeProducerSnapshot.
func ParseProducerSnapshot(snapshot []byte) ([]SnapshotProducer, error) {
	if !isProducerSnapshot(snapshot) {
		return nil, errors.New("it is not a producer snapshot of version 1")
	}
	if be.Uint32(snapshot[snapshotCRCAt:]) != crc32.Checksum(snapshot[snapshotCountAt:], castagnoli) {
		return nil, errors.New("it does not match its CRC")
	}
	producers := make([]SnapshotProducer, be.Uint32(snapshot[snapshotCountAt:]))
	_, err := binary.Decode(snapshot[snapshotEntriesAt:], be, producers)
	return producers, err
}

// LastStableOffset returns the first offset of any transaction that is open in a snapshot taken at end, or else end.
func LastStableOffset(snapshot []byte, end int64) (int64, error) {
	producers, err := ParseProducerSnapshot(snapshot)
	if err != nil {
		return 0, err
	}
	stable := end
	for _, p := range producers {
		if p.TransactionStart >= 0 {
			stable = min(stable, p.TransactionStart)
		}
	}
	return stable, nil
}

// isProducerSnapshot reports whether data has the version of a snapshot, and the size that its count calls for.
func isProducerSnapshot(data []byte) bool {
	if len(data) < snapshotEntriesAt || be.Uint16(data) != snapshotVersion {
		return false
	}
	count := int64(be.Uint32(data[snapshotCountAt:]))
	return count*snapshotEntrySize == int64(len(data)-snapshotEntriesAt)
}
