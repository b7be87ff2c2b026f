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

// The offsets in an index are relative to the segment's base offset.
const (
	offsetEntrySize = 8  // a relative offset and a position
	timeEntrySize   = 12 // a timestamp and a relative offset
)

func parseOffsetEntry(entry []byte) (relative, position int64) {
	return int64(be.Uint32(entry)), int64(be.Uint32(entry[4:]))
}

func parseTimeEntry(entry []byte) (millis, relative int64) {
	return int64(be.Uint64(entry)), int64(be.Uint32(entry[8:]))
}

// An Indexer builds a segment's offset and time indexes, as Kafka would.
type Indexer struct {
	baseOffset int64
	position   int64 // where the next batch begins

	maxTimestamp       int64
	maxTimestampOffset int64 // the last relative offset of the batch that has it

	// What the last entry of each index holds.
	indexedPosition  int64
	indexedTimestamp int64

	offsetIndex, timeIndex []byte
}

// NewIndexer returns an Indexer for a segment that begins at this offset.
func NewIndexer(baseOffset int64) *Indexer {
	return &Indexer{baseOffset: baseOffset, maxTimestamp: noTimestamp, indexedTimestamp: noTimestamp}
}

// Add takes the header of the segment's next batch.
func (x *Indexer) Add(header Batch) {
	lastOffset := header.EndOffset() - 1 - x.baseOffset
	if header.MaxTimestamp() > x.maxTimestamp {
		x.maxTimestamp = header.MaxTimestamp()
		x.maxTimestampOffset = lastOffset
	}
	if x.position-x.indexedPosition > IndexInterval {
		x.offsetIndex = be.AppendUint32(x.offsetIndex, uint32(lastOffset))
		x.offsetIndex = be.AppendUint32(x.offsetIndex, uint32(x.position))
		x.indexedPosition = x.position
		x.maybeAddTimeEntry()
	}
	x.position += header.Size()
}

// maybeAddTimeEntry adds an entry if the greatest timestamp has grown since the last one.
func (x *Indexer) maybeAddTimeEntry() {
	if x.maxTimestamp > x.indexedTimestamp {
		x.timeIndex = be.AppendUint64(x.timeIndex, uint64(x.maxTimestamp))
		x.timeIndex = be.AppendUint32(x.timeIndex, uint32(x.maxTimestampOffset))
		x.indexedTimestamp = x.maxTimestamp
	}
}

// Finish returns the two index files.
func (x *Indexer) Finish() (offsetIndex, timeIndex []byte) {
	x.maybeAddTimeEntry()
	return x.offsetIndex, x.timeIndex
}

// PositionOf returns where to begin scanning a segment for a relative offset.
func PositionOf(offsetIndex []byte, relative int64) int64 {
	after := sort.Search(len(offsetIndex)/offsetEntrySize, func(i int) bool {
		entryOffset, _ := parseOffsetEntry(offsetIndex[i*offsetEntrySize:])
		return entryOffset > relative
	})
	if after == 0 {
		return 0
	}
	_, position := parseOffsetEntry(offsetIndex[(after-1)*offsetEntrySize:])
	return position
}

// PositionPast returns a position before which all batches below a relative offset have ended, unless only the segment's end is one.
func PositionPast(offsetIndex []byte, relative int64) (position int64, ok bool) {
	entries := len(offsetIndex) / offsetEntrySize
	first := sort.Search(entries, func(i int) bool {
		entryOffset, _ := parseOffsetEntry(offsetIndex[i*offsetEntrySize:])
		return entryOffset >= relative
	})
	// A follower's entry has the last offset of several batches, and the position of the first. So only the next entry is past them.
	if first+1 >= entries {
		return 0, false
	}
	_, position = parseOffsetEntry(offsetIndex[(first+1)*offsetEntrySize:])
	return position, true
}

// OffsetFrom returns the relative offset of the first entry at or after a position, if there is one.
func OffsetFrom(offsetIndex []byte, position int64) (relative int64, ok bool) {
	entries := len(offsetIndex) / offsetEntrySize
	first := sort.Search(entries, func(i int) bool {
		_, entryPosition := parseOffsetEntry(offsetIndex[i*offsetEntrySize:])
		return entryPosition >= position
	})
	if first == entries {
		return 0, false
	}
	relative, _ = parseOffsetEntry(offsetIndex[first*offsetEntrySize:])
	return relative, true
}

// OffsetBefore returns a relative offset before which every record is older than millis.
func OffsetBefore(timeIndex []byte, millis int64) int64 {
	after := sort.Search(len(timeIndex)/timeEntrySize, func(i int) bool {
		entryMillis, _ := parseTimeEntry(timeIndex[i*timeEntrySize:])
		return entryMillis >= millis
	})
	if after == 0 {
		return 0
	}
	_, relative := parseTimeEntry(timeIndex[(after-1)*timeEntrySize:])
	return relative
}

// Positions yields the position of each entry of an offset index.
func Positions(offsetIndex []byte) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for i := range len(offsetIndex) / offsetEntrySize {
			_, position := parseOffsetEntry(offsetIndex[i*offsetEntrySize:])
			if !yield(position) {
				return
			}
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
		relative, position := parseOffsetEntry(entry)
		first, isBatch := batchAt(position)
		leadsToBatch := isBatch && first <= relative
		inOrder := previous < relative && relative < offsets
		if !leadsToBatch || !inOrder {
			return fmt.Errorf("its entry for byte %d does not fit the log", position)
		}
		previous = relative
	}
	return nil
}

// CheckTimeIndex fails unless the entries are in order, and inside a segment of so many offsets.
func CheckTimeIndex(index []byte, offsets, maxTimestamp int64) error {
	lastMillis := int64(noTimestamp)
	lastOffset := int64(0)
	for entry := range slices.Chunk(index, timeEntrySize) {
		if len(entry) < timeEntrySize {
			return errors.New("it ends inside an entry")
		}
		millis, relative := parseTimeEntry(entry)
		timeInOrder := lastMillis <= millis && millis <= maxTimestamp
		offsetInOrder := lastOffset <= relative && relative < offsets
		if !timeInOrder || !offsetInOrder {
			return fmt.Errorf("its entry for the time %d does not fit the log", millis)
		}
		lastMillis = millis
		lastOffset = relative
	}
	return nil
}
