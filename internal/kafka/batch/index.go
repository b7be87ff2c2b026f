package batch

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"sort"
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

// Positions yields the position of each entry of an offset index.
func Positions(offsetIndex []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for rest := offsetIndex; len(rest) >= offsetEntrySize && yield(int64(be.Uint32(rest[4:]))); {
			rest = rest[offsetEntrySize:]
		}
	}
}

// CheckOffsetIndex fails unless each entry leads to a batch that begins at or before its offset.
// batchAt gives the relative offset of the batch at a position, if one begins there.
func CheckOffsetIndex(index []byte, offsets int64, batchAt func(position int64) (int64, bool)) error {
	previous := int64(-1)
	for entry := range slices.Chunk(index, offsetEntrySize) {
		if len(entry) < offsetEntrySize {
			return errors.New("it ends inside an entry")
		}
		relative, position := int64(be.Uint32(entry)), int64(be.Uint32(entry[4:]))
		if first, ok := batchAt(position); !ok || first > relative || relative <= previous || relative >= offsets {
			return fmt.Errorf("its entry for byte %d does not fit the log", position)
		}
		previous = relative
	}
	return nil
}

// CheckTimeIndex fails unless the entries are in order, and inside a segment of so many offsets.
func CheckTimeIndex(index []byte, offsets, maxTimestamp int64) error {
	lastMillis, lastOffset := int64(-1), int64(0)
	for entry := range slices.Chunk(index, timeEntrySize) {
		if len(entry) < timeEntrySize {
			return errors.New("it ends inside an entry")
		}
		millis, relative := int64(be.Uint64(entry)), int64(be.Uint32(entry[8:]))
		if millis < lastMillis || millis > maxTimestamp || relative < lastOffset || relative >= offsets {
			return fmt.Errorf("its entry for the time %d does not fit the log", millis)
		}
		lastMillis, lastOffset = millis, relative
	}
	return nil
}
