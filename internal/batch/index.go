package batch

import (
	"fmt"
	"hash/crc32"
	"sort"

	"github.com/yarder-project/yarder/internal/store"
)

// IndexInterval is the most bytes of whole batches that lie between two entries of an index.
const IndexInterval = 4096

const (
	offsetEntrySize = 8  // a relative offset and a position
	timeEntrySize   = 12 // a timestamp and a relative offset
)

// An Indexer builds a segment's offset and time indexes, as Kafka would.
type Indexer struct {
	base             int64
	size, indexedAt  int64
	latest, latestAt int64
	timed            int64
	offsets, times   []byte
}

// NewIndexer returns an Indexer for a segment that begins at this offset.
func NewIndexer(baseOffset int64) *Indexer { return &Indexer{base: baseOffset, latest: -1, timed: -1} }

// Add notes the segment's next batch.
func (x *Indexer) Add(header Batch) {
	last := header.EndOffset() - 1 - x.base
	if header.MaxTimestamp() > x.latest {
		x.latest, x.latestAt = header.MaxTimestamp(), last
	}
	if x.size-x.indexedAt > IndexInterval {
		x.offsets, x.indexedAt = be.AppendUint32(be.AppendUint32(x.offsets, uint32(last)), uint32(x.size)), x.size
		x.noteTime()
	}
	x.size += header.Size()
}

func (x *Indexer) noteTime() {
	if x.latest > x.timed {
		x.times, x.timed = be.AppendUint32(be.AppendUint64(x.times, uint64(x.latest)), uint32(x.latestAt)), x.latest
	}
}

// Finish returns the two index files.
func (x *Indexer) Finish() (offsets, times []byte) {
	x.noteTime()
	return x.offsets, x.times
}

// PositionOf returns where to begin scanning a segment for a relative offset.
func PositionOf(offsetIndex []byte, relative int64) int64 {
	after := sort.Search(len(offsetIndex)/offsetEntrySize, func(i int) bool { return int64(be.Uint32(offsetIndex[i*offsetEntrySize:])) > relative })
	if after == 0 {
		return 0
	}
	return int64(be.Uint32(offsetIndex[after*offsetEntrySize-4:]))
}

// OffsetBefore returns a relative offset before which every record is older than millis.
func OffsetBefore(timeIndex []byte, millis int64) int64 {
	after := sort.Search(len(timeIndex)/timeEntrySize, func(i int) bool { return int64(be.Uint64(timeIndex[i*timeEntrySize:])) >= millis })
	if after == 0 {
		return 0
	}
	return int64(be.Uint32(timeIndex[after*timeEntrySize-4:]))
}

// An Abort is a transaction that was aborted in a partition.
type Abort struct {
	Producer    int64
	First, Last int64 // the offsets of its first record and of its marker
	Stable      int64 // the partition's last stable offset once it had ended
}

// TransactionIndex returns the index file that lists aborts.
func TransactionIndex(aborts []Abort) (index []byte) {
	for _, a := range aborts {
		index = be.AppendUint16(index, 0) // version
		for _, field := range []int64{a.Producer, a.First, a.Last, a.Stable} {
			index = be.AppendUint64(index, uint64(field))
		}
	}
	return index
}

// EmptyProducerSnapshot returns a snapshot file that lists no producer.
func EmptyProducerSnapshot() []byte {
	none := make([]byte, 4)
	return append(be.AppendUint32([]byte{0, 1}, crc32.Checksum(none, store.Castagnoli)), none...)
}

// EpochCheckpoint returns the leader epoch file of a segment that begins at this offset.
func EpochCheckpoint(baseOffset int64) []byte {
	return fmt.Appendf(nil, "0\n1\n%d %d\n", LeaderEpoch, baseOffset)
}
