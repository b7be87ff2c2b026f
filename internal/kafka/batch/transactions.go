package batch

import (
	"errors"
	"hash/crc32"
	"slices"

	"github.com/yarder-project/yarder/internal/storage/store"
)

// An AbortedTransaction is a transaction that was aborted in a partition.
type AbortedTransaction struct {
	Producer         int64
	First, Last      int64 // the offsets of its first record and of its marker
	LastStableOffset int64 // the partition's last stable offset once it had ended
}

const abortSize = 2 + 4*8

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
	for entry := range slices.Chunk(index, abortSize) {
		if len(entry) < abortSize || be.Uint16(entry) != 0 {
			return nil, errors.New("it is not a list of aborted transactions of version 0")
		}
		field := func(i int) int64 { return int64(be.Uint64(entry[2+8*i:])) }
		aborts = append(aborts, AbortedTransaction{field(0), field(1), field(2), field(3)})
	}
	return aborts, nil
}

// A producer snapshot is a version, a CRC, a count, and for each producer its id, its
// epoch, its last batch, its coordinator's epoch and its open transaction's first offset.
const (
	snapshotHeader = 2 + 4 + 4
	snapshotEntry  = 8 + 2 + (4 + 8 + 4 + 8) + 4 + 8
)

// ProducerSnapshot returns a snapshot file that lists only transactions that are open, and will be aborted.
func ProducerSnapshot(open []AbortedTransaction) []byte {
	entries := be.AppendUint32(nil, uint32(len(open)))
	for _, a := range open {
		entries = be.AppendUint16(be.AppendUint64(entries, uint64(a.Producer)), 0)
		entries = append(entries, slices.Repeat([]byte{0xff}, snapshotEntry-8-2-8)...) // unknown
		entries = be.AppendUint64(entries, uint64(a.First))
	}
	return append(be.AppendUint32([]byte{0, 1}, crc32.Checksum(entries, store.Castagnoli)), entries...)
}

// LastStableOffset returns the first offset of any transaction that is open in a snapshot taken at end, or else end.
func LastStableOffset(snapshot []byte, end int64) (int64, error) {
	if len(snapshot) < snapshotHeader || be.Uint16(snapshot) != 1 || int64(be.Uint32(snapshot[6:]))*snapshotEntry != int64(len(snapshot)-snapshotHeader) {
		return 0, errors.New("it is not a producer snapshot of version 1")
	} else if be.Uint32(snapshot[2:]) != crc32.Checksum(snapshot[6:], store.Castagnoli) {
		return 0, errors.New("it does not match its CRC")
	}
	for entry := range slices.Chunk(snapshot[snapshotHeader:], snapshotEntry) {
		if first := int64(be.Uint64(entry[snapshotEntry-8:])); first >= 0 {
			end = min(end, first)
		}
	}
	return end, nil
}
